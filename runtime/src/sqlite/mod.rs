//! The SQLite engine.
//!
//! The database file is never opened but through SQLite: closing any descriptor of it would drop this process's locks.

mod archive;
mod catalog;
mod change_counter;
mod connection;
mod database_file;
mod deadline;
mod destination;
mod engine;
mod environment;
mod files;
mod functions;
pub(crate) mod handle;
mod heartbeat;
mod keys;
mod pages;
mod schema;
mod schema_watcher;
mod settings;
pub mod tenants;
mod values;
mod wal;
mod write_lock;

pub use self::catalog::SchemaCopy;
pub use self::engine::Sqlite;
