//! One row in `rowmill_chunk` for each chunk. Its checkpoint can only be moved through
//! [`checkpoint`](super::checkpoint).

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::program::plan::Chunk;
use serde::{Deserialize, Serialize};

use super::encoding::{Record, damaged, read_all, read_one, shown, to_json, to_name};
use super::{ChunkId, StepId};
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
    /// Every key up to this one has been dealt with.
    pub checkpoint: Option<Bound>,
    pub going: Option<Going>,
    pub state: ChunkState,
    pub rows: u64,
    /// Saved rows that had changed by the time that their batch came.
    pub left_alone: u64,
    pub faults: u64,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
    /// The last one, even if a retry got past it.
    pub error: Option<String>,
}

/// The source row after the checkpoint, once its children have begun to go. It then goes whether or not it still
/// matches. It is stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Going {
    /// In the step's order.
    pub position: Bound,
    /// That row, and then each child of the row before whose own children have begun to go.
    pub rows: Vec<GoingRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoingRow {
    pub table: String,
    pub key: Bound,
    /// Whether it counts among the rows that the step has changed.
    pub is_counted: bool,
    pub identity: RowIdentity,
}

/// What tells a going row from another that has since taken its key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowIdentity {
    /// That of its values. Absent if it was gone.
    pub digest: Option<String>,
    /// The digests of a few children that it still had. They would have gone with it.
    pub children: Vec<String>,
}

/// What a batch, or all of a step's, has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowCounts {
    pub changed: u64,
    /// See [`ChunkRecord::left_alone`].
    pub left_alone: u64,
}

impl ChunkState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Skipped)
    }
}

impl ChunkRecord {
    /// Its place among the chunks of its step, from 0.
    pub fn index(&self) -> usize {
        self.number - 1
    }

    fn read(row: Record) -> Result<Self, Fault> {
        Ok(Self {
            number: row.get("chunk")?,
            wave: row.get("wave")?,
            range: KeyRange {
                lo: row.json("lo")?,
                hi: row.json("hi")?,
                partition: row.json_since_format_2("in_partition")?,
                shard: row.json_since_format_2("in_shard")?,
            },
            going: row.json_since_format_2("going")?,
            checkpoint: row.json("reached")?,
            state: row.variant("state")?,
            rows: row.get("changed")?,
            left_alone: row.get("left_alone")?,
            faults: row.get("faults")?,
            started_at: row.get("started_at")?,
            ended_at: row.get("ended_at")?,
            error: row.get("error")?,
        })
    }

    /// What is left of the chunk after a checkpoint.
    pub fn range_after(&self, checkpoint: Option<&Bound>) -> KeyRange {
        self.range.after(checkpoint.or(self.range.lo.as_ref()).cloned())
    }

    /// What is left of the chunk after its stored checkpoint.
    pub fn remaining_range(&self) -> KeyRange {
        self.range_after(self.checkpoint.as_ref())
    }
}

pub fn store(connection: &mut dyn Connection, step: StepId, chunks: &[Chunk]) -> Result<(), Fault> {
    let mut rows = Vec::new();
    for chunk in chunks {
        let lo = chunk.range.lo.as_ref();
        let hi = chunk.range.hi.as_ref();
        rows.push(vec![
            step.into(),
            chunk.number.into(),
            chunk.wave.into(),
            to_json(lo),
            to_json(hi),
            shown(lo),
            shown(hi),
            to_json(chunk.range.partition.as_ref()),
            to_json(chunk.range.shard.as_ref()),
        ]);
    }
    connection.insert("rowmill_chunk (step, chunk, wave, lo, hi, lo_shown, hi_shown, in_partition, in_shard)", &rows)
}

pub fn remove_all(connection: &mut dyn Connection, step: StepId) -> Result<(), Fault> {
    connection.execute("DELETE FROM rowmill_chunk WHERE step = :1", params![step])?;
    Ok(())
}

pub fn of_step(connection: &mut dyn Connection, step: StepId) -> Result<Vec<ChunkRecord>, Fault> {
    let sql = "SELECT * FROM rowmill_chunk WHERE step = :1 ORDER BY chunk";
    read_all(connection, sql, params![step], ChunkRecord::read)
}

/// Fails unless the chunks' shards and partitions are those of the source. The condition of a partition goes into SQL, and the
/// records are not to be trusted with the application's tables.
pub fn verify_places(chunks: &[ChunkRecord], chunked: &ChunkedStep) -> Result<(), Fault> {
    let source = &chunked.keyed.table;
    let column = source.distribution_column().filter(|_| chunked.follows_shards).map(|column| &column.name);
    if let Some(shard) =
        chunks.iter().filter_map(|chunk| chunk.range.shard.as_ref()).find(|shard| Some(&shard.column) != column)
    {
        return Err(FaultKind::Fatal.fault(format!(
            "the step began to go through `{}` shard by shard, by `{}`, and no longer can; put back what has changed, or `--abandon` the run",
            source.sql(),
            shard.column
        )));
    }
    match chunks.iter().filter_map(|chunk| chunk.range.partition.as_ref()).find(|partition| !partition.is_plain(source))
    {
        Some(partition) => Err(damaged(&format!("the bounds of `{}` do not fit `{}`", partition.name, source.sql()))),
        None => Ok(()),
    }
}

/// Absent if the chunk is no longer in the records.
pub fn state(connection: &mut dyn Connection, id: ChunkId) -> Result<Option<ChunkState>, Fault> {
    let sql = "SELECT state FROM rowmill_chunk WHERE step = :1 AND chunk = :2";
    read_one(connection, sql, params![id.step, id.number], |row| row.variant("state"))
}

/// Whether any batch of a step has committed.
pub fn has_progress(connection: &mut dyn Connection, step: StepId) -> Result<bool, Fault> {
    let has_progress =
        |chunk: &ChunkRecord| chunk.checkpoint.is_some() || chunk.going.is_some() || chunk.state.has_ended();
    Ok(of_step(connection, step)?.iter().any(has_progress))
}

pub fn totals(connection: &mut dyn Connection, step: StepId) -> Result<RowCounts, Fault> {
    let sql = "SELECT coalesce(sum(changed), 0) AS changed, coalesce(sum(left_alone), 0) AS left_alone \
               FROM rowmill_chunk WHERE step = :1";
    let read = |row: Record| Ok(RowCounts { changed: row.get("changed")?, left_alone: row.get("left_alone")? });
    Ok(read_one(connection, sql, params![step], read)?.unwrap_or_default())
}

pub fn count(connection: &mut dyn Connection, step: StepId) -> Result<usize, Fault> {
    connection.value("SELECT count(*) FROM rowmill_chunk WHERE step = :1", params![step])
}

/// Counts rows that were changed after a chunk had ended: by a merge, or a retry of what it skipped.
pub fn add_rows(connection: &mut dyn Connection, id: ChunkId, rows: u64) -> Result<(), Fault> {
    let sql = "UPDATE rowmill_chunk SET changed = changed + :3 WHERE step = :1 AND chunk = :2";
    connection.execute(sql, params![id.step, id.number, rows])?;
    Ok(())
}

/// Puts a step's chunks that are in some state back in the queue, each from its checkpoint; or `only` one of them.
pub fn requeue(
    connection: &mut dyn Connection,
    step: StepId,
    state: ChunkState,
    only: Option<usize>,
) -> Result<(), Fault> {
    let unclaimed = format!(
        "SELECT chunk FROM rowmill_chunk WHERE step = :1 AND state = :2 AND chunk = coalesce(:3, chunk){}",
        connection.dialect().claim_lock()
    );
    // The error that ended a chunk may quote a row, which the next try may erase.
    let sql = format!(
        "UPDATE rowmill_chunk SET state = 'pending', ended_at = NULL, error = CASE state WHEN 'running' THEN error END \
         WHERE step = :1 AND chunk IN ({unclaimed})"
    );
    connection.execute(&sql, params![step, to_name(state), only])?;
    Ok(())
}
