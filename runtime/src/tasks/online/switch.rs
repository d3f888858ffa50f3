//! The transaction that makes an online change show, and those that clean up after it.

use rowmill_compiler::generate::online::{ObjectKind, OnlineChange};

use super::batches::{PacedBatches, Work, begin};
use super::builds::with_no_time_limit;
use crate::base::{Event, Fault, FaultKind, OnlinePhase};
use crate::context::{StepConnection, StepTransaction};
use crate::db::params;
use crate::engine::Writers;
use crate::pace::BatchSize;
use crate::records::checkpoint::{Advance, ChunkHistory, Claim};
use crate::records::chunks::RowCounts;
use crate::records::{StepId, erasure, objects, steps};
use crate::steps::online::removal::{self, Removal};
use crate::steps::online::{self, change_log};
use crate::tasks::unchunked::ONLY_CHUNK;

/// Says whether the switch is made. It is not if more than `rows` changes were waiting. `attempt` counts from 1.
pub fn attempt(
    connection: &mut StepConnection,
    change: &OnlineChange,
    rows: u64,
    attempt: usize,
) -> Result<bool, Fault> {
    let (run, step) = (connection.run, connection.step);
    connection.wait_for_throttles()?;
    let mut transaction = begin(connection)?;
    let hold = step.lock_share.start_hold();
    let sql = transaction.connection();

    // The application takes these in some order of its own, which another attempt may hit on.
    let mut locks = change.switch.locks.clone();
    if !locks.is_empty() {
        let turn = (attempt - 1) % locks.len();
        locks.rotate_right(turn);
    }
    sql.execute_all(change.switch.own_locks.iter().chain(&locks))?;

    let is_as_described = match (&change.switch.description, run.engine.writers()) {
        (Some(then), Writers::Many(database)) => database.description(sql, &change.table.sql())? == *then,
        _ => true,
    };
    if !is_as_described || steps::load(sql, step.id)?.prepared_for != Some(online::digest(sql, change)?) {
        return Err(FaultKind::Outdated.fault("the table is no longer as it was"));
    }
    if let Some(copy) = &change.copy
        && !change_log::catch_up(sql, &copy.log, rows, rows)?.is_all
    {
        return transaction.commit().map(|()| false);
    }

    online::switch(sql, step.id, change)?;
    run.note_own_ddl(step, sql)?;
    if change.copy.is_none()
        && let Claim::Claimed(claim) = transaction.claim_chunk(ONLY_CHUNK)?
    {
        claim.advance(
            Advance { checkpoint: None, ends_chunk: true, rows: RowCounts::default() },
            &ChunkHistory::default(),
        )?;
    }
    let has_leftovers = !change.switch.leftovers.is_empty();
    if !has_leftovers {
        finish(&mut transaction, step.id)?;
    }
    transaction.commit()?;
    hold.end();
    if has_leftovers {
        run.emit(Event::Phase { step: step.step.name.clone(), phase: OnlinePhase::CleaningUp });
    }
    Ok(true)
}

/// Runs one transaction, and says whether the step has finished.
pub fn clean_up(connection: &mut StepConnection, batches: &mut PacedBatches) -> Result<bool, Fault> {
    let id = connection.step.id;
    if steps::load(connection.sql(), id)?.is_done() {
        return Ok(true);
    }
    let Some(object) = objects::of_step(connection.sql(), id)?.into_iter().next().map(|first| first.object) else {
        let mut transaction = begin(connection)?;
        finish(&mut transaction, id)?;
        return transaction.commit().map(|()| true);
    };
    if object.kind == ObjectKind::Function {
        if let Some(process) = connection.sql().value::<Option<i64>>(&object.older_snapshot_query(), params![])? {
            return Err(FaultKind::Waiting.fault(format!("process {process}, whose snapshot is older than the swap")));
        }
        let mut transaction = begin(connection)?;
        objects::drop_object(transaction.connection(), id, &object)?;
        return transaction.commit().map(|()| false);
    }
    if matches!(object.kind, ObjectKind::Unvalidated | ObjectKind::PartitionedKey) {
        connection.wait_for_throttles()?;
        with_no_time_limit(connection.sql(), |connection| {
            let statement = match object.kind {
                ObjectKind::Unvalidated => Some(object.validate_statement()),
                _ => connection.value(&object.partitioned_key_query(), params![])?,
            };
            connection.execute_all(statement)?;
            objects::unregister(connection, id, &object)
        })?;
        return Ok(false);
    }
    remove_in_batch(connection, batches).map(|()| false)
}

/// Runs one transaction that removes some of a step's objects.
pub(super) fn remove_in_batch(connection: &mut StepConnection, batches: &mut PacedBatches) -> Result<(), Fault> {
    let (engine, id) = (connection.run.engine, connection.step.id);
    let removal = batches.run(connection, |connection, limits| {
        let removal = removal::remove_some(engine, connection, id, limits.paced)?;
        Ok(Work {
            size: BatchSize { rows: limits.paced, is_full: removal == Removal::Rows },
            changed: 0,
            outcome: removal,
        })
    })?;
    if removal == Some(Removal::Object) {
        *batches = PacedBatches::new();
    }
    Ok(())
}

fn finish(transaction: &mut StepTransaction, step: StepId) -> Result<(), Fault> {
    erasure::unless_only_integers(transaction.connection(), step)?;
    steps::finish(transaction.connection(), step)
}
