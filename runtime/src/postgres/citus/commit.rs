//! Makes a batch's rows, which are on other nodes, commit with its checkpoint, and tells when they have.
//!
//! Left to itself, Citus breaks that in three ways:
//!
//! - It commits a transaction that has written to only one node in one phase, that node first. A crash in between would leave the
//!   rows changed and the checkpoint behind them.
//! - It takes the coordinator's commit for the decision even if that is not yet on the disk.
//! - If it cannot tell a node to commit, it only warns. The node shows the old rows until Citus recovers that transaction.

use std::time::Duration;

use super::{has_any_of, shards};
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Row, params};
use crate::postgres::connection::PostgresConnection;
use crate::postgres::literal::text_array;

/// A commit that is under way ends within this time, so one that does not is worth recovering.
const TIME_FOR_A_COMMIT: Duration = Duration::from_millis(20);

/// A transaction that a node has prepared, or a node that has not answered.
struct Prepared {
    node: String,
    id: Option<String>,
    /// Whether the coordinator has committed it, or any on a node that has not answered.
    is_committed: bool,
}

/// Asks what [`begin_write`] needs, while no transaction is open.
pub fn prepare_writes(connection: &mut PostgresConnection) -> Result<(), Fault> {
    if connection.citus.two_phase_statements.is_none() {
        connection.citus.two_phase_statements = Some(two_phase_statements(connection)?);
    }
    Ok(())
}

/// Follows the `BEGIN` and the settings of a transaction that writes.
pub fn begin_write(connection: &mut PostgresConnection, set_lock_timeout: &str) -> Result<(), Fault> {
    // The locks are taken on the other nodes, which only hear of a setting in this way.
    connection.session.send("SET LOCAL citus.propagate_set_commands = 'local'")?;
    connection.session.send(set_lock_timeout)?;
    connection.session.queue("SET LOCAL citus.propagate_set_commands TO DEFAULT");
    if connection.setup.is_sequential {
        connection.session.queue("SET LOCAL citus.multi_shard_modify_mode = 'sequential'");
    }
    connection.session.queue_all(connection.citus.two_phase_statements.iter().flatten());
    Ok(())
}

/// Citus has no setting for two phases. It turns to them once a transaction that has written goes on to write to a node where it
/// has not. So this writes to no row, and reaches no node. The savepoint gives its lock back.
fn two_phase_statements(connection: &mut PostgresConnection) -> Result<Vec<String>, Fault> {
    let written = connection.setup.written_tables.clone();
    let query = include_str!("empty_write.sql").replace(":written", &text_array(&written));
    let Some(empty_write) = connection.as_dyn().value::<Option<String>>(&query, params![])? else {
        if has_any_of(connection, &written)? {
            return Err(FaultKind::Fatal
                .fault("to commit in two phases, this role needs INSERT, UPDATE or DELETE on one of Citus's tables"));
        }
        return Ok(Vec::new());
    };
    let statements = [
        "SAVEPOINT rowmill_phases",
        "SET LOCAL citus.enable_fast_path_router_planner = off",
        &empty_write,
        "ROLLBACK TO rowmill_phases",
        "RELEASE rowmill_phases",
    ];
    Ok(statements.map(str::to_owned).into())
}

/// Comes last before the `COMMIT` of a transaction that writes.
pub fn prepare_commit(connection: &mut PostgresConnection) -> Result<(), Fault> {
    for (table, before) in std::mem::take(&mut connection.citus.transaction.placements) {
        if shards::placements(connection, &table)? != before {
            return Err(FaultKind::CutAgain.fault(format!("a shard of `{table}` was moved")));
        }
    }
    connection.make_commit_durable();
    connection.session.queue("SET LOCAL client_min_messages = warning");
    Ok(())
}

/// See [`Cluster::check_commits`](crate::db::Cluster::check_commits).
pub fn check_all_have_ended(connection: &mut dyn Connection) -> Result<(), Fault> {
    let mut left = prepared(connection)?;
    if left.is_empty() {
        return Ok(());
    }
    std::thread::sleep(TIME_FOR_A_COMMIT);
    keep_those_still_there(connection, &mut left)?;
    // Those that were never committed are recovered too, since they hold their locks. Without the right to ask for that, it is
    // left to Citus's own daemon.
    let may_recover = "SELECT 1 WHERE has_function_privilege('pg_catalog.recover_prepared_transactions()', 'EXECUTE')";
    if left.iter().any(|prepared| prepared.id.is_some()) && connection.exists(may_recover, params![])? {
        connection.execute("SELECT pg_catalog.recover_prepared_transactions()", params![])?;
        keep_those_still_there(connection, &mut left)?;
    }
    match left.iter().find(|prepared| prepared.is_committed) {
        None => Ok(()),
        Some(Prepared { node, id: None, .. }) => Err(FaultKind::Waiting.fault(format!("the node {node} to answer"))),
        Some(Prepared { node, .. }) => {
            Err(FaultKind::Waiting.fault(format!("Citus to finish a commit that has not reached the node {node}")))
        }
    }
}

/// A node that has stopped answering may still have them, and one that has begun to may have any.
fn keep_those_still_there(connection: &mut dyn Connection, known: &mut Vec<Prepared>) -> Result<(), Fault> {
    let mut now = prepared(connection)?;
    now.retain(|prepared| {
        let is_same = |old: &Prepared| old.id.is_none() || prepared.id.is_none() || old.id == prepared.id;
        known.iter().any(|old| old.node == prepared.node && is_same(old))
    });
    *known = now;
    Ok(())
}

fn prepared(connection: &mut dyn Connection) -> Result<Vec<Prepared>, Fault> {
    let read =
        |row: Row| Ok(Prepared { node: row.get("node")?, id: row.get("id")?, is_committed: row.get("is_committed")? });
    connection.map_rows(include_str!("prepared.sql"), params![], read)
}
