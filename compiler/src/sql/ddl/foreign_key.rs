//! The parts of a foreign key's definition, for a column or for a table.

use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::TableName;
use crate::sql::outline::{Outlined, Outliner};

pub(crate) struct ForeignKeyClause {
    /// Empty in a column's clause.
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    /// From `REFERENCES` to the end.
    pub references: Span,
    /// False if it says `NOT VALID` or `NOT ENFORCED`.
    pub is_checked: bool,
}

impl ForeignKeyClause {
    pub fn of(dialect: Dialect, text: &str, clause: Span) -> Outlined<Self> {
        let mut cursor = Outliner::of_part(dialect, text, clause);
        let columns = if cursor.eat("FOREIGN KEY") { cursor.column_list()? } else { Vec::new() };
        let references = cursor.next_span().to(clause);
        cursor.expect("REFERENCES")?;
        let parent = cursor.table_name()?;
        let parent_columns = cursor.column_list()?;
        let is_unchecked =
            cursor.rest().windows(2).any(|pair| pair[0].is("NOT") && pair[1].is_any(&["VALID", "ENFORCED"]));
        Ok(Self { columns, parent, parent_columns, references, is_checked: !is_unchecked })
    }
}
