//! A batch between its two halves: cut and prepared, and ready to be applied through a claimed chunk.

use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::KeyRange;

use super::range::BatchRange;
use super::skip;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::context::RunningStep;
use crate::db::Connection;
use crate::records::checkpoint::{Advance, ChunkHistory, ClaimedChunk};
use crate::records::chunks::RowCounts;
use crate::steps::{Applied, LeftAlone, PreparedBatch, ReadPace, ReadStats, RowSelection};

/// How long one read may take, where readers keep nobody waiting.
const READ_TIME: Duration = Duration::from_millis(100);

pub struct Batch<'a> {
    pub range: BatchRange,
    /// Mostly one. There are none if a search has found no row, and several if the batch was read in parts.
    parts: Vec<Box<dyn PreparedBatch + 'a>>,
    /// The rows that the parts keep in memory.
    pub rows_kept: u64,
}

/// How long one read of a step may take.
pub fn read_time(step: RunningStep, connection: &dyn Connection) -> Duration {
    if connection.readers_block_writers() { step.hold(connection) } else { READ_TIME }
}

impl<'a> Batch<'a> {
    /// A batch that only moves the checkpoint.
    pub fn empty(range: BatchRange) -> Self {
        Self { range, parts: Vec::new(), rows_kept: 0 }
    }

    pub fn prepare(
        step: RunningStep<'a>,
        connection: &mut dyn Connection,
        range: BatchRange,
        rows: RowSelection<'a>,
        stats: &mut ReadStats,
    ) -> Result<Self, Fault> {
        let part = step.executor().prepare(connection, rows, stats)?;
        Ok(Self { range, parts: vec![part], rows_kept: stats.rows_kept })
    }

    /// Tells the step's read pacer how long the preparation took.
    pub fn observe_preparation(
        &self,
        step: RunningStep,
        connection: &dyn Connection,
        began: Instant,
        stats: &ReadStats,
    ) {
        let took = began.elapsed();
        let own_pace = step.executor().read_pace(self.range.size.rows, took, stats);
        let pace = own_pace.unwrap_or_else(|| ReadPace { took, target: read_time(step, connection) });
        lock(&step.chunked.read_pacer).observe(self.range.size, pace.took, pace.target);
    }

    /// Adds the batch that follows this one.
    pub fn extend(&mut self, next: Self) {
        self.range.extend(next.range);
        self.parts.extend(next.parts);
        self.rows_kept += next.rows_kept;
    }

    /// Does the batch's work as far as a rollback can undo it.
    pub fn apply_for_trial(&self, connection: &mut dyn Connection) -> Result<(), Fault> {
        for part in &self.parts {
            part.apply_for_trial(connection)?;
        }
        Ok(())
    }

    /// Does the batch's work and moves the checkpoint past it, both in the claim's transaction. It fails as `TooLong` at
    /// its time limit.
    pub fn apply_and_advance(
        &self,
        step: RunningStep,
        mut claim: ClaimedChunk,
        history: &ChunkHistory,
        time_limit: Option<Duration>,
    ) -> Result<RowCounts, Fault> {
        let applied = claim
            .connection()
            .with_time_limit(time_limit, |connection| apply(step, connection, &self.range.keys, &self.parts))?;
        skip::record_changed_rows(&mut claim, &self.range.keys, &applied.left_alone.changed)?;
        let rows = RowCounts { changed: applied.changed, left_alone: applied.left_alone.gone };
        let checkpoint = self.range.keys.hi.as_ref();
        claim.advance(Advance { checkpoint, ends_chunk: self.range.ends_chunk, rows }, history)?;
        Ok(rows)
    }
}

/// Applies what has been prepared for a range, and removes the saved keys of the rows that it has dealt with, in the caller's
/// transaction.
pub fn apply(
    step: RunningStep,
    connection: &mut dyn Connection,
    range: &KeyRange,
    parts: &[Box<dyn PreparedBatch + '_>],
) -> Result<Applied, Fault> {
    let mut all = Applied { changed: 0, left_alone: LeftAlone::default() };
    for part in parts {
        let applied = part.apply(connection)?;
        all.changed += applied.changed;
        all.left_alone.add(applied.left_alone);
    }
    let chunked = step.compiled();
    let keyed = &chunked.keyed;
    let skips_changed_rows = chunked.filter_once().is_some() || chunked.saved_result().is_some();
    if keyed.row_key.is_by_storage() && !skips_changed_rows && !all.left_alone.changed.is_empty() {
        return Err(FaultKind::Data.fault(format!(
            "a row of `{}` has been changed, deleted or moved since the step began, and with no key it cannot be found \
             again; an index on columns that the step leaves alone would let a new run go by that",
            keyed.table.sql()
        )));
    }
    if let Some(saved) = step.saved_rows() {
        saved.remove(connection, range, &all.left_alone.changed)?;
    }
    Ok(all)
}
