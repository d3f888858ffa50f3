//! One row in `rowmill_step` for each step of a run.

mod record;

use std::collections::{BTreeMap, HashSet};

use rowmill_compiler::catalog::key::Bound;

pub use self::record::{StepKind, StepRecord, StepState, StoredProgress};
use super::encoding::{now, read_all, read_one, to_json, to_name};
use super::format::Format;
use super::{MoveBatchId, StepId, chunks, objects, skips};
use crate::base::{Fault, FaultKind, OnlinePhase};
use crate::db::{Connection, Params, params};

/// The fault of a process whose run is no longer the one in the records.
pub fn replaced() -> Fault {
    FaultKind::Fatal.fault(
        "the database no longer has this run's records: it has gone back to before the run or its last amendment, \
         or another rowmill has amended or forgotten the run",
    )
}

fn select(
    connection: &mut dyn Connection,
    format: Format,
    condition: &str,
    params: &dyn Params,
) -> Result<Vec<StepRecord>, Fault> {
    let sql = format!("SELECT {} FROM rowmill_step WHERE {condition}", StepRecord::columns(format));
    read_all(connection, &sql, params, StepRecord::read)
}

/// `:1` is the step's id.
fn update(connection: &mut dyn Connection, assignments: &str, params: &dyn Params) -> Result<(), Fault> {
    connection.execute(&format!("UPDATE rowmill_step SET {assignments} WHERE id = :1"), params)?;
    Ok(())
}

pub fn of_run(connection: &mut dyn Connection, job: &str, run: i64, format: Format) -> Result<Vec<StepRecord>, Fault> {
    select(connection, format, "job = :1 AND run = :2 ORDER BY place", params![job, run])
}

/// The steps that move rows, in every run of a job.
pub fn moves_of_job(connection: &mut dyn Connection, job: &str, format: Format) -> Result<Vec<StepRecord>, Fault> {
    select(connection, format, "job = :1 AND kind = 'move'", params![job])
}

/// The steps of all jobs that have moved rows to another file, oldest first.
pub fn moves_to_files(connection: &mut dyn Connection, format: Format) -> Result<Vec<StepRecord>, Fault> {
    select(connection, format, "ticket <> 0 AND kind = 'move' ORDER BY started_at", params![])
}

/// Whether any job has a step with this id.
pub fn exists(connection: &mut dyn Connection, id: StepId) -> Result<bool, Fault> {
    Ok(connection.has_table("rowmill_step")?
        && connection.exists("SELECT 1 FROM rowmill_step WHERE id = :1", params![id])?)
}

/// Those of a run's steps that have finished.
pub fn finished(connection: &mut dyn Connection, job: &str, run: i64) -> Result<HashSet<StepId>, Fault> {
    let sql = "SELECT id FROM rowmill_step WHERE job = :1 AND run = :2 AND state = 'done'";
    Ok(read_all(connection, sql, params![job, run], |row| row.get("id"))?.into_iter().collect())
}

pub fn load(connection: &mut dyn Connection, id: StepId) -> Result<StepRecord, Fault> {
    select(connection, Format::CURRENT, "id = :1", params![id])?.pop().ok_or_else(replaced)
}

/// Locks a step for the caller's transaction. Absent if another process has locked it.
pub fn lock(connection: &mut dyn Connection, id: StepId) -> Result<Option<StepRecord>, Fault> {
    let condition = format!("id = :1{}", connection.dialect().claim_lock());
    let record = select(connection, Format::CURRENT, &condition, params![id])?.pop();
    if record.is_none() {
        // This fails if the step is gone, and not just locked.
        load(connection, id)?;
    }
    Ok(record)
}

pub fn progress(connection: &mut dyn Connection, id: StepId) -> Result<StoredProgress, Fault> {
    read_one(connection, StoredProgress::QUERY, params![id], StoredProgress::read)?.ok_or_else(replaced)
}

/// Stores what the job file says of a step, and leaves its progress as it is. `index` is its place in the file.
pub fn define(
    connection: &mut dyn Connection,
    job: &str,
    run: i64,
    index: usize,
    step: &StepRecord,
) -> Result<(), Fault> {
    let values = params![
        step.id,
        job,
        run,
        &*step.name,
        index,
        to_json(Some(&step.waits_for)),
        to_name(step.kind),
        &*step.definition.rows,
        &*step.definition.work,
        step.revision
    ];
    let update = "UPDATE rowmill_step SET name = :4, place = :5, waits_for = :6, kind = :7, takes = :8, does = :9, \
                  revision = :10 WHERE id = :1";
    let insert = "INSERT INTO rowmill_step (id, job, run, name, place, waits_for, kind, takes, does, revision, state) \
                  VALUES (:1, :2, :3, :4, :5, :6, :7, :8, :9, :10, 'pending')";
    if connection.execute(update, values)? == 0 {
        connection.execute(insert, values)?;
    }
    Ok(())
}

pub fn set_key_fingerprint(connection: &mut dyn Connection, id: StepId, fingerprint: &str) -> Result<(), Fault> {
    update(connection, "witness = :2", params![id, fingerprint])
}

/// Records what the values that a step stores mean: the order of its bounds, and their types.
pub fn set_key_order(
    connection: &mut dyn Connection,
    id: StepId,
    order: &str,
    types: &BTreeMap<String, String>,
) -> Result<(), Fault> {
    update(connection, "walk = :2, types = :3", params![id, order, to_json(Some(types))])
}

pub fn set_digested_columns(
    connection: &mut dyn Connection,
    id: StepId,
    columns: &[String],
    are_exact: bool,
) -> Result<(), Fault> {
    update(
        connection,
        "digested = :2, has_exact_digests = :3",
        params![id, to_json(Some(&columns)), u64::from(are_exact)],
    )
}

/// See [`StepRecord::narrowed_by`].
pub fn set_narrowed_by(connection: &mut dyn Connection, id: StepId, terms: &[String]) -> Result<(), Fault> {
    update(connection, "narrowed_by = :2", params![id, to_json(Some(&terms))])
}

/// Records how far the saving of keys has come.
pub fn set_saved_up_to(
    connection: &mut dyn Connection,
    id: StepId,
    position: Option<&Bound>,
    has_saved_all: bool,
) -> Result<(), Fault> {
    update(connection, "staged = :2, is_saved = :3", params![id, to_json(position), u64::from(has_saved_all)])
}

pub fn set_phase(connection: &mut dyn Connection, id: StepId, phase: OnlinePhase) -> Result<(), Fault> {
    update(connection, "phase = :2", params![id, to_name(phase)])
}

/// See [`StepRecord::prepared_for`].
pub fn set_prepared_for(connection: &mut dyn Connection, id: StepId, digest: Option<String>) -> Result<(), Fault> {
    update(connection, "prepared_for = :2", params![id, digest])
}

pub fn set_archive(connection: &mut dyn Connection, id: StepId, archive: &str) -> Result<(), Fault> {
    update(connection, "archive = :2", params![id, archive])
}

pub fn last_move_batch(connection: &mut dyn Connection, id: StepId) -> Result<MoveBatchId, Fault> {
    let sql = "SELECT ticket FROM rowmill_step WHERE id = :1";
    read_one(connection, sql, params![id], |row| row.get("ticket"))?.ok_or_else(replaced)
}

pub fn set_last_move_batch(connection: &mut dyn Connection, id: StepId, batch: MoveBatchId) -> Result<(), Fault> {
    update(connection, "ticket = :2", params![id, batch])
}

pub fn start(connection: &mut dyn Connection, id: StepId, started_at: &str) -> Result<(), Fault> {
    update(connection, "state = 'started', started_at = :2", params![id, started_at])
}

pub fn pass_gate(connection: &mut dyn Connection, id: StepId, wave: usize) -> Result<(), Fault> {
    connection.execute("UPDATE rowmill_step SET gated = :2 WHERE id = :1 AND gated < :2", params![id, wave])?;
    Ok(())
}

/// Lets the step end without the skips that it has now.
pub fn accept_skips(connection: &mut dyn Connection, id: StepId) -> Result<(), Fault> {
    update(connection, "accepted = coalesce((SELECT max(id) FROM rowmill_skip WHERE step = :1), accepted)", params![id])
}

/// Marks the step as done, and drops all that it owns.
pub fn finish(connection: &mut dyn Connection, id: StepId) -> Result<(), Fault> {
    objects::drop_all(connection, id, Format::CURRENT)?;
    update(
        connection,
        "state = 'done', witness = NULL, phase = NULL, prepared_for = NULL, ended_at = :2",
        params![id, now()],
    )
}

/// Drops all that the step owns. A process that is still working on it stops at its next transaction.
pub fn abandon(connection: &mut dyn Connection, id: StepId) -> Result<(), Fault> {
    objects::drop_all(connection, id, Format::CURRENT)?;
    connection.execute("UPDATE rowmill_chunk SET going = NULL WHERE step = :1 AND going IS NOT NULL", params![id])?;
    update(connection, "witness = NULL, revision = revision + 1", params![id])
}

/// Removes the steps of a run that is no longer kept. One that has moved rows to another file keeps its own row, since an
/// archive whose ledger names an unknown step is taken to be newer than its source.
pub fn remove_old(connection: &mut dyn Connection, job: &str, run: i64) -> Result<(), Fault> {
    for step in of_run(connection, job, run, Format::CURRENT)? {
        if step.last_move_batch == MoveBatchId::NONE {
            remove(connection, step.id, Format::CURRENT)?;
        } else {
            remove_progress(connection, step.id, Format::CURRENT)?;
            update(connection, "takes = '', does = '', types = NULL, narrowed_by = NULL", params![step.id])?;
        }
    }
    Ok(())
}

/// Makes it as if the step had never started. Its last move batch stays: copies in another file may still depend on it.
pub fn reset(connection: &mut dyn Connection, id: StepId) -> Result<(), Fault> {
    remove_progress(connection, id, Format::CURRENT)?;
    let assignments = "state = 'pending', walk = NULL, witness = NULL, digested = NULL, staged = NULL, is_saved = 0, \
                       types = NULL, narrowed_by = NULL, phase = NULL, prepared_for = NULL, \
                       gated = 0, accepted = 0, started_at = NULL, ended_at = NULL";
    update(connection, assignments, params![id])
}

pub fn remove(connection: &mut dyn Connection, id: StepId, format: Format) -> Result<(), Fault> {
    remove_progress(connection, id, format)?;
    connection.execute("DELETE FROM rowmill_step WHERE id = :1", params![id])?;
    Ok(())
}

fn remove_progress(connection: &mut dyn Connection, id: StepId, format: Format) -> Result<(), Fault> {
    objects::drop_all(connection, id, format)?;
    chunks::remove_all(connection, id)?;
    skips::remove_all(connection, id)
}
