//! A subscriber stops for good at the first change to a table that it lacks. So rowmill makes and writes no table of
//! its own that a publication would pass on.

use rowmill_compiler::Program;
use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::dialect::Dialect;

use crate::base::Fault;
use crate::db::{Connection, params};

const ALLOW: &str =
    "if every consumer takes tables that are new to it, as Debezium does, say `allow publication \"reason\"`";

/// `records` is the schema of the job's records.
pub fn check(connection: &mut dyn Connection, program: &Program, records: &str) -> Result<Option<Diagnostic>, Fault> {
    if let Some(name) = covering(connection, records)? {
        let message = format!(
            "publication {name} takes in every table of schema {records}, and rowmill's own would stop its subscribers"
        );
        return Ok(Some(Rule::Publication.error(message).help(format!(
            "have it name the application's tables: BEGIN; DROP PUBLICATION {name}; CREATE PUBLICATION {name} FOR TABLE …; COMMIT;\n\
             from PostgreSQL 15 on it may name their schemas instead, once CREATE SCHEMA rowmill gives new records a place outside them;\n\
             {ALLOW}"
        ))));
    }
    for change in program.steps.iter().filter_map(|step| step.online()).filter(|change| change.copy.is_some()) {
        if let Some(name) = covering(connection, &change.table.schema)? {
            let message = format!(
                "publication {name} would take in the copy of `{}`, which its subscribers lack",
                change.table.sql()
            );
            return Ok(Some(
                Rule::Publication.error(message).help(format!("have it name the application's tables; {ALLOW}")),
            ));
        }
    }
    for chunked in program.steps.iter().filter_map(|step| step.chunked()) {
        let Some(action) = chunked.as_move() else { continue };
        for destination in action.tables.iter().map(|table| &table.to) {
            let table = destination.sql();
            let is_missing = connection.exists("SELECT 1 WHERE to_regclass(:1) IS NULL", params![&*table])?;
            if is_missing && let Some(name) = covering(connection, &destination.schema)? {
                let message =
                    format!("publication {name} would take in the new table `{table}`, which its subscribers lack");
                let help =
                    format!("make the table on each subscriber and then here, as `rowmill compile` shows it; {ALLOW}");
                return Ok(Some(Rule::Publication.error(message).help(help)));
            }
        }
    }
    Ok(None)
}

/// A publication that takes in any new table of a schema.
fn covering(connection: &mut dyn Connection, schema: &str) -> Result<Option<String>, Fault> {
    let mut sql = "SELECT pubname FROM pg_publication p WHERE puballtables".to_owned();
    let names_schemas = "SELECT 1 WHERE to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL";
    if connection.exists(names_schemas, params![])? {
        sql += " OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid \
                WHERE pnpubid = p.oid AND nspname = :1)";
    }
    let name: Option<String> = connection.value(&format!("{sql} ORDER BY 1"), params![schema])?;
    Ok(name.map(|name| Dialect::Postgres.ident(&name)))
}
