//! The SQLite engine.
//!
//! Closing any descriptor of the database file drops this process's locks on it. So it is only opened through SQLite,
//! and once in `sharing/`, which keeps it open for longer than any connection.

mod archive;
mod broken_reference;
mod catalog;
mod change_counter;
mod connection;
mod deadline;
mod destination;
mod engine;
mod environment;
mod files;
mod functions;
pub(crate) mod handle;
mod heartbeat;
mod keys;
mod layout;
mod online;
mod pages;
mod schema;
mod schema_watcher;
mod settings;
mod sharing;
mod statistics;
pub mod tenants;
mod undo;
mod values;

pub use self::catalog::SchemaCopy;
pub use self::engine::Sqlite;
