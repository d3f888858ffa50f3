//! How far a worker has come with a chunk, and how big its next batch may be. It outlives attempts and connections.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::job::pacing::OnError;

use super::prepared::Batch;
use super::range::BatchRange;
use crate::base::mutex::lock;
use crate::base::{Event, Fault, FaultKind};
use crate::context::{AttemptOutcome, RunningStep, TaskOutcome};
use crate::db::Connection;
use crate::pace::RatePermit;
use crate::records::checkpoint::ChunkHistory;
use crate::records::chunks::{ChunkRecord, RowCounts};
use crate::steps::{Preparation, ReadStats, RowSelection};

pub struct ChunkCursor<'a> {
    pub step: RunningStep<'a>,
    /// As it was when the step started.
    pub chunk: &'a ChunkRecord,
    /// The chunk's checkpoint, as last seen.
    pub checkpoint: Option<Bound>,
    pub history: ChunkHistory,
    /// The range of the batch that is being tried, once it has been cut.
    pub range: Option<BatchRange>,
    /// The step's filter has failed on some row, so batches are found without it.
    pub filter_has_failed: bool,
    /// The most rows in a batch, while a bad row is being closed in on.
    size_limit: Option<u64>,
}

impl<'a> ChunkCursor<'a> {
    pub fn new(step: RunningStep<'a>, chunk: &'a ChunkRecord) -> Self {
        Self {
            step,
            chunk,
            checkpoint: chunk.checkpoint.clone(),
            history: ChunkHistory::default(),
            range: None,
            filter_has_failed: false,
            size_limit: None,
        }
    }

    /// What is left of the chunk.
    pub fn rest(&self) -> KeyRange {
        self.chunk.range_after(self.checkpoint.as_ref())
    }

    /// Whether every earlier chunk of this process has ended.
    pub fn is_next_to_commit(&self) -> bool {
        self.step.chunked.commit_queue.is_first(self.chunk.index())
    }

    /// A single writer commits in key order, so that the result does not depend on the degree. A program is not made to
    /// wait for that, and nor is any of many writers.
    pub fn wait_for_earlier_chunks(&self) -> Result<(), Fault> {
        if !self.step.run.engine.writers().is_single() || self.step.executor().preparation() == Preparation::Pipe {
            return Ok(());
        }
        while !self.step.chunked.commit_queue.wait_until_first(self.chunk.index(), Duration::from_millis(50)) {
            self.step.run.check_not_stopped()?;
        }
        Ok(())
    }

    /// The most rows that the next batch may have.
    pub fn next_size(&self) -> u64 {
        let step = self.step;
        let mut size = lock(&step.chunked.write_pacer).size();
        if step.executor().preparation() == Preparation::Pipe {
            size = size.min(lock(&step.chunked.read_pacer).size());
        }
        // Ten batches a second keep a rate smooth.
        let for_rate = step.run.rate(step.context.step).map(|rate| rate.div_ceil(10));
        [for_rate, step.pacing().batch_rows, self.size_limit].into_iter().flatten().fold(size, u64::min)
    }

    /// Cuts a batch of at most so many rows after the checkpoint, and prepares it.
    pub fn cut_and_prepare(&mut self, connection: &mut dyn Connection, rows: u64) -> Result<Batch<'a>, Fault> {
        let step = self.step;
        // A program's time goes into the rows that match, and any other batch's into all that it reads.
        let counts_matches = step.executor().preparation() == Preparation::Pipe
            && step.compiled().saved_keys.is_none()
            && !self.filter_has_failed;
        let filter = if counts_matches { step.compiled().filter.as_deref() } else { None };
        let mut range = match BatchRange::cut(step, connection, self.rest(), rows, filter) {
            Err(fault) if fault.kind == FaultKind::Data && filter.is_some() => {
                self.filter_has_failed = true;
                return Err(FaultKind::CutAgain.fault(fault.message));
            }
            range => range?,
        };
        let began = Instant::now();
        let mut stats = ReadStats::default();
        let selection = RowSelection { can_shrink: range.size.rows > 1, ..step.rows_in(range.keys.clone()) };
        let prepared = Batch::prepare(step, connection, range.clone(), selection, &mut stats);
        // The last batch of a chunk has fewer rows than it was cut for, and halving it must start from those.
        if counts_matches
            && !range.size.is_full
            && let Some(rows_read @ 2..) = stats.rows_read
        {
            range.size.rows = range.size.rows.min(rows_read);
        }
        // This comes before any error, since a failed batch is shrunk or skipped by its range.
        self.range = Some(range.clone());
        let mut batch = prepared?;
        batch.range = range;
        batch.observe_preparation(step, connection, began, &stats);
        Ok(batch)
    }

    /// Goes on from a checkpoint that is not where this worker left it: a commit that seemed to fail has gone through,
    /// or another process has had the chunk.
    pub fn restart_at(&mut self, checkpoint: Option<&Bound>) {
        self.checkpoint = checkpoint.cloned();
        self.range = None;
        self.filter_has_failed = false;
        self.size_limit = None;
    }

    /// After the commit of a batch, which has held its locks for `held`.
    pub fn note_commit(
        &mut self,
        connection: &dyn Connection,
        range: &BatchRange,
        rows: RowCounts,
        held: Duration,
        permit: RatePermit,
    ) -> AttemptOutcome {
        let step = self.step;
        let mut pacer = lock(&step.chunked.write_pacer);
        pacer.observe(range.size, held, step.hold(connection));
        pacer.observe_bytes(range.size, connection.bytes_written());
        drop(pacer);
        permit.spend(if step.executor().rate_counts_changed_rows() { rows.changed } else { range.size.rows });
        step.context.rows.fetch_add(rows.changed, Relaxed);
        self.size_limit = self.size_limit.map(|limit| limit.saturating_add(limit.div_ceil(2)));
        self.move_past(&range.keys, range.ends_chunk)
    }

    /// After the commit of a row's skip.
    pub fn note_skipped_row(&mut self, range: &KeyRange, ends_chunk: bool) -> AttemptOutcome {
        self.size_limit = None;
        self.move_past(range, ends_chunk)
    }

    fn move_past(&mut self, range: &KeyRange, ends_chunk: bool) -> AttemptOutcome {
        self.checkpoint.clone_from(&range.hi);
        self.range = None;
        self.history.clear_faults();
        if !ends_chunk {
            return AttemptOutcome::Continue;
        }
        self.step.run.emit(Event::ChunkDone {
            step: self.step.name(),
            chunk: self.chunk.number,
            wave: self.chunk.wave,
        });
        AttemptOutcome::End(TaskOutcome::Done)
    }

    /// Makes the next batch smaller, if that can get past a fault. False if it cannot, or the batch is one row already.
    pub fn shrink_after(&mut self, fault: &Fault) -> bool {
        let rows = self.range.as_ref().map_or(1, |batch| batch.size.rows);
        let skips_rows = matches!(self.step.pacing().on_error, OnError::SkipRows(_));
        match fault.kind {
            FaultKind::TooLong if rows > 1 => {
                lock(&self.step.chunked.read_pacer).note_overrun(rows);
                lock(&self.step.chunked.write_pacer).note_overrun(rows);
            }
            FaultKind::CutAgain => self.size_limit = Some(rows.div_ceil(2)),
            FaultKind::Data | FaultKind::Pipe if skips_rows && rows > 1 => self.size_limit = Some(rows.div_ceil(2)),
            _ => return false,
        }
        rows > 1
    }
}
