//! What rowmill makes is no more readable than the tables that its values come from. A new table takes its schema's
//! default privileges, which on some hosts open it to every visitor, so those are taken back.

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::Table;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{ChunkAction, ChunkedStep, MovedTable};

use super::record_sets::RecordSet;
use crate::base::Fault;
use crate::db::{Connection, params};

/// Runs each statement that a query gives.
fn run_all(connection: &mut dyn Connection, query: &str, values: &Vec<Value>) -> Result<(), Fault> {
    for row in connection.rows(query, values)? {
        connection.execute(&row[0].text().unwrap_or_default(), params![])?;
    }
    Ok(())
}

/// `pattern` is as for `LIKE`.
pub fn revoke_defaults(connection: &mut dyn Connection, schema: &str, pattern: &str) -> Result<(), Fault> {
    run_all(connection, include_str!("default_grants.sql"), params![schema, pattern])
}

fn as_pattern(name: &str) -> String {
    name.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_")
}

/// For a destination that has just been made.
pub fn copy_from_source(connection: &mut dyn Connection, table: &MovedTable) -> Result<(), Fault> {
    revoke_defaults(connection, &table.to.schema, &as_pattern(&table.to.name))?;
    run_all(connection, include_str!("source_grants.sql"), params![table.from.sql(), table.to.sql()])
}

/// For a step's table that has just been made among the records in `schema`. `role` is the job's own, if it has one.
pub fn open_to_runners(
    connection: &mut dyn Connection,
    schema: &str,
    name: &str,
    role: Option<&str>,
) -> Result<(), Fault> {
    let dialect = Dialect::Postgres;
    let [steps, table] = ["rowmill_step", name].map(|name| format!("{}.{name}", dialect.ident(schema)));
    revoke_defaults(connection, schema, &as_pattern(name))?;
    if let Some(role) = role {
        connection
            .execute(&format!("GRANT SELECT, INSERT, DELETE ON {table} TO {}", dialect.ident(role)), params![])?;
    }
    run_all(connection, include_str!("step_table_grants.sql"), params![steps, table])
}

/// Says how a step would show its rows to a role that may not read them now.
pub fn wider_access(
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    records: Option<&RecordSet>,
) -> Result<Option<Diagnostic>, Fault> {
    let allow = "or say `allow wider_access \"reason\"` in the step";
    let moved = if let ChunkAction::Move(action) = &chunked.action { action.tables.as_slice() } else { &[] };
    for MovedTable { from, to, .. } in moved {
        let from = from.sql();
        let readers = connection.rows(include_str!("wider_readers.sql"), params![&*from, to.sql()])?;
        let Some(first) = readers.first() else { continue };
        let roles: Vec<_> = readers.iter().filter(|row| row[0] == first[0]).filter_map(|row| row[1].text()).collect();
        let (to, roles) = (first[0].text().unwrap_or_default(), roles.join(", "));
        let refusal =
            Rule::WiderAccess.error(format!("`{to}` can be read by {roles}, who may not read all of `{from}`"));
        let help = format!("run REVOKE SELECT ON {to} FROM PUBLIC, {roles}; as the role that granted it, {allow}");
        return Ok(Some(refusal.help(help)));
    }
    let Some(RecordSet { schema, owner, .. }) = records else { return Ok(None) };
    if may_read(connection, owner, &chunked.keyed.table)? {
        return Ok(None);
    }
    let source = chunked.keyed.table.sql();
    let refusal = Rule::WiderAccess.error(format!(
        "keys and errors of `{source}` would go into the records in schema {schema}, whose owner {owner} may not read it"
    ));
    Ok(Some(
        refusal.help(format!("run CREATE SCHEMA rowmill as this role, and new jobs keep their records there; {allow}")),
    ))
}

fn may_read(connection: &mut dyn Connection, role: &str, table: &Table) -> Result<bool, Fault> {
    let sql = "SELECT 1 FROM pg_class c, pg_roles r WHERE c.oid = to_regclass(:2) AND rolname = :1 \
               AND NOT pg_has_role(r.oid, current_user, 'MEMBER') AND NOT (has_table_privilege(r.oid, c.oid, 'SELECT') \
               AND (NOT relrowsecurity OR rolbypassrls OR pg_has_role(r.oid, relowner, 'USAGE')))";
    Ok(connection.row(sql, params![role, table.sql()])?.is_none())
}
