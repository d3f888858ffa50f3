//! Has the server describe a table, and show what a change would make of an empty one.

use rowmill_compiler::catalog::description::{TableDescription, TriedChange};
use rowmill_compiler::dialect::Dialect;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Row, params};

/// How often the open transaction has read a table, and where that is stored.
struct Activity {
    /// Absent if the server does not count.
    scans: Option<u64>,
    file: Option<u64>,
}

/// `table` is ready for SQL.
pub fn read(connection: &mut dyn Connection, table: &str) -> Result<TableDescription, Fault> {
    let text: Option<String> = connection.value(include_str!("description.sql"), params![table])?;
    let text = text.ok_or_else(|| FaultKind::Fatal.fault(format!("there is no table {table}")))?;
    match serde_json::from_str(&text) {
        Ok(description) => Ok(TableDescription { text, ..description }),
        Err(error) => Err(FaultKind::Fatal.fault(format!("cannot read the definition of {table}: {error}"))),
    }
}

/// See [`Catalog::try_on_empty_table`](rowmill_compiler::catalog::Catalog::try_on_empty_table). The caller rolls back.
pub fn try_change(
    connection: &mut dyn Connection,
    name: &str,
    create: &[String],
    change: &[String],
) -> Result<TriedChange, Fault> {
    let table = format!("pg_temp.{}", Dialect::Postgres.ident(name));
    connection.execute_all([format!("SET LOCAL temp_tablespaces = ''; {}", create.join(";\n"))])?;
    let before = activity(connection, &table)?;
    connection.execute_all(change)?;
    let after = activity(connection, &table)?;
    Ok(TriedChange {
        description: read(connection, &table)?,
        reads_rows: after.scans.is_none() || after.scans != before.scans,
        writes_rows: after.file != before.file,
    })
}

/// Makes room for an empty table of some name. The sequences of a stand-in stay, since its defaults name them. The caller rolls back.
pub fn drop_stand_in(connection: &mut dyn Connection, name: &str) -> Result<(), Fault> {
    let table = format!("pg_temp.{}", Dialect::Postgres.ident(name));
    let sql = "SELECT format('ALTER SEQUENCE %s OWNED BY NONE', objid::regclass) FROM pg_depend JOIN pg_sequence ON seqrelid = objid \
               WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = to_regclass(:1) AND deptype = 'a'";
    let mut statements: Vec<String> = connection.column(sql, params![&*table])?;
    statements.push(format!("DROP TABLE IF EXISTS {table} CASCADE"));
    connection.execute_all(statements)
}

fn activity(connection: &mut dyn Connection, table: &str) -> Result<Activity, Fault> {
    let sql = "SELECT CASE WHEN current_setting('track_counts')::boolean THEN pg_stat_get_xact_numscans(:1::regclass) END AS scans, \
               pg_relation_filenode(:1::regclass) AS file";
    let read = |row: Row| Ok(Activity { scans: row.get("scans")?, file: row.get("file")? });
    Ok(connection.map_rows(sql, params![table], read)?.pop().unwrap_or(Activity { scans: None, file: None }))
}
