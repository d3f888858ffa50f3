//! The name of a table as SQL or a job file writes it, before it is looked up in the catalog.

use std::fmt;

use crate::base::quote::ident;
use crate::base::span::Span;

#[derive(Clone, Debug)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
    pub span: Span,
}

impl TableName {
    /// A name with no schema and no place in the job file.
    pub fn bare(name: &str) -> Self {
        Self { schema: None, name: name.to_owned(), span: Span::default() }
    }

    /// Whether this is the name of a table in SQLite's main file.
    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
            && self.schema.as_ref().is_none_or(|schema| schema.eq_ignore_ascii_case("main"))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", ident(schema))?;
        }
        f.write_str(&ident(&self.name))
    }
}
