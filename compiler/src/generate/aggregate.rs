//! The SQL of a step that aggregates: partial rows for each batch, and one merge at the end.

use super::BoundedSql;
use crate::dialect::Dialect;

/// The table of partial rows, as the compiled SQL names it. A run gives each step's table a name of its own.
pub const PARTIALS: &str = "rowmill_partials";

#[derive(Clone)]
pub struct Aggregate {
    /// The columns of [`PARTIALS`].
    pub definitions: String,
    /// The query for the partial rows of a batch.
    pub partial: BoundedSql,
    /// The user's statement, over [`PARTIALS`].
    pub merge: String,
    /// What each batch runs once it has its partial rows.
    pub deletes: Vec<BoundedSql>,
}

impl Aggregate {
    /// The statement that stores what a filled-in [`partial`](Self::partial) gives.
    pub fn insert_partials(table: &str, partial: &str) -> String {
        format!("INSERT INTO {table}\n{partial}")
    }

    /// The merge, over a table of another name.
    pub fn merge_from(&self, table: &str, dialect: Dialect) -> String {
        dialect.renamed(&self.merge, PARTIALS, table)
    }
}
