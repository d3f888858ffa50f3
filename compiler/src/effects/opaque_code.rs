//! Code that cannot be read: dynamic SQL, another language, or a statement of an unknown kind.

use std::rc::Rc;

use crate::base::span::Span;
use crate::catalog::Table;

pub(crate) struct OpaqueCode {
    /// Its name in messages, such as "function `f`".
    pub description: String,
    pub impact: Impact,
    /// The tables that it names in a way that suggests a write.
    pub written_tables: Vec<Rc<Table>>,
    /// The columns that follow a `SET` in its text, of whichever table.
    pub assigned_columns: Vec<String>,
    pub span: Span,
}

/// The most that opaque code can do, from the least harmful to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Impact {
    ReadsAnyTable,
    /// It may change any column of the row that is being updated.
    ChangesOwnRow,
    /// It changes what it names, in ways that are not followed.
    ChangesNamedTables,
    Anything,
}

impl OpaqueCode {
    /// Code that names no table and no column.
    pub fn new(description: String, impact: Impact, span: Span) -> Self {
        Self { description, impact, written_tables: Vec::new(), assigned_columns: Vec::new(), span }
    }

    /// The sentence that warns of this code.
    pub fn warning(&self) -> String {
        format!("rowmill cannot see all that {} does", self.description)
    }
}
