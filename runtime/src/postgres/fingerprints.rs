//! Tells in one short query whether the schema and the settings are still those that a step was judged on.

use rowmill_compiler::sql::lexer::Kind;
use rowmill_compiler::sql::{Dialect, unquote};

use super::text_array;
use crate::Fault;
use crate::engine::{Connection, Fingerprints, params};

/// `tables` are named as in a step's footprint.
pub fn read(
    connection: &mut dyn Connection,
    tables: Option<&[String]>,
    settings: &[String],
) -> Result<Fingerprints, Fault> {
    let wanted: Vec<_> = tables.into_iter().flatten().filter_map(|table| schema_and_name(table)).collect();
    let condition = match tables {
        None => "c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'".to_owned(),
        Some(_) => format!(
            "n.nspname = ANY ({}::name[]) AND c.relname = ANY ({}::name[])",
            text_array(wanted.iter().map(|(schema, _)| schema)),
            text_array(wanted.iter().map(|(_, name)| name))
        ),
    };
    let (head, rest) = include_str!("fingerprints.sql").split_once("WHERE TABLES").unwrap_or_default();
    let rest = rest.replace("unnest(SETTINGS)", &format!("unnest({})", text_array(settings)));
    let mut fingerprints: Fingerprints = wanted.into_iter().map(|table| (table, String::new())).collect();
    for row in connection.rows(&format!("{head}WHERE {condition}{rest}"), params![])? {
        let [schema, name, fingerprint] = [0, 1, 2].map(|column| row[column].text().unwrap_or_default());
        let is_table = !schema.is_empty();
        let part = (schema, name);
        if tables.is_none() || !is_table || fingerprints.contains_key(&part) {
            fingerprints.insert(part, fingerprint);
        }
    }
    Ok(fingerprints)
}

/// Absent for a table that the job is yet to make, which has no schema in its name, and for the system's own.
fn schema_and_name(table: &str) -> Option<(String, String)> {
    let mut names = Dialect::Postgres.tokens(table).filter(|token| matches!(token.kind, Kind::Word | Kind::Quoted));
    let (schema, name) = (unquote(names.next()?.text), unquote(names.next()?.text));
    let is_ours = name.starts_with("rowmill_");
    (!schema.starts_with("pg_") && schema != "information_schema" && !is_ours).then_some((schema, name))
}
