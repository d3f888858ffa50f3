//! Tells in one short query whether the schema and the settings are still those that a step was judged on.

use std::collections::{BTreeSet, HashMap};

use rowmill_compiler::base::quote::unquote;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::sql::lexer::Kind;

use super::text_array;
use crate::base::Fault;
use crate::db::{Connection, params};
use crate::engine::{Fingerprints, settings_part};

/// The id under which `fingerprints.sql` gives all functions, views, rules and publications.
const CODE: i64 = 0;

/// Some tables, looked up once. One that is replaced afterwards shows as changed.
pub struct Scope {
    /// As they were asked for; absent for all.
    tables: Option<Vec<String>>,
    /// Those that do not exist, and so must be looked for again each time.
    missing: Vec<(String, String)>,
    parts: HashMap<i64, (String, String)>,
    all: String,
    without_partitions: String,
}

impl Scope {
    /// `tables` are named as in a step's footprint.
    pub fn look_up(connection: &mut dyn Connection, tables: Option<&[String]>) -> Result<Self, Fault> {
        let wanted: BTreeSet<_> = tables.into_iter().flatten().filter_map(|table| schema_and_name(table)).collect();
        let condition = match tables {
            None => "nspname !~ '^(pg_|information_schema$)'".to_owned(),
            Some(_) => format!(
                "c.oid IN (SELECT unnest(ARRAY[t.oid, pg_partition_root(t.oid)::oid]) \
                 FROM unnest({}::name[], {}::name[]) AS wanted (schema, name) \
                 JOIN pg_namespace s ON s.nspname = schema JOIN pg_class t ON t.relname = name AND t.relnamespace = s.oid)",
                text_array(wanted.iter().map(|(schema, _)| schema)),
                text_array(wanted.iter().map(|(_, name)| name))
            ),
        };
        let sql = format!(
            "SELECT c.oid, nspname, relname, relispartition FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND {condition}"
        );
        let mut parts = HashMap::from([(CODE, (String::new(), "code".to_owned()))]);
        let (mut all, mut without_partitions) = (Vec::new(), Vec::new());
        for row in connection.rows(&sql, params![])? {
            let [id, schema, name, is_partition] = [0, 1, 2, 3].map(|column| row[column].text().unwrap_or_default());
            parts.insert(row[0].int().unwrap_or_default(), (schema, name));
            if is_partition == "f" {
                without_partitions.push(id.clone());
            }
            all.push(id);
        }
        let found: BTreeSet<_> = parts.values().cloned().collect();
        Ok(Self {
            tables: tables.map(<[String]>::to_vec),
            missing: wanted.difference(&found).cloned().collect(),
            parts,
            all: format!("{{{}}}", all.join(",")),
            without_partitions: format!("{{{}}}", without_partitions.join(",")),
        })
    }

    /// Whether it can stand for a new look at some tables.
    pub fn still_serves(&self, tables: Option<&[String]>) -> bool {
        tables.is_some() && self.tables.as_deref() == tables && self.missing.is_empty()
    }

    /// `settings` are names, which need no quotes in an array.
    pub fn read(&self, connection: &mut dyn Connection, settings: &[String]) -> Result<Fingerprints, Fault> {
        let parts = self.parts.values().chain(&self.missing);
        let mut fingerprints: Fingerprints = parts.map(|part| (part.clone(), String::new())).collect();
        let values = params![&*self.all, &*self.without_partitions, format!("{{{}}}", settings.join(","))];
        for row in connection.rows(include_str!("fingerprints.sql"), values)? {
            let part = row[0].int().and_then(|id| self.parts.get(&id).cloned()).unwrap_or_else(settings_part);
            fingerprints.insert(part, row[1].text().unwrap_or_default());
        }
        Ok(fingerprints)
    }
}

/// Absent for a table that the job is yet to make, which has no schema in its name, and for the system's own.
fn schema_and_name(table: &str) -> Option<(String, String)> {
    let mut names = Dialect::Postgres.tokens(table).filter(|token| matches!(token.kind, Kind::Word | Kind::Quoted));
    let (schema, name) = (unquote(names.next()?.text), unquote(names.next()?.text));
    let is_ours = name.starts_with("rowmill_");
    (!schema.starts_with("pg_") && schema != "information_schema" && !is_ours).then_some((schema, name))
}
