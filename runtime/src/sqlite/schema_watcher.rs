//! Tells whether the schema is still the one that a step was judged on. That costs one pragma, unless it has changed.

use std::collections::HashMap;

use rowmill_compiler::base::quote::ident;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::base::Fault;

/// The last fingerprint of each file, with the schema version at which it was taken.
#[derive(Default)]
pub struct Cache(HashMap<String, (i64, String)>);

impl Cache {
    /// That of the file which `db` has open as `schema`. It is empty for one with no objects but rowmill's.
    pub fn read(&mut self, db: &rusqlite::Connection, schema: &str) -> Result<String, Fault> {
        let version =
            db.prepare_cached(&format!("PRAGMA {}.schema_version", ident(schema)))?.query_row([], |row| row.get(0))?;
        if let Some((_, fingerprint)) = self.0.get(schema).filter(|(known, _)| *known == version) {
            return Ok(fingerprint.clone());
        }
        let fingerprint = read(db, schema)?;
        self.0.insert(schema.to_owned(), (version, fingerprint.clone()));
        Ok(fingerprint)
    }

    /// After a rollback, someone else's DDL can be given the same version.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

pub fn read(db: &rusqlite::Connection, schema: &str) -> Result<String, Fault> {
    let sql = format!(
        "SELECT sql FROM {}.sqlite_master WHERE sql IS NOT NULL AND tbl_name NOT GLOB 'rowmill_*' \
         AND tbl_name NOT GLOB 'sqlite_*' ORDER BY type, name",
        ident(schema)
    );
    let mut statement = db.prepare_cached(&sql)?;
    let mut rows = statement.raw_query();
    let mut digest = None;
    while let Some(row) = rows.next()? {
        let definition = row.get_ref(0)?.as_bytes().unwrap_or_default();
        digest = Some(xxh3_64_with_seed(definition, digest.unwrap_or_default()));
    }
    Ok(digest.map(|digest: u64| format!("{digest:x}")).unwrap_or_default())
}
