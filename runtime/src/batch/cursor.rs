//! How far a worker has come with a chunk, and how big its next batch may be. It outlives attempts and connections.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::job::pacing::OnError;

use super::drain::Drain;
use super::match_search::MatchSearch;
use super::prepared::Batch;
use super::range::BatchRange;
use crate::base::mutex::lock;
use crate::base::{Event, Fault, FaultKind};
use crate::context::{AttemptOutcome, RunningStep, TaskOutcome};
use crate::db::Connection;
use crate::pace::RatePermit;
use crate::records::checkpoint::{ChunkHistory, ClaimedChunk};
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
    pub search: MatchSearch,
    pub drain: Drain,
    /// The step's filter has failed on some row, so batches are cut without it.
    filter_has_failed: bool,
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
            search: MatchSearch::new(step, chunk),
            drain: Drain::new(step, chunk.going.as_ref()),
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
        size.min(step.most_rows_in_a_batch()).min(self.size_limit.unwrap_or(u64::MAX))
    }

    /// Searches for the next batch's rows, if the chunk is searched. It needs no lock, and no open transaction.
    pub fn search_ahead(&mut self, connection: &mut dyn Connection) -> Result<(), Fault> {
        let rows = self.next_size();
        self.search.advance(self.step, connection, self.chunk, self.checkpoint.as_ref(), rows)
    }

    /// Cuts a batch of at most so many rows after the checkpoint, and prepares it.
    pub fn cut_and_prepare(&mut self, connection: &mut dyn Connection, rows: u64) -> Result<Batch<'a>, Fault> {
        let step = self.step;
        if self.search.is_used() {
            let (range, selection) = self.search.next_batch(step.compiled(), &self.rest(), rows);
            self.range = Some(range.clone());
            let Some(selection) = selection else { return Ok(Batch::empty(range)) };
            let began = Instant::now();
            let mut stats = ReadStats::default();
            let batch = Batch::prepare(step, connection, range, selection, &mut stats)?;
            if step.executor().preparation() != Preparation::Nothing {
                batch.observe_preparation(step, connection, began, &stats);
            }
            return Ok(batch);
        }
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

    /// Whether a claim has found the chunk where this worker left it. If not, the worker goes on from there: a commit that
    /// seemed to fail has gone through, or another process has had the chunk.
    pub fn is_level_with(&mut self, claim: &ClaimedChunk) -> bool {
        let drain = Drain::new(self.step, claim.going());
        if claim.checkpoint() == self.checkpoint.as_ref() && drain.going == self.drain.going {
            return true;
        }
        self.checkpoint = claim.checkpoint().cloned();
        self.drain = drain;
        self.range = None;
        self.filter_has_failed = false;
        self.size_limit = None;
        false
    }

    /// How long a batch may take before it is given up. A single row gets its time, unless its family could go in parts.
    pub fn time_limit(&self, connection: &dyn Connection, range: &BatchRange) -> Option<Duration> {
        let pacer = lock(&self.step.chunked.write_pacer);
        let hold = self.step.hold(connection);
        if self.drain.may_begin_for(self.step, range) {
            Some(pacer.longest_time(hold))
        } else {
            pacer.time_limit(range.size.rows, hold)
        }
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

    /// After the commit of a row's skip, or of the end of its family.
    pub fn note_single_row(&mut self, range: &KeyRange, ends_chunk: bool) -> AttemptOutcome {
        self.size_limit = None;
        self.move_past(range, ends_chunk)
    }

    fn move_past(&mut self, range: &KeyRange, ends_chunk: bool) -> AttemptOutcome {
        self.checkpoint.clone_from(&range.hi);
        self.range = None;
        self.drain = Drain::new(self.step, None);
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
            FaultKind::TooLong if rows == 1 => return self.drain.note_overrun(self.step, self.range.as_ref()),
            FaultKind::TooLong => {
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
