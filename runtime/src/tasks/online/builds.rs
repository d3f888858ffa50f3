//! The long statements with which PostgreSQL builds an index or validates a constraint. None keeps a writer waiting, and
//! none needs a checkpoint, since the server's catalog shows whether it has been done.

use std::sync::Mutex;

use rowmill_compiler::generate::online::{Build, NewIndex};
use rowmill_compiler::program::StepProgress;

use super::batches::side_by_side;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::context::StepConnection;
use crate::db::{Access, Connection, Transaction, params};
use crate::engine::Writers;
use crate::records::steps;
use crate::tasks::unchunked::connect_beside;

pub fn run(connection: &mut StepConnection, build: &Build) -> Result<(), Fault> {
    connection.wait_for_throttles()?;
    match build {
        Build::Indexes(indexes) => {
            let left = Mutex::new(indexes.iter());
            side_by_side(connection, indexes.len(), &|connection| {
                loop {
                    let Some(index) = lock(&left).next() else { return Ok(()) };
                    connection.wait_for_throttles()?;
                    with_no_time_limit(connection.sql(), |connection| create_unless_there(connection, index))?;
                }
            })
        }
        Build::ConcurrentIndex { name, table, sql } => create_concurrently(connection, name, table, sql),
        Build::Scan(sql) => with_no_time_limit(connection.sql(), |connection| connection.execute_all([sql])),
        Build::Tree(..) => unreachable!("a b-tree is built in batches"),
    }
}

/// Runs some work in a transaction of its own, which the role's `statement_timeout` does not end.
pub fn with_no_time_limit(
    connection: &mut dyn Connection,
    work: impl FnOnce(&mut dyn Connection) -> Result<(), Fault>,
) -> Result<(), Fault> {
    connection.in_transaction(Access::Write, |connection| {
        connection.allow_idle_transaction(true);
        if let Some(session) = connection.server_session() {
            session.lift_time_limit();
        }
        work(connection)
    })
}

fn create_unless_there(connection: &mut dyn Connection, index: &NewIndex) -> Result<(), Fault> {
    let values = params![&*index.name];
    // The server goes on with a build whose client has died.
    if !connection.value::<bool>("SELECT pg_try_advisory_xact_lock(hashtextextended(:1, 0))", values)? {
        return Err(FaultKind::Waiting.fault(format!("another build of {} to end", index.name)));
    }
    if connection.exists("SELECT 1 WHERE to_regclass(:1) IS NULL", values)? {
        connection.execute_all(&index.statements)?;
    }
    Ok(())
}

fn create_concurrently(connection: &mut StepConnection, name: &str, table: &str, sql: &str) -> Result<(), Fault> {
    let (run, step) = (connection.run, connection.step);
    let Writers::Many(database) = run.engine.writers() else {
        unreachable!("only a server builds an index concurrently")
    };
    // The schema is not verified here, since each partition's index changes it. The switch does that.
    let mut claim = Transaction::begin(connection.sql())?;
    match steps::lock(claim.connection(), step.id)? {
        Some(record) if record.prepared_for.is_none() || record.progress() != StepProgress::Open => {
            return Err(FaultKind::Outdated.fault("another process has moved the step on"));
        }
        Some(_) => {}
        None => return Err(FaultKind::Waiting.fault("another process that is working on the step")),
    }
    let mut second = connect_beside(run, step, claim.connection())?;
    if !database.recover_index(&mut *second, name, table)? {
        second.execute(sql, params![])?;
    }
    Ok(())
}
