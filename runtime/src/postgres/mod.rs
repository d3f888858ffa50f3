//! The PostgreSQL engine.
//!
//! It must work through PgBouncer in transaction mode: only the simple query protocol, `SET LOCAL`, and locks and
//! temporary tables that end with their transaction. There are no leases: a dead worker's claims go with its connection.

mod address;
mod blockers;
mod catalog;
mod change_counter;
mod citus;
mod connection;
mod description;
mod destination;
mod engine;
mod environment;
mod heartbeat;
mod json_rows;
mod keys;
mod lag;
mod layout;
mod literal;
mod privileges;
mod publication;
mod record_sets;
mod record_tables;
mod result_columns;
mod schema;
mod schema_watcher;
mod session;
mod session_pool;
mod settings;
mod shared_database;
mod split_points;
mod temp_tables;
mod tls;
mod transaction_settings;
mod undo;

pub use self::address::without_password;
pub use self::engine::Postgres;
