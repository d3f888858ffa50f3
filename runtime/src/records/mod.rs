//! The `rowmill_*` tables, in SQL that both engines take.
//!
//! What a released rowmill has stored must open in every later one: a change to a table, or to anything stored as
//! JSON, needs a migration in [`migration`]. So a column keeps its first name even where the code has a better one.

pub mod checkpoint;
pub mod chunks;
mod encoding;
pub mod erasure;
pub mod format;
mod ids;
pub mod migration;
pub mod objects;
pub mod runs;
pub mod skips;
pub mod steps;
mod store;
pub mod undo;

pub use self::encoding::{now, shown, to_json};
pub use self::ids::{ChunkId, MoveBatchId, StepId, random_id};
pub use self::store::RecordStore;
