//! Writes all the SQL that a step runs: the user's own text with bounds spliced in, and rowmill's statements around it.
//! The listing, the script and the run all take their SQL from here.

mod aggregate;
mod batch_table;
mod bounded;
mod chunked_step;
mod delete_tree;
pub(crate) mod family;
mod job_index;
mod merge;
mod moving;
mod once;
pub mod online;
mod pipe;
pub(crate) mod pushed_bounds;
pub(crate) mod rows_table;
mod saved_keys;
pub(crate) mod saved_keys_table;
pub(crate) mod saved_result;
pub(crate) mod search;
pub(crate) mod splice;
mod temp_table;
pub mod undo;

pub use self::aggregate::{Aggregate, PARTIALS};
pub use self::batch_table::BatchTable;
pub use self::bounded::{BatchRows, BoundedSql, KEYS, KeyedSource, RangeEnd};
pub use self::chunked_step::{ChunkAction, ChunkedStep};
pub use self::delete_tree::DeleteTree;
pub(crate) use self::delete_tree::TreeTable;
pub use self::family::{ChildMember, Family, Link, Member, Removal, RemovalWork};
pub use self::job_index::JobIndex;
pub use self::moving::{Move, MovedTable};
pub use self::once::{BuiltIndex, IncrementalVacuum, Once};
pub use self::pipe::Pipe;
pub use self::rows_table::{Listing, RowsTable};
pub use self::saved_keys::SavedKeys;
pub use self::saved_keys_table::{ChangeCheck, SavedKeysTable};
pub use self::saved_result::{SAVED, SavedResult};
pub use self::search::RowSearch;
pub use self::temp_table::TempTable;
