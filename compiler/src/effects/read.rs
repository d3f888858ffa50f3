//! One read of a table: which columns, of which rows, and at what point of the statement.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::join_path::Lineage;
use super::via::Via;
use crate::base::span::Span;
use crate::catalog::Table;

pub(crate) struct Read {
    pub table: Rc<Table>,
    pub columns: BTreeSet<String>,
    pub lineage: Lineage,
    pub kind: ReadKind,
    pub via: Via,
    /// The position of the statement in its step. It is absent for a filter.
    pub statement: Option<usize>,
    pub span: Span,
    /// The name by which the statement knows the table.
    pub label: String,
    /// The columns that are compared for equality with another table's.
    pub joined_on: Vec<String>,
    /// Whether a NULL in a row that is joined to nothing can change the answer, as in `NOT IN`.
    pub depends_on_nulls: bool,
}

/// When a read happens, which decides the changes that it sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadKind {
    /// The read of the row that an `UPDATE` or `DELETE` is about to change.
    Target,
    /// In a single statement, this sees the data as it was before the statement.
    Snapshot,
    /// The read of `filter once`, which ends before the first change.
    BeforeStep,
    /// The check that a row which `filter once` saved is still as it was.
    SavedRow,
    /// The read of a trigger or a function. In a single statement too, this sees what earlier rows have done.
    Running,
    /// The look-up behind a unique key.
    UniqueCheck {
        /// Whether a conflict is ignored, replaced or upserted, and is not an error.
        resolves_conflict: bool,
    },
}
