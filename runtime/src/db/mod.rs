//! A connection to a database: SQL and transactions, and nothing of either engine or of any kind of step.

mod cluster;
mod connection;
pub mod json;
mod params;
mod row;
mod setup;
mod transaction;

pub use self::cluster::{Cluster, PlacedShard};
pub use self::connection::{BATCH_BYTES, Connection, DEFAULT_HOLD, ResultColumn, RowHandler, ServerSession};
pub(crate) use self::params::params;
pub use self::params::{Params, RangeAndKeys, array, is_field};
pub use self::row::{FromValue, Row};
pub use self::setup::{CommitHook, Notice, NoticeSink, Purpose, ReadLoad, Setup};
pub use self::transaction::{Access, Snapshot, Transaction};
