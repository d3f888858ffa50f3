//! What the last run of an `undoable` job has saved: its logs, and the list of its batches. These tables are in the register
//! under an id of the job's own, since they outlast its steps.

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::online::ObjectKind;
use rowmill_compiler::generate::undo::LoggedTable;
use rowmill_compiler::job::undo::{SavedChanges, UndoLog, batches_table};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::encoding::{read_all, to_json};
use super::format::Format;
use super::objects::{self, among_records};
use super::runs::RunRecord;
use super::{RecordStore, StepId};
use crate::base::Fault;
use crate::db::{Connection, params};

/// A committed transaction of the run, or a part of one that can be taken back by itself.
pub struct SavedBatch {
    /// A later one has a greater position.
    pub position: i64,
    pub step: StepId,
    pub entries: Vec<Entries>,
    /// In place of entries, what it has copied to another file, in the engine's own form.
    pub copies: Option<String>,
}

/// Those of one log, with ids after `lo` and up to `hi`. It is stored as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entries {
    pub log: String,
    pub lo: i64,
    pub hi: i64,
}

/// One revision of a step, which meets each source row once.
#[derive(Clone, Copy)]
pub struct Pass {
    pub step: StepId,
    pub revision: i64,
}

/// The id under which the register has a job's saved changes. No step has a negative one.
pub fn owner(job: &str) -> StepId {
    StepId(xxh3_64(job.as_bytes()) as i64 | i64::MIN)
}

/// For a new run, once the changes that an earlier one saved are gone.
pub fn create_batches_table(store: &dyn RecordStore, connection: &mut dyn Connection, job: &str) -> Result<(), Fault> {
    let name = batches_table(job);
    let definitions = format!(
        "position {} PRIMARY KEY, step BIGINT NOT NULL, revision BIGINT NOT NULL, saved BIGINT NOT NULL, entries TEXT, copies TEXT",
        connection.dialect().self_numbering_type()
    );
    store.create_table(connection, &name, &definitions)?;
    objects::register(connection, owner(job), &among_records(ObjectKind::Table, &name), None)
}

pub fn create_log(
    store: &dyn RecordStore,
    connection: &mut dyn Connection,
    job: &str,
    logged: &LoggedTable,
) -> Result<(), Fault> {
    let name = &*logged.log.name;
    store.create_table(connection, name, &logged.definitions())?;
    connection.execute_all([logged.create_index()])?;
    objects::register(connection, owner(job), &among_records(ObjectKind::Table, name), None)?;
    let sql = "UPDATE rowmill_object SET logs = :3 WHERE step = :1 AND name = :2";
    connection.execute(sql, params![owner(job), name, to_json(Some(&logged.log))])?;
    Ok(())
}

/// For a run that [has](RunRecord::has_saved_changes) any, or for an undo that has finished.
pub fn saved_changes(
    store: &dyn RecordStore,
    connection: &mut dyn Connection,
    run: &RunRecord,
) -> Result<SavedChanges, Fault> {
    let sql = "SELECT logs FROM rowmill_object WHERE step = :1 AND logs IS NOT NULL ORDER BY name";
    let logs: Vec<Option<UndoLog>> = read_all(connection, sql, params![owner(&run.job)], |row| row.json("logs"))?;
    let mut saved = SavedChanges {
        run: run.undoes.unwrap_or(run.number),
        schema: store.records_location().to_owned(),
        logs: logs.into_iter().flatten().collect(),
        is_from_one_pass: false,
        has_copies: false,
    };
    if run.has_saved_changes {
        let table = batches_table(&run.job);
        saved.is_from_one_pass =
            connection.rows(&format!("SELECT DISTINCT step, revision FROM {table}"), params![])?.len() == 1;
        saved.has_copies =
            connection.exists(&format!("SELECT 1 FROM {table} WHERE copies IS NOT NULL LIMIT 1"), params![])?;
    }
    Ok(saved)
}

/// The number of entries that are yet to be put back.
pub fn count(connection: &mut dyn Connection, job: &str) -> Result<u64, Fault> {
    connection.value(&format!("SELECT coalesce(sum(saved), 0) FROM {}", batches_table(job)), params![])
}

/// `count` is the number of the entries.
pub fn add_batch(
    connection: &mut dyn Connection,
    job: &str,
    pass: Pass,
    entries: &[Entries],
    count: u64,
) -> Result<(), Fault> {
    let sql = format!("INSERT INTO {} (step, revision, saved, entries) VALUES (:1, :2, :3, :4)", batches_table(job));
    connection.execute(&sql, params![pass.step, pass.revision, count, to_json(Some(&entries))])?;
    Ok(())
}

/// It must come before the entries of the same transaction, so that it is taken back after them.
pub fn add_copies(connection: &mut dyn Connection, job: &str, step: StepId, copies: &str) -> Result<(), Fault> {
    let sql = format!("INSERT INTO {} (step, revision, saved, copies) VALUES (:1, 0, 0, :2)", batches_table(job));
    connection.execute(&sql, params![step, copies])?;
    Ok(())
}

/// `range` is in the order of the undo, and so is the result.
pub fn batches_in(connection: &mut dyn Connection, job: &str, range: &KeyRange) -> Result<Vec<SavedBatch>, Fault> {
    let position = |bound: &Option<Bound>| bound.as_ref().and_then(|bound| bound.0[0].int());
    let ends = params![position(&range.lo).unwrap_or(i64::MAX), position(&range.hi).unwrap_or(0)];
    let sql =
        format!("SELECT * FROM {} WHERE position < :1 AND position >= :2 ORDER BY position DESC", batches_table(job));
    read_all(connection, &sql, ends, |row| {
        Ok(SavedBatch {
            position: row.get("position")?,
            step: row.get("step")?,
            entries: row.json("entries")?.unwrap_or_default(),
            copies: row.get("copies")?,
        })
    })
}

/// Records what is left of a batch after an attempt to take it back. One with nothing left is removed.
pub fn keep_batch(
    connection: &mut dyn Connection,
    job: &str,
    position: i64,
    entries: usize,
    copies: Option<String>,
) -> Result<(), Fault> {
    let table = batches_table(job);
    let sql = if entries == 0 && copies.is_none() {
        format!("DELETE FROM {table} WHERE position = :1")
    } else {
        format!("UPDATE {table} SET saved = :2, copies = :3 WHERE position = :1")
    };
    connection.execute(&sql, params![position, entries, copies])?;
    Ok(())
}

/// Records that no run of a job can be undone any more, since what was saved is about to be erased.
pub fn give_up(connection: &mut dyn Connection, job: &str) -> Result<(), Fault> {
    connection.execute(
        "UPDATE rowmill_run SET has_saved_changes = 0 WHERE job = :1 AND has_saved_changes = 1",
        params![job],
    )?;
    Ok(())
}

/// Drops all that a job has saved, inside the caller's transaction.
pub fn drop_all(connection: &mut dyn Connection, job: &str) -> Result<(), Fault> {
    give_up(connection, job)?;
    objects::drop_all(connection, owner(job), Format::CURRENT)
}
