//! Functions and collations that only the application has. DDL that names one can only be replayed while something
//! has that name.

use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, Result};

const ANY_ARGUMENTS: i32 = -1;

#[derive(PartialEq)]
pub enum Placeholder {
    Function(String),
    Collation(String),
}

impl Placeholder {
    /// What an error message of SQLite's says is missing.
    pub fn for_error(message: &str) -> Option<Self> {
        if let Some((_, name)) = message.split_once("no such function: ") {
            return Some(Self::Function(name.to_owned()));
        }
        let (_, name) = message.split_once("no such collation sequence: ")?;
        Some(Self::Collation(name.to_owned()))
    }

    pub fn create(&self, db: &Connection) -> Result<()> {
        // Only such a function is allowed in an index or a generated column.
        let flags = FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
        match self {
            Self::Function(name) => db.create_scalar_function(name.as_str(), ANY_ARGUMENTS, flags, |_| Ok(0)),
            Self::Collation(name) => db.create_collation(name.as_str(), |one, other| one.cmp(other)),
        }
    }

    pub fn remove(&self, db: &Connection) -> Result<()> {
        match self {
            Self::Function(name) => db.remove_function(name.as_str(), ANY_ARGUMENTS),
            Self::Collation(name) => db.remove_collation(name.as_str()),
        }
    }
}
