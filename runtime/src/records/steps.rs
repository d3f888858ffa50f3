//! One row for each step of a run, and the tables that a step keeps while it is under way.

use std::collections::BTreeMap;

use rowmill_compiler::Definition;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::ChunkAction;
use rowmill_compiler::program::Task;
use serde::{Deserialize, Serialize};

use super::{Fields, now, replaced, to_json, word};
use crate::base::Fault;
use crate::db::{Connection, params};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    #[default]
    Pending,
    /// Its chunks are planned.
    Started,
    Done,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// Not checked yet.
    #[default]
    Unknown,
    Once,
    Check,
    Each,
    Move,
    Aggregate,
    Pipe,
}

#[derive(Clone, Debug, Default)]
pub struct StepRecord {
    pub id: i64,
    /// Drawn anew whenever the step is amended or started over, so that a process which still has the old one stops.
    pub revision: i64,
    pub name: String,
    pub waits_for: Vec<String>,
    pub kind: StepKind,
    pub definition: Definition,
    pub state: StepState,
    /// The order that its bounds are in.
    pub walk: Option<String>,
    pub witness: Option<String>,
    /// The columns that the digests of its saved rows cover.
    pub digested: Vec<String>,
    /// Whether those digests are of values in PostgreSQL's default output formats. In format 1 they are in the session's.
    pub has_exact_digests: bool,
    /// How far the saving of rows has come: the last key for a pipe's groups, or else the number of rows.
    pub staged: Option<Bound>,
    /// Whether all its rows are saved.
    pub is_saved: bool,
    /// The types of the values that it has stored: see [`crate::admission::stored_types`].
    pub types: BTreeMap<String, String>,
    /// The file that it moves rows to, from the database's folder.
    pub archive: Option<String>,
    /// Names its last batch that moved rows to another file.
    pub ticket: i64,
    pub gated: usize,
    /// The last skip that the step may end without.
    pub accepted: i64,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
}

impl StepRecord {
    /// As [`reset`] leaves it.
    pub fn start_over(&mut self) {
        self.state = StepState::Pending;
        self.walk = None;
        self.witness = None;
        self.digested.clear();
        self.types.clear();
    }
}

impl StepKind {
    pub(crate) fn of(task: &Task) -> Option<Self> {
        Some(match task {
            Task::Finished | Task::Deferred(_) => return None,
            Task::Once(_) => Self::Once,
            Task::Check(_) => Self::Check,
            Task::Chunked(chunked) => match chunked.action {
                ChunkAction::Statements(_) => Self::Each,
                ChunkAction::Move(_) => Self::Move,
                ChunkAction::Aggregate(_) => Self::Aggregate,
                ChunkAction::Pipe(_) => Self::Pipe,
            },
        })
    }

    pub fn is_chunked(self) -> bool {
        !matches!(self, Self::Once | Self::Check)
    }
}

const COLUMNS: &str = "id, name, waits_for, kind, takes, does, state, walk, witness, digested, staged, ticket, gated, accepted, started_at, ended_at";
const ADDED_IN_FORMAT_2: &str = "revision, has_exact_digests, is_saved, types, archive";

fn read(mut row: Fields) -> Result<StepRecord, Fault> {
    Ok(StepRecord {
        id: row.int(),
        name: row.text(),
        waits_for: row.json()?.unwrap_or_default(),
        kind: row.word()?,
        definition: Definition { rows: row.text(), work: row.text() },
        state: row.word()?,
        walk: row.maybe(),
        witness: row.maybe(),
        digested: row.json()?.unwrap_or_default(),
        staged: row.json()?,
        ticket: row.int(),
        gated: row.int() as usize,
        accepted: row.int(),
        started_at: row.maybe(),
        ended_at: row.maybe(),
        revision: row.int(),
        has_exact_digests: row.int() != 0,
        is_saved: row.int() != 0,
        types: row.json()?.unwrap_or_default(),
        archive: row.maybe(),
    })
}

/// What a transaction must know of its step before it changes anything.
pub struct Standing {
    pub revision: i64,
    pub state: StepState,
    /// See [`StepRecord::gated`].
    pub gated: usize,
    /// When the step was planned. A plan that was lost and made again may have other chunks.
    pub started_at: Option<String>,
    /// The number of the first chunk that has not ended.
    pub first_open_chunk: Option<usize>,
    pub witness: Option<String>,
    pub ticket: i64,
}

fn columns(format: u64) -> String {
    let added = if format == 1 { "0, 0, 0, NULL, NULL" } else { ADDED_IN_FORMAT_2 };
    format!("{COLUMNS}, {added}")
}

pub fn of_run(connection: &mut dyn Connection, job: &str, run: i64, format: u64) -> Result<Vec<StepRecord>, Fault> {
    let sql = format!("SELECT {} FROM rowmill_step WHERE job = :1 AND run = :2 ORDER BY place", columns(format));
    connection.rows(&sql, params![job, run])?.into_iter().map(Fields::of).map(read).collect()
}

/// The steps that move rows, in every run of a job.
pub fn moves_of_job(connection: &mut dyn Connection, job: &str, format: u64) -> Result<Vec<StepRecord>, Fault> {
    let sql = format!("SELECT {} FROM rowmill_step WHERE job = :1 AND kind = 'move'", columns(format));
    connection.rows(&sql, params![job])?.into_iter().map(Fields::of).map(read).collect()
}

/// The steps of all jobs that have moved rows to another file, oldest first.
pub fn moves_to_files(connection: &mut dyn Connection, format: u64) -> Result<Vec<StepRecord>, Fault> {
    let sql =
        format!("SELECT {} FROM rowmill_step WHERE ticket <> 0 AND kind = 'move' ORDER BY started_at", columns(format));
    connection.rows(&sql, params![])?.into_iter().map(Fields::of).map(read).collect()
}

/// Whether any job has a step with this id.
pub fn exists(connection: &mut dyn Connection, id: i64) -> Result<bool, Fault> {
    Ok(connection.has_table("rowmill_step")?
        && connection.row("SELECT 1 FROM rowmill_step WHERE id = :1", params![id])?.is_some())
}

/// The ids of those of a run's steps that have finished.
pub fn finished(connection: &mut dyn Connection, job: &str, run: i64) -> Result<Vec<i64>, Fault> {
    let sql = "SELECT id FROM rowmill_step WHERE job = :1 AND run = :2 AND state = 'done'";
    Ok(connection.rows(sql, params![job, run])?.into_iter().map(|row| Fields::of(row).int()).collect())
}

pub fn load(connection: &mut dyn Connection, id: i64) -> Result<StepRecord, Fault> {
    let sql = format!("SELECT {COLUMNS}, {ADDED_IN_FORMAT_2} FROM rowmill_step WHERE id = :1");
    read(Fields::of(connection.row(&sql, params![id])?.ok_or_else(replaced)?))
}

/// Locks a step for this transaction. Absent if another host has it.
pub fn claim(connection: &mut dyn Connection, id: i64) -> Result<Option<StepRecord>, Fault> {
    let lock = connection.dialect().claim_lock();
    let sql = format!("SELECT {COLUMNS}, {ADDED_IN_FORMAT_2} FROM rowmill_step WHERE id = :1{lock}");
    match connection.row(&sql, params![id])? {
        Some(row) => read(Fields::of(row)).map(Some),
        None => load(connection, id).map(|_| None),
    }
}

pub fn standing(connection: &mut dyn Connection, id: i64) -> Result<Standing, Fault> {
    let sql = "SELECT revision, state, gated, started_at, witness, ticket, \
               (SELECT min(chunk) FROM rowmill_chunk WHERE step = :1 AND state <> 'done' AND state <> 'skipped') \
               FROM rowmill_step WHERE id = :1";
    let mut row = Fields::of(connection.row(sql, params![id])?.ok_or_else(replaced)?);
    Ok(Standing {
        revision: row.int(),
        state: row.word()?,
        gated: row.int() as usize,
        started_at: row.maybe(),
        witness: row.maybe(),
        ticket: row.int(),
        first_open_chunk: row.value().int().map(|chunk| chunk as usize),
    })
}

pub fn set_guards(connection: &mut dyn Connection, id: i64, witness: String, ticket: i64) -> Result<(), Fault> {
    connection
        .execute("UPDATE rowmill_step SET witness = :2, ticket = :3 WHERE id = :1", params![id, witness, ticket])
        .map(drop)
}

/// Stores what the job file says of a step, and leaves its progress as it is.
pub fn define(
    connection: &mut dyn Connection,
    job: &str,
    run: i64,
    place: usize,
    step: &StepRecord,
) -> Result<(), Fault> {
    let Definition { rows, work } = &step.definition;
    let values = params![
        step.id,
        job,
        run,
        &*step.name,
        place,
        to_json(Some(&step.waits_for)),
        word(step.kind),
        &**rows,
        &**work,
        step.revision
    ];
    let update = "UPDATE rowmill_step SET name = :4, place = :5, waits_for = :6, kind = :7, takes = :8, does = :9, revision = :10 WHERE id = :1";
    let insert = "INSERT INTO rowmill_step (id, job, run, name, place, waits_for, kind, takes, does, revision, state) VALUES (:1, :2, :3, :4, :5, :6, :7, :8, :9, :10, 'pending')";
    if connection.execute(update, values)? == 0 {
        connection.execute(insert, values)?;
    }
    Ok(())
}

/// Records how far the saving of rows has come.
pub fn set_staged(
    connection: &mut dyn Connection,
    id: i64,
    staged: Option<&Bound>,
    is_saved: bool,
) -> Result<(), Fault> {
    let sql = "UPDATE rowmill_step SET staged = :2, is_saved = :3 WHERE id = :1";
    connection.execute(sql, params![id, to_json(staged), u64::from(is_saved)]).map(drop)
}

pub fn set_digested(connection: &mut dyn Connection, id: i64, columns: &Vec<String>) -> Result<(), Fault> {
    let sql = "UPDATE rowmill_step SET digested = :2, has_exact_digests = 1 WHERE id = :1";
    connection.execute(sql, params![id, to_json(Some(columns))]).map(drop)
}

/// Records what the values that a step stores mean: the order of its bounds, and their types.
pub fn set_walk(
    connection: &mut dyn Connection,
    id: i64,
    walk: &str,
    types: &BTreeMap<String, String>,
) -> Result<(), Fault> {
    let sql = "UPDATE rowmill_step SET walk = :2, types = :3 WHERE id = :1";
    connection.execute(sql, params![id, walk, to_json(Some(types))]).map(drop)
}

pub fn set_archive(connection: &mut dyn Connection, id: i64, archive: &str) -> Result<(), Fault> {
    connection.execute("UPDATE rowmill_step SET archive = :2 WHERE id = :1", params![id, archive]).map(drop)
}

pub fn start(connection: &mut dyn Connection, id: i64, started_at: &str) -> Result<(), Fault> {
    let sql = "UPDATE rowmill_step SET state = 'started', started_at = :2 WHERE id = :1";
    connection.execute(sql, params![id, started_at]).map(drop)
}

pub fn pass_gate(connection: &mut dyn Connection, id: i64, wave: usize) -> Result<(), Fault> {
    connection.execute("UPDATE rowmill_step SET gated = :2 WHERE id = :1 AND gated < :2", params![id, wave]).map(drop)
}

pub fn accept_skips(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    connection.execute("UPDATE rowmill_step SET accepted = coalesce((SELECT max(id) FROM rowmill_skip WHERE step = :1), accepted) WHERE id = :1", params![id]).map(drop)
}

pub fn finish(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    drop_tables(connection, id)?;
    connection
        .execute(
            "UPDATE rowmill_step SET state = 'done', witness = NULL, ended_at = :2 WHERE id = :1",
            params![id, now()],
        )
        .map(drop)
}

/// Makes it as if the step had never started. The ticket stays: copies in another file may still depend on it.
pub fn reset(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    remove_progress(connection, id)?;
    let sql = "UPDATE rowmill_step SET state = 'pending', walk = NULL, witness = NULL, digested = NULL, staged = NULL, \
               is_saved = 0, types = NULL, gated = 0, accepted = 0, started_at = NULL, ended_at = NULL WHERE id = :1";
    connection.execute(sql, params![id]).map(drop)
}

/// In records of any format.
pub fn remove(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    remove_progress(connection, id)?;
    connection.execute("DELETE FROM rowmill_step WHERE id = :1", params![id]).map(drop)
}

fn remove_progress(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    drop_tables(connection, id)?;
    let statements = ["DELETE FROM rowmill_chunk WHERE step = :1", "DELETE FROM rowmill_skip WHERE step = :1"];
    statements.iter().try_for_each(|sql| connection.execute(sql, params![id]).map(drop))
}

pub fn picks_table(id: i64) -> String {
    format!("rowmill_picks_{id:x}")
}

pub fn partials_table(id: i64) -> String {
    format!("rowmill_partials_{id:x}")
}

fn drop_tables(connection: &mut dyn Connection, id: i64) -> Result<(), Fault> {
    [picks_table(id), partials_table(id)]
        .iter()
        .try_for_each(|table| connection.execute(&format!("DROP TABLE IF EXISTS {table}"), params![]).map(drop))
}
