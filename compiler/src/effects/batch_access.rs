//! How one statement of a chunked step reaches the rows of the batch, and what it does to them on the way.

use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

use crate::base::span::Span;
use crate::catalog::Table;

#[derive(Default)]
pub(crate) struct BatchAccess {
    /// The part of the statement at which messages about the whole of it point.
    pub head: Span,
    /// The queries between the one that names the source or `{{ chunk }}` and the statement's own, innermost first.
    /// It is empty if nothing confines the statement to the batch.
    pub query_blocks: Vec<QueryBlock>,
    /// The source, if an outer join can fill its columns with NULLs.
    pub nullable_source: Option<Span>,
    /// The position of the source in the outermost `FROM`, where the target of an `UPDATE` or `DELETE` is the first.
    pub source_item: Option<usize>,
    /// Whether each row that the statement changes or inserts belongs to one source row.
    pub is_joined: bool,
    /// Whether changing a row twice is as good as once.
    pub is_idempotent: bool,
    pub chunk_uses: Vec<ChunkUse>,
    /// A term of the outermost `WHERE` that is not about `{{ chunk }}`.
    pub own_condition: Option<Span>,
    /// An entry for each item of the outermost `FROM`, which is present if that is a table.
    pub tables: Vec<Option<TableUse>>,
    /// The columns that it gives a value of a row which an entry of its `WITH` has written in the same batch.
    pub returned_values: Vec<ReturnedValue>,
}

#[derive(Clone)]
pub(crate) struct ReturnedValue {
    pub column: String,
    /// That row's table, ready for SQL.
    pub from_table: String,
    pub from_column: String,
}

/// One occurrence of `{{ chunk }}`.
pub(crate) struct ChunkUse {
    pub span: Span,
    /// Whether it stands for the current source row alone.
    pub is_source_row: bool,
    /// Whether it is what an entry of the statement's `WITH` returns, and so needs no batch table.
    pub is_returned_rows: bool,
}

/// A table of the outermost `FROM`.
pub(crate) struct TableUse {
    pub table: Rc<Table>,
    /// The columns by which it is reached from the batch.
    pub joined_on: Vec<String>,
    /// The columns that a `WHERE` or `ON` mentions.
    pub tested: BTreeSet<String>,
}

/// An item of any `FROM` that Citus distributes as it does the source. Its spans are in its statement's own text.
pub(crate) struct ColocatedTable {
    /// The position of that statement. It is absent for the filter.
    pub statement: Option<usize>,
    pub item: Span,
    /// The condition that picks its rows.
    pub condition: ConditionPlace,
    /// The test of the batch's route, if only rows with the source row's distribution value matter.
    pub route: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ConditionPlace {
    Written(Span),
    /// The offset at which a `WHERE` would go.
    Missing(usize),
}

/// What one `SELECT` does to more than a row at a time. Whatever works within one source row is left out.
pub(crate) struct QueryBlock {
    pub operators: Vec<OperatorUse>,
    /// The terms of `ORDER BY`, which only counts in the outermost query.
    pub order_by: Vec<OrderTerm>,
}

pub(crate) struct OperatorUse {
    pub operator: Operator,
    pub span: Span,
}

/// An operator that needs all its rows at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    /// `UNION`, `INTERSECT` or `EXCEPT`.
    SetOperation,
    Limit,
    Distinct,
    GroupBy,
    /// An aggregate function in a query with no `GROUP BY`.
    Aggregate,
    Window,
}

pub(crate) struct OrderTerm {
    pub span: Span,
    /// The column of the source that it sorts by, if it is one and sorts as an index on that would.
    pub source_column: Option<String>,
    pub descending: bool,
}

impl BatchAccess {
    /// The operators of all its query blocks, innermost first.
    pub fn operators(&self) -> impl Iterator<Item = &OperatorUse> {
        self.query_blocks.iter().flat_map(|block| &block.operators)
    }

    pub fn uses_chunk(&self) -> bool {
        self.chunk_uses.iter().any(|chunk| !chunk.is_returned_rows)
    }

    /// Whether the source or `{{ chunk }}` drives the statement's rows.
    pub fn reaches_batch(&self) -> bool {
        !self.query_blocks.is_empty()
    }
}

impl Operator {
    /// Whether it combines rows into groups, which can be done in parts and merged.
    pub fn is_aggregation(self) -> bool {
        matches!(self, Self::GroupBy | Self::Aggregate)
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::SetOperation => "a set operator",
            Self::Limit => "`LIMIT` or `OFFSET`",
            Self::Distinct => "`DISTINCT`",
            Self::GroupBy => "`GROUP BY`",
            Self::Aggregate => "an aggregate",
            Self::Window => "a window function",
        })
    }
}
