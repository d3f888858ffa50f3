//! Tells whether the schema is still the one that a step was judged on. That costs one pragma, unless it has changed.

use std::collections::HashMap;

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::MAIN;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::archive::Archive;
use crate::base::Fault;
use crate::db::{Connection, params};
use crate::engine::{Fingerprints, SchemaPart, SchemaWatcher};
use crate::sqlite::values::to_value;

/// It has one fingerprint for each file, whatever the step's tables.
pub struct SqliteSchemaWatcher {
    /// The names under which the connection has files open. They are looked up at the first reading.
    files: Vec<String>,
    last_readings: HashMap<String, Reading>,
    /// The file that the step moves rows to, which the connection has not attached.
    destination: Option<Archive>,
}

struct Reading {
    schema_version: i64,
    fingerprint: String,
}

impl SqliteSchemaWatcher {
    pub fn new(destination: Option<Archive>) -> Self {
        Self { files: Vec::new(), last_readings: HashMap::new(), destination }
    }
}

impl SchemaWatcher for SqliteSchemaWatcher {
    fn read(&mut self, connection: &mut dyn Connection) -> Result<Fingerprints, Fault> {
        if self.files.is_empty() {
            self.files = connection.map_rows("PRAGMA database_list", params![], |row| row.get("name"))?;
            self.files.retain(|name| name != "temp");
        }
        let mut fingerprints = Fingerprints::new();
        for file in &self.files {
            let schema_version = connection.value(&format!("PRAGMA {}.schema_version", ident(file)), params![])?;
            if self.last_readings.get(file).is_none_or(|last| last.schema_version != schema_version) {
                let fingerprint = digest(&connection.column(&definitions_query(file), params![])?);
                self.last_readings.insert(file.clone(), Reading { schema_version, fingerprint });
            }
            fingerprints.insert(SchemaPart::File(file.clone()), self.last_readings[file].fingerprint.clone());
        }
        if let Some(archive) = &mut self.destination
            && archive.exists()
        {
            let fingerprint = archive.db().and_then(of_archive).map_err(|fault| archive.explain(fault))?;
            fingerprints.insert(SchemaPart::File(archive.name.clone()), fingerprint);
        }
        Ok(fingerprints)
    }
}

fn of_archive(db: &rusqlite::Connection) -> Result<String, Fault> {
    let mut statement = db.prepare_cached(&definitions_query(MAIN))?;
    let definitions = statement.query_map([], |row| Ok(to_value(row.get_ref(0)?)))?;
    Ok(digest(&definitions.collect::<Result<Vec<_>, _>>()?))
}

fn definitions_query(file: &str) -> String {
    format!(
        "SELECT sql FROM {}.sqlite_master WHERE sql IS NOT NULL AND tbl_name NOT GLOB 'rowmill_*' \
         AND name NOT GLOB 'rowmill_*' AND tbl_name NOT GLOB 'sqlite_*' ORDER BY type, name",
        ident(file)
    )
}

/// It is empty for a file with no objects but rowmill's, as for one that is missing.
fn digest(definitions: &[Value]) -> String {
    if definitions.is_empty() {
        return String::new();
    }
    let mut digest = 0;
    for definition in definitions {
        if let Value::Text(bytes) | Value::Blob(bytes) = definition {
            digest = xxh3_64_with_seed(bytes, digest);
        }
    }
    format!("{digest:x}")
}
