//! A finished step keeps no keys other than integers. The rows that they named may have been erased, by this job or
//! since, and a key such as an email address is itself what had to go.

use std::ops::ControlFlow;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, Key};

use super::StepId;
use super::encoding::read_all;
use crate::base::Fault;
use crate::db::{Connection, params};

/// `key` is the order that the step's bounds are in.
pub fn of_step(connection: &mut dyn Connection, step: StepId, key: &Key) -> Result<(), Fault> {
    // Where bounds are all text, digits may be a card number as well as an id, and only the column's type tells.
    let has_only_integers = if key.dialect.returns_values_as_text() {
        key.is_integer()
    } else {
        has_stored_only_integers(connection, step)?
    };
    if has_only_integers { Ok(()) } else { erase(connection, step) }
}

/// For records of format 1, which do not say what type a key had.
pub fn of_all_finished_steps(connection: &mut dyn Connection) -> Result<(), Fault> {
    let sql = "SELECT id FROM rowmill_step WHERE state = 'done'";
    for step in read_all(connection, sql, params![], |row| row.get("id"))? {
        unless_only_integers(connection, step)?;
    }
    Ok(())
}

/// For a step whose key is not at hand.
pub fn unless_only_integers(connection: &mut dyn Connection, step: StepId) -> Result<(), Fault> {
    if has_stored_only_integers(connection, step)? { Ok(()) } else { erase(connection, step) }
}

fn has_stored_only_integers(connection: &mut dyn Connection, step: StepId) -> Result<bool, Fault> {
    let integers_are_text = connection.dialect().returns_values_as_text();
    let is_integer = |value: &Value| match value {
        Value::Null | Value::Int(_) => true,
        text => integers_are_text && text.int().is_some(),
    };
    let is_bound_of_integers = |json: &Value| match json.text() {
        Some(json) => serde_json::from_str(&json).is_ok_and(|Bound(values)| values.iter().all(is_integer)),
        None => true,
    };
    // Each chunk starts where the one before it ends.
    let sql = "SELECT hi, reached FROM rowmill_chunk WHERE step = :1 \
               UNION ALL SELECT lo, hi FROM rowmill_skip WHERE step = :1";
    let mut has_only_integers = true;
    connection.run(sql, params![step], &mut |row| {
        if row.values.iter().all(is_bound_of_integers) {
            return ControlFlow::Continue(());
        }
        has_only_integers = false;
        ControlFlow::Break(())
    })?;
    Ok(has_only_integers)
}

/// A skipped row was not deleted, so its own key stays. The error of a chunk may quote any of its rows.
fn erase(connection: &mut dyn Connection, step: StepId) -> Result<(), Fault> {
    let statements = [
        "UPDATE rowmill_chunk SET lo = NULL, hi = NULL, lo_shown = NULL, hi_shown = NULL, reached = NULL, going = NULL, \
         error = CASE WHEN state <> 'done' THEN error END WHERE step = :1",
        "UPDATE rowmill_skip SET lo = NULL, hi = NULL, \
         shown = CASE WHEN is_chunk = 1 THEN 'chunk ' || chunk ELSE shown END WHERE step = :1",
        "UPDATE rowmill_step SET staged = NULL WHERE id = :1",
    ];
    for sql in statements {
        connection.execute(sql, params![step])?;
    }
    Ok(())
}
