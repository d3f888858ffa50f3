//! Writes the SQL that runs: the user's own text with bounds spliced in, and rowmill's statements around it.

mod aggregate;
mod batch;
mod bounded;
mod merge;
mod moving;
mod pipe;
mod query;
mod splice;

pub(crate) use self::aggregate::split;
pub use self::aggregate::{Aggregate, PARTIALS};
pub use self::batch::{BatchTable, TempTable};
pub use self::bounded::{BatchRows, BoundedSql, KEYS, KeyedSource};
pub use self::moving::{Move, MovedTable};
pub use self::pipe::Pipe;
pub use self::query::{ParallelQuery, parallel_query};
pub(crate) use self::splice::{Reach, Splicer, fallible_last};
