//! The SQL of a step that aggregates: partial rows for each batch, and one merge at the end.

use super::BoundedSql;

/// The table of partial rows. The runtime gives it a name of the step's own.
pub const PARTIALS: &str = "rowmill_partials";

pub struct Aggregate {
    /// The columns of [`PARTIALS`].
    pub definitions: String,
    pub partial: BoundedSql,
    /// The user's statement, over [`PARTIALS`].
    pub merge: String,
}
