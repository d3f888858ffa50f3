//! Tells in one short query whether the schema and the settings are still those that a step was judged on.

use std::collections::{BTreeSet, HashMap};

use rowmill_compiler::base::quote::unquote;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::sql::lexer::TokenKind;

use super::literal::{plain_array, text_array};
use crate::base::Fault;
use crate::db::{Connection, Row, params};
use crate::engine::{Fingerprints, SchemaPart, SchemaScope, SchemaWatcher};
use crate::records::format::VIEWS;

/// The id under which `schema_watcher.sql` gives [`SchemaPart::Code`].
const CODE_ID: i64 = 0;

pub struct PostgresSchemaWatcher {
    scope: SchemaScope,
    /// Their names.
    settings: Vec<String>,
    /// From the last reading, if it serves for the next. A table that is replaced afterwards shows as changed.
    found: Option<FoundTables>,
}

/// The tables of a scope, as they were looked up.
struct FoundTables {
    /// By their ids, with the code.
    parts: HashMap<i64, SchemaPart>,
    /// Those that do not exist, and so must be looked for again each time.
    missing: Vec<SchemaPart>,
    ids: Vec<String>,
    ids_without_partitions: Vec<String>,
    /// The views of the records. That a first run makes them is no change of the application's schema.
    own_views: Vec<String>,
}

struct Relation {
    id: i64,
    part: SchemaPart,
    is_partition: bool,
}

impl PostgresSchemaWatcher {
    pub fn new(scope: SchemaScope, settings: Vec<String>) -> Self {
        Self { scope, settings, found: None }
    }
}

impl SchemaWatcher for PostgresSchemaWatcher {
    fn read(&mut self, connection: &mut dyn Connection) -> Result<Fingerprints, Fault> {
        let found = match self.found.take() {
            Some(found) => found,
            None => FoundTables::look_up(connection, &self.scope)?,
        };
        let fingerprints = found.fingerprints(connection, &self.settings);
        if matches!(self.scope, SchemaScope::Tables(_)) && found.missing.is_empty() {
            self.found = Some(found);
        }
        fingerprints
    }
}

impl FoundTables {
    fn look_up(connection: &mut dyn Connection, scope: &SchemaScope) -> Result<Self, Fault> {
        let mut wanted = BTreeSet::new();
        let condition = match scope {
            SchemaScope::All => "nspname !~ '^(pg_|information_schema$)'".to_owned(),
            SchemaScope::Tables(tables) => {
                wanted.extend(tables.iter().filter_map(|table| schema_and_name(table)));
                format!(
                    "c.oid IN (SELECT unnest(ARRAY[t.oid, pg_partition_root(t.oid)::oid]) \
                     FROM unnest({}::name[], {}::name[]) AS wanted (schema, name) \
                     JOIN pg_namespace s ON s.nspname = schema JOIN pg_class t ON t.relname = name AND t.relnamespace = s.oid)",
                    text_array(wanted.iter().map(|(schema, _)| schema)),
                    text_array(wanted.iter().map(|(_, name)| name))
                )
            }
        };
        let sql = format!(
            "SELECT c.oid, nspname, relname, relispartition FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND {condition}"
        );
        let mut missing: BTreeSet<_> =
            wanted.into_iter().map(|(schema, name)| SchemaPart::Table { schema, name }).collect();
        let mut parts = HashMap::from([(CODE_ID, SchemaPart::Code)]);
        let mut ids = Vec::new();
        let mut ids_without_partitions = Vec::new();
        for relation in connection.map_rows(&sql, params![], Relation::read)? {
            ids.push(relation.id.to_string());
            if !relation.is_partition {
                ids_without_partitions.push(relation.id.to_string());
            }
            missing.remove(&relation.part);
            parts.insert(relation.id, relation.part);
        }
        let sql = format!("SELECT oid FROM pg_catalog.pg_class WHERE relname = ANY ({}::name[])", text_array(VIEWS));
        let own_views = connection.column(&sql, params![])?;
        Ok(Self { parts, missing: missing.into_iter().collect(), ids, ids_without_partitions, own_views })
    }

    fn fingerprints(&self, connection: &mut dyn Connection, settings: &[String]) -> Result<Fingerprints, Fault> {
        let parts = self.parts.values().chain(&self.missing);
        let mut fingerprints: Fingerprints = parts.map(|part| (part.clone(), String::new())).collect();
        let values = params![
            plain_array(&self.ids),
            plain_array(&self.ids_without_partitions),
            plain_array(settings),
            plain_array(&self.own_views)
        ];
        connection.for_each_row(include_str!("schema_watcher.sql"), values, |row| {
            let part = row[0].int().and_then(|id| self.parts.get(&id).cloned());
            fingerprints.insert(part.unwrap_or(SchemaPart::Settings), row[1].text().unwrap_or_default());
        })?;
        Ok(fingerprints)
    }
}

impl Relation {
    fn read(row: Row) -> Result<Self, Fault> {
        Ok(Self {
            id: row.get("oid")?,
            part: SchemaPart::Table { schema: row.get("nspname")?, name: row.get("relname")? },
            is_partition: row.get("relispartition")?,
        })
    }
}

/// Absent for a table that the job is yet to make, which has no schema in its name, and for the system's own.
fn schema_and_name(table: &str) -> Option<(String, String)> {
    let mut names =
        Dialect::Postgres.tokens(table).filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::Quoted));
    let schema = unquote(names.next()?.text);
    let name = unquote(names.next()?.text);
    if schema.starts_with("pg_") || schema == "information_schema" || name.starts_with("rowmill_") {
        return None;
    }
    Some((schema, name))
}
