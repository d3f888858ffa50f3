//! Writes the SQL that runs: the user's own text with bounds spliced in, and rowmill's statements around it.

mod aggregate;
mod batch;
mod bounded;
mod chunked_step;
mod moving;
mod pipe;
pub(crate) mod splice;
pub(crate) mod step;

pub use self::aggregate::{Aggregate, PARTIALS};
pub use self::batch::{BatchTable, TempTable};
pub use self::bounded::{BatchRows, BoundedSql, KEYS, KeyedSource};
pub use self::chunked_step::{ChunkAction, ChunkedStep, SavedKeys};
pub use self::moving::{Move, MovedTable};
pub use self::pipe::Pipe;
