//! Notices when the schema or the settings are no longer those that a step was judged on.

use std::collections::BTreeMap;

use crate::base::Fault;
use crate::db::Connection;

/// For each part of the schema, a value that changes whenever its definition does. A part that is missing has an
/// empty one, or none.
pub type Fingerprints = BTreeMap<SchemaPart, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SchemaPart {
    /// All of a SQLite file, by the name under which it is attached.
    File(String),
    Table {
        schema: String,
        name: String,
    },
    /// All functions, views, rules and publications.
    Code,
    /// The [`watched_settings`](crate::db::Setup::watched_settings).
    Settings,
}

#[derive(Clone)]
pub enum SchemaScope {
    All,
    /// At least all that bears on these tables, named as in a step's footprint.
    Tables(Vec<String>),
}

/// It belongs to one connection, and may keep what it has read to make the next reading cheap.
pub trait SchemaWatcher: Send {
    /// A watcher that is kept must not read the uncommitted DDL of its own connection, since it would not see a rollback.
    fn read(&mut self, connection: &mut dyn Connection) -> Result<Fingerprints, Fault>;
}
