//! What rowmill makes is no more readable than the tables that its values come from. A new table takes its schema's
//! default privileges, which on some hosts open it to every visitor, so those are taken back.

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::catalog::Table;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{ChunkedStep, MovedTable};
use rowmill_compiler::program::Step;

use super::record_sets::RecordSet;
use crate::base::Fault;
use crate::db::{Connection, Params, Row, params};

const ALLOW: &str = "or say `allow wider_access \"reason\"` in the step";

/// Runs each statement that a query gives.
fn run_all(connection: &mut dyn Connection, query: &str, values: &dyn Params) -> Result<(), Fault> {
    let statements: Vec<String> = connection.column(query, values)?;
    connection.execute_all(statements)
}

/// `pattern` is as for `LIKE`.
pub fn revoke_defaults(connection: &mut dyn Connection, schema: &str, pattern: &str) -> Result<(), Fault> {
    run_all(connection, include_str!("default_grants.sql"), params![schema, pattern])
}

fn as_pattern(name: &str) -> String {
    name.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_")
}

/// For a table that has just been made.
pub fn revoke_defaults_on(connection: &mut dyn Connection, schema: &str, table: &str) -> Result<(), Fault> {
    revoke_defaults(connection, schema, &as_pattern(table))
}

/// For a destination that has just been made.
pub fn copy_from_source(connection: &mut dyn Connection, table: &MovedTable) -> Result<(), Fault> {
    revoke_defaults_on(connection, &table.to.schema, &table.to.name)?;
    run_all(connection, include_str!("source_grants.sql"), params![table.from.sql(), table.to.sql()])
}

/// For a table that has just been made among the records in `schema`. `job_role` is the job's own, if it has one.
pub fn grant_to_job_runners(
    connection: &mut dyn Connection,
    schema: &str,
    name: &str,
    job_role: Option<&str>,
) -> Result<(), Fault> {
    let dialect = Dialect::Postgres;
    let table = format!("{}.{name}", dialect.ident(schema));
    revoke_defaults_on(connection, schema, name)?;
    if let Some(role) = job_role {
        connection.execute(
            &format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {}", dialect.ident(role)),
            params![],
        )?;
    }
    let steps = format!("{}.rowmill_step", dialect.ident(schema));
    run_all(connection, include_str!("step_table_grants.sql"), params![steps, table])
}

/// Says how a step would show its rows to a role that may not read them now.
pub fn wider_access(
    connection: &mut dyn Connection,
    step: &Step,
    records: Option<&RecordSet>,
) -> Result<Option<Diagnostic>, Fault> {
    if let Some(action) = step.chunked().and_then(ChunkedStep::as_move) {
        for table in &action.tables {
            if let Some(refusal) = wider_destination(connection, table)? {
                return Ok(Some(refusal));
            }
        }
    }
    let Some(records) = records else { return Ok(None) };
    let source = step.chunked().map(|chunked| (&chunked.keyed.table, "keys and errors"));
    let saved =
        step.capture.iter().flat_map(|capture| &capture.tables).map(|table| (&table.logged.table, "the saved changes"));
    for (table, what) in source.into_iter().chain(saved) {
        if let Some(refusal) = wider_records(connection, table, what, records)? {
            return Ok(Some(refusal));
        }
    }
    Ok(None)
}

/// Says so if the owner of the records may not read a table, of which `what` would go into them.
fn wider_records(
    connection: &mut dyn Connection,
    table: &Table,
    what: &str,
    records: &RecordSet,
) -> Result<Option<Diagnostic>, Fault> {
    let RecordSet { schema, owner, .. } = records;
    if may_read(connection, owner, table)? {
        return Ok(None);
    }
    let source = table.sql();
    let message = format!(
        "{what} of `{source}` would go into the records in schema {schema}, whose owner {owner} may not read it"
    );
    let help = format!("run CREATE SCHEMA rowmill as this role, and new jobs keep their records there; {ALLOW}");
    Ok(Some(Rule::WiderAccess.error(message).help(help)))
}

fn wider_destination(connection: &mut dyn Connection, table: &MovedTable) -> Result<Option<Diagnostic>, Fault> {
    struct Reader {
        /// The destination, or one of its partitions.
        table: String,
        role: String,
    }
    let from = table.from.sql();
    let read = |row: Row| Ok(Reader { table: row.at(0)?, role: row.at(1)? });
    let readers = connection.map_rows(include_str!("wider_readers.sql"), params![&*from, table.to.sql()], read)?;
    let Some(Reader { table: to, .. }) = readers.first() else { return Ok(None) };
    let roles: Vec<_> =
        readers.iter().filter(|reader| reader.table == *to).map(|reader| reader.role.as_str()).collect();
    let roles = roles.join(", ");
    let message = format!("`{to}` can be read by {roles}, who may not read all of `{from}`");
    let help = format!("run REVOKE SELECT ON {to} FROM PUBLIC, {roles}; as the role that granted it, {ALLOW}");
    Ok(Some(Rule::WiderAccess.error(message).help(help)))
}

fn may_read(connection: &mut dyn Connection, role: &str, table: &Table) -> Result<bool, Fault> {
    let may_not_read = "SELECT 1 FROM pg_class c, pg_roles r WHERE c.oid = to_regclass(:2) AND rolname = :1 \
        AND NOT pg_has_role(r.oid, current_user, 'MEMBER') AND NOT (has_table_privilege(r.oid, c.oid, 'SELECT') \
        AND (NOT relrowsecurity OR rolbypassrls OR pg_has_role(r.oid, relowner, 'USAGE')))";
    Ok(!connection.exists(may_not_read, params![role, table.sql()])?)
}
