//! A finished step keeps no keys other than integers. The rows that they named may have been erased, by this job or
//! since, and a key such as an email address is itself what had to go.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, Key};
use rowmill_compiler::dialect::Dialect;

use super::Fields;
use crate::base::Fault;
use crate::db::{Connection, params};

/// `key` is the order that the step's bounds are in.
pub fn of_step(connection: &mut dyn Connection, step: i64, key: &Key) -> Result<(), Fault> {
    let has_only_integers = match key.dialect {
        // Bounds are all text there, and digits may be a card number as well as an id.
        Dialect::Postgres => {
            key.parts.iter().all(|part| ["smallint", "integer", "bigint"].contains(&part.column.declared_type.as_str()))
        }
        Dialect::Sqlite => has_only_integers(connection, step)?,
    };
    if has_only_integers { Ok(()) } else { erase(connection, step) }
}

/// For records of format 1, which do not say what type a key had.
pub fn of_all_finished_steps(connection: &mut dyn Connection) -> Result<(), Fault> {
    for row in connection.rows("SELECT id FROM rowmill_step WHERE state = 'done'", params![])? {
        let step = Fields::of(row).int();
        if !has_only_integers(connection, step)? {
            erase(connection, step)?;
        }
    }
    Ok(())
}

/// Goes by the stored values.
fn has_only_integers(connection: &mut dyn Connection, step: i64) -> Result<bool, Fault> {
    let is_postgres = connection.dialect().is_postgres();
    let is_integer = |value: &Value| match value {
        Value::Null | Value::Int(_) => true,
        text => is_postgres && text.int().is_some(),
    };
    let is_integers = |json: &Value| match json.text() {
        Some(json) => serde_json::from_str(&json).is_ok_and(|Bound(values)| values.iter().all(is_integer)),
        None => true,
    };
    // Each chunk starts where the one before it ends.
    let sql = "SELECT hi, reached FROM rowmill_chunk WHERE step = :1 \
               UNION ALL SELECT lo, hi FROM rowmill_skip WHERE step = :1";
    let mut has_only_integers = true;
    connection.each(sql, params![step], &mut |row| {
        has_only_integers &= row.iter().all(is_integers);
        has_only_integers
    })?;
    Ok(has_only_integers)
}

/// A skipped row was not deleted, so its own key stays. The error of a chunk may quote any of its rows.
fn erase(connection: &mut dyn Connection, step: i64) -> Result<(), Fault> {
    let statements = [
        "UPDATE rowmill_chunk SET lo = NULL, hi = NULL, lo_shown = NULL, hi_shown = NULL, reached = NULL, \
         error = CASE WHEN state <> 'done' THEN error END WHERE step = :1",
        "UPDATE rowmill_skip SET lo = NULL, hi = NULL, \
         shown = CASE WHEN is_chunk = 1 THEN 'chunk ' || chunk ELSE shown END WHERE step = :1",
        "UPDATE rowmill_step SET staged = NULL WHERE id = :1",
    ];
    statements.iter().try_for_each(|sql| connection.execute(sql, params![step]).map(drop))
}
