//! What the functions of loaded extensions say about themselves. The rules know SQLite's own by name.

use std::collections::HashSet;

use rusqlite::{Connection, ffi};

#[derive(Default)]
pub struct ExtensionFunctions {
    pub aggregates: HashSet<String>,
    /// Those that do not promise the same value for the same arguments.
    pub volatile: HashSet<String>,
}

impl ExtensionFunctions {
    /// `db` has the extensions, and `plain` has not.
    pub fn read(db: &Connection, plain: &Connection) -> rusqlite::Result<Self> {
        let names = |db: &Connection, condition: &str| {
            let sql = format!("SELECT lower(name) FROM pragma_function_list WHERE NOT builtin AND {condition}");
            db.prepare(&sql)?.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<HashSet<String>>>()
        };
        let added = |condition: &str| Ok::<_, rusqlite::Error>(&names(db, condition)? - &names(plain, condition)?);
        Ok(Self {
            aggregates: added("type <> 's'")?,
            volatile: added(&format!("type = 's' AND flags & {} = 0", ffi::SQLITE_DETERMINISTIC))?,
        })
    }
}
