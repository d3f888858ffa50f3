//! One row for each chunk, with its checkpoint.

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::program::plan::Chunk;
use serde::{Deserialize, Serialize};

use super::{Fields, now, shown, to_json, word};
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChunkState {
    Pending,
    Running,
    Done,
    Failed,
    Skipped,
}

#[derive(Clone, Debug)]
pub struct ChunkRecord {
    pub number: usize,
    pub wave: usize,
    pub range: KeyRange,
    /// The checkpoint: every key up to this one has been dealt with.
    pub reached: Option<Bound>,
    pub state: ChunkState,
    pub rows: u64,
    pub left_alone: u64,
    pub faults: u64,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
    /// The last one, even if a retry got past it.
    pub error: Option<String>,
}

impl ChunkState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Skipped)
    }
}

/// What a batch adds to its chunk.
#[derive(Clone, Debug, Default)]
pub struct Advance {
    pub rows: u64,
    pub left_alone: u64,
    /// Those that could not be recorded when they happened.
    pub faults: u64,
    pub error: Option<String>,
    pub started_at: String,
}

pub fn store(connection: &mut dyn Connection, step: i64, chunks: &[Chunk]) -> Result<(), Fault> {
    let row = |Chunk { number, wave, range: KeyRange { lo, hi }, .. }: &Chunk| {
        vec![
            step.into(),
            (*number).into(),
            (*wave).into(),
            to_json(lo.as_ref()),
            to_json(hi.as_ref()),
            shown(lo.as_ref()),
            shown(hi.as_ref()),
        ]
    };
    connection.insert(
        "rowmill_chunk (step, chunk, wave, lo, hi, lo_shown, hi_shown)",
        &chunks.iter().map(row).collect::<Vec<_>>(),
    )
}

pub fn clear(connection: &mut dyn Connection, step: i64) -> Result<(), Fault> {
    connection.execute("DELETE FROM rowmill_chunk WHERE step = :1", params![step]).map(drop)
}

pub fn of_step(connection: &mut dyn Connection, step: i64) -> Result<Vec<ChunkRecord>, Fault> {
    let read = |mut row: Fields| {
        Ok(ChunkRecord {
            number: row.int() as usize,
            wave: row.int() as usize,
            range: KeyRange { lo: row.json()?, hi: row.json()? },
            reached: row.json()?,
            state: row.word()?,
            rows: row.int() as u64,
            left_alone: row.int() as u64,
            faults: row.int() as u64,
            started_at: row.maybe(),
            ended_at: row.maybe(),
            error: row.maybe(),
        })
    };
    let sql = "SELECT chunk, wave, lo, hi, reached, state, changed, left_alone, faults, started_at, ended_at, error FROM rowmill_chunk WHERE step = :1 ORDER BY chunk";
    let mut chunks = Vec::new();
    connection.each(sql, params![step], &mut |row| {
        chunks.push(read(Fields::of(row.to_vec())));
        true
    })?;
    chunks.into_iter().collect()
}

/// Whether any batch of a step has committed.
pub fn has_progress(connection: &mut dyn Connection, step: i64) -> Result<bool, Fault> {
    let sql =
        "SELECT 1 FROM rowmill_chunk WHERE step = :1 AND (reached IS NOT NULL OR state IN ('done', 'skipped')) LIMIT 1";
    Ok(connection.row(sql, params![step])?.is_some())
}

/// The rows that a step has changed, and the saved rows that it has left alone.
pub fn totals(connection: &mut dyn Connection, step: i64) -> Result<(u64, u64), Fault> {
    let row =
        connection.row("SELECT sum(changed), sum(left_alone) FROM rowmill_chunk WHERE step = :1", params![step])?;
    let mut row = Fields::of(row.unwrap_or_default());
    Ok((row.int() as u64, row.int() as u64))
}

pub fn count(connection: &mut dyn Connection, step: i64) -> Result<u64, Fault> {
    connection.count("SELECT count(*) FROM rowmill_chunk WHERE step = :1", params![step])
}

/// Locks a chunk for this transaction, and gives its state and checkpoint. Absent if another host has it.
pub fn claim(
    connection: &mut dyn Connection,
    step: i64,
    chunk: usize,
) -> Result<Option<(ChunkState, Option<Bound>)>, Fault> {
    let sql = "SELECT state, reached FROM rowmill_chunk WHERE step = :1 AND chunk = :2";
    match connection.row(&format!("{sql}{}", connection.dialect().claim_lock()), params![step, chunk])?.map(Fields::of)
    {
        Some(mut row) => Ok(Some((row.word()?, row.json()?))),
        None if connection.row(sql, params![step, chunk])?.is_some() => Ok(None),
        None => Err(FaultKind::Outdated.fault("the chunk is no longer in the records")),
    }
}

/// Moves the checkpoint, or with none leaves it. It must be in the transaction that claimed the chunk.
pub fn advance(
    connection: &mut dyn Connection,
    step: i64,
    chunk: usize,
    reached: Option<&Bound>,
    state: ChunkState,
    by: &Advance,
) -> Result<(), Fault> {
    let sql = "UPDATE rowmill_chunk SET reached = coalesce(:3, reached), state = :4, changed = changed + :5, left_alone = left_alone + :6, faults = faults + :7, \
               error = coalesce(:8, error), started_at = coalesce(started_at, :9), ended_at = :10 WHERE step = :1 AND chunk = :2";
    let ended_at = (!matches!(state, ChunkState::Pending | ChunkState::Running)).then(now);
    let values = params![
        step,
        chunk,
        to_json(reached),
        word(state),
        by.rows,
        by.left_alone,
        by.faults,
        by.error.clone(),
        Some(&*by.started_at).filter(|time| !time.is_empty()),
        ended_at
    ];
    connection.execute(sql, values).map(drop)
}

/// Counts rows that were changed after a chunk had ended: by a merge, or a retry of what it skipped.
pub fn add_rows(connection: &mut dyn Connection, step: i64, chunk: usize, rows: u64) -> Result<(), Fault> {
    connection
        .execute(
            "UPDATE rowmill_chunk SET changed = changed + :3 WHERE step = :1 AND chunk = :2",
            params![step, chunk, rows],
        )
        .map(drop)
}

/// Puts a step's chunks that are in some state back in the queue, each from its checkpoint; or `only` one of them.
pub fn requeue(
    connection: &mut dyn Connection,
    step: i64,
    state: ChunkState,
    only: Option<usize>,
) -> Result<(), Fault> {
    let theirs = format!(
        "SELECT chunk FROM rowmill_chunk WHERE step = :1 AND state = :2 AND chunk = coalesce(:3, chunk){}",
        connection.dialect().claim_lock()
    );
    // The error that ended a chunk may quote a row, which the next try may erase.
    let sql = format!(
        "UPDATE rowmill_chunk SET state = 'pending', ended_at = NULL, error = CASE state WHEN 'running' THEN error END \
         WHERE step = :1 AND chunk IN ({theirs})"
    );
    connection.execute(&sql, params![step, word(state), only]).map(drop)
}
