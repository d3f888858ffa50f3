//! One batch of a chunk, in its two halves: prepare it with no lock held, then commit it with its checkpoint.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::{ChunkAction, ChunkedStep};
use rowmill_compiler::job::pacing::OnError;

use super::labour::track;
use super::{Attempt, Cursor, Cut, Labourer, Load, Shift};
use crate::base::mutex::lock;
use crate::base::{Event, Fault, FaultKind};
use crate::chunking::seek;
use crate::engine::Ticket;
use crate::pace::throttle;
use crate::records::chunks::{self, Advance, ChunkRecord, ChunkState};
use crate::records::skips::{self, Skip};
use crate::records::steps::Standing;
use crate::records::{self, steps};
use crate::schedule::scheduler::Report;

impl Cursor {
    /// What is left of a chunk.
    pub(super) fn rest(&self, chunk: &ChunkRecord) -> KeyRange {
        KeyRange { lo: self.reached.clone().or(chunk.range.lo.clone()), hi: chunk.range.hi.clone() }
    }

    /// Moves past a range, once that is committed.
    fn chunked(&mut self, range: KeyRange, matches: usize) {
        self.found.drain(..matches.min(self.found.len()));
        (self.reached, self.cut, self.load) = (range.hi, None, None);
        self.advance = Advance { started_at: std::mem::take(&mut self.advance.started_at), ..Advance::default() };
    }
}

/// What a transaction found when it claimed its chunk.
enum Claim {
    Ours,
    /// The checkpoint is not where this worker thought: a commit that seemed to fail went through, or another host's did.
    Moved,
    Lost(Report),
}

impl<'a> Shift<'a> {
    pub(super) fn labourer<'b>(&'b mut self, chunked: &'b ChunkedStep) -> Labourer<'b> {
        let digested = self.site.plan.get().map_or(&[][..], |plan| &plan.digested);
        Labourer {
            connection: self.connection,
            chunked,
            step: self.site.id,
            digested,
            chosen: None,
            folder: self.crew.request.folder,
            interrupt: &self.crew.request.interrupt,
        }
    }

    pub(super) fn batch(&mut self, chunked: &'a ChunkedStep, index: usize, cursor: &mut Cursor) -> Attempt {
        let chunk = &self.plan()?.chunks[index];
        let is_shared = self.crew.engine.is_shared();
        if cursor.load.is_none() && cursor.skipping.is_none() {
            cursor.cut = None;
            self.read_ahead(chunked, index, cursor)?;
        }
        while !is_shared && chunked.pipe().is_none() && !self.site.line.is_first(index, Duration::from_millis(50)) {
            self.crew.go_on()?;
        }
        if let Some(skip) = cursor.skipping.clone() {
            return self.set_aside(chunked, chunk, &skip, cursor);
        }
        let size = cursor.cut.as_ref().map_or_else(|| self.size(chunked, cursor), |cut| cut.size);
        let taken = self.wait_for_throttles(size)?;
        if cursor.advance.started_at.is_empty() {
            cursor.advance.started_at = records::now();
        }
        let mut done = 0;
        let attempt = self.prepare_and_commit(chunked, chunk, size, cursor, &mut done);
        if taken > 0 {
            self.site.allowance.settle(taken, done);
        }
        attempt
    }

    fn prepare_and_commit(
        &mut self,
        chunked: &'a ChunkedStep,
        chunk: &ChunkRecord,
        size: u64,
        cursor: &mut Cursor,
        done: &mut u64,
    ) -> Attempt {
        let is_shared = self.crew.engine.is_shared();
        if !is_shared && cursor.load.is_none() {
            self.prepare(chunked, chunk, size, cursor)?;
            // What a program has worked out is worth committing even if the run is stopping.
            if lock(self.crew.control).paused {
                self.wait_while_paused()?;
            }
        }
        let mut locked_at = Instant::now();
        let committed = self.transact(|shift, standing| {
            match shift.claim(chunk, cursor)? {
                Claim::Lost(report) => return Ok(Err(Some(report))),
                Claim::Moved if !is_shared => return Ok(Err(None)),
                _ if is_shared => shift.prepare(chunked, chunk, size, cursor)?,
                _ => {}
            }
            locked_at = Instant::now();
            let (Some(cut), Some(load)) = (&cursor.cut, &cursor.load) else { return Ok(Err(None)) };
            // What was costly to prepare is not thrown away, nor the numbers that PostgreSQL has drawn from a sequence.
            let may_give_up =
                matches!(load, Load::Range | Load::Keys(_)) && !(is_shared && chunked.order_reason.is_some());
            let limit = lock(&shift.site.writes).limit(cut.size, shift.hold()).filter(|_| may_give_up);
            let (rows, left_alone) = shift.apply(chunked, standing, &cut.range, load, limit)?;
            let state = if cut.ends_chunk { ChunkState::Done } else { ChunkState::Running };
            chunks::advance(
                shift.connection,
                shift.site.id,
                chunk.number,
                cut.range.hi.as_ref(),
                state,
                &Advance { rows, left_alone, ..cursor.advance.clone() },
            )?;
            Ok(Ok((cut.clone(), rows)))
        })?;
        let (cut, rows) = match committed {
            Ok(committed) => committed,
            Err(report) => return Ok(report),
        };
        lock(&self.site.writes).observe(cut.size, cut.is_full, locked_at.elapsed(), self.hold());
        self.site.rows.fetch_add(rows, Relaxed);
        let matches = if let Some(Load::Keys(keys)) = &cursor.load { keys.len() } else { 0 };
        *done =
            if matches!(chunked.action, ChunkAction::Statements(_) | ChunkAction::Move(_)) { rows } else { cut.size };
        cursor.ceiling = cursor.ceiling.map(|ceiling| ceiling.saturating_add(ceiling.div_ceil(2)));
        cursor.chunked(cut.range, matches);
        Ok(cut.ends_chunk.then(|| self.chunk_done(chunk)))
    }

    fn chunk_done(&self, chunk: &ChunkRecord) -> Report {
        self.crew.tell(Event::ChunkDone { step: self.step.name.clone(), chunk: chunk.number, wave: chunk.wave });
        Report::Done
    }

    /// The most rows that the next batch may have.
    pub(super) fn size(&self, chunked: &ChunkedStep, cursor: &Cursor) -> u64 {
        let reads = chunked.pipe().map(|_| lock(&self.site.reads).size());
        let rate = throttle::rate(self.step, &lock(self.crew.control)).map(|rate| rate.div_ceil(10));
        [reads, rate, self.step.pacing.batch_rows, cursor.ceiling]
            .into_iter()
            .flatten()
            .fold(lock(&self.site.writes).size(), u64::min)
    }

    /// The first rows of a range.
    pub(super) fn cut(
        &mut self,
        chunked: &ChunkedStep,
        rest: KeyRange,
        size: u64,
        filter: Option<&str>,
    ) -> Result<Cut, Fault> {
        let track = track(chunked, self.site.id);
        if let Some(hi) = seek::nth(self.connection, &track, filter, &rest, size)? {
            return Ok(Cut {
                ends_chunk: rest.hi.as_ref() == Some(&hi),
                range: KeyRange { hi: Some(hi), ..rest },
                size,
                is_full: true,
            });
        }
        // An open end must not be passed on the word of a read that is older than the commit.
        let is_read_early = !matches!(chunked.action, ChunkAction::Statements(_) | ChunkAction::Move(_));
        let last = if rest.hi.is_none() && is_read_early { seek::last(self.connection, &track, &rest)? } else { None };
        Ok(Cut { ends_chunk: last.is_none(), range: KeyRange { hi: last.or(rest.hi), ..rest }, size, is_full: false })
    }

    fn claim(&mut self, chunk: &ChunkRecord, cursor: &mut Cursor) -> Result<Claim, Fault> {
        let degree = if self.plan()?.is_serial { 1 } else { self.crew.degree(self.step) };
        Ok(match chunks::claim(self.connection, self.site.id, chunk.number)? {
            None => Claim::Lost(Report::Taken),
            Some((state, _)) if state.has_ended() => Claim::Lost(Report::Done),
            Some(_) if !self.connection.take_slot(self.site.id, degree)? => Claim::Lost(Report::Crowded),
            Some((_, reached)) if reached == cursor.reached => Claim::Ours,
            Some((_, reached)) => {
                *cursor = Cursor { reached, advance: std::mem::take(&mut cursor.advance), ..Cursor::default() };
                Claim::Moved
            }
        })
    }

    /// The work on one range, between a check and a renewal of what guards the step.
    pub(super) fn apply(
        &mut self,
        chunked: &ChunkedStep,
        standing: &Standing,
        range: &KeyRange,
        load: &Load,
        limit: Option<Duration>,
    ) -> Result<(u64, u64), Fault> {
        self.verify_keys(chunked, standing)?;
        let last = standing.ticket;
        let ticket = Ticket { step: self.site.id, last, next: records::new_id() };
        self.connection.limit(limit)?;
        let (counts, has_moved) = self.labourer(chunked).apply(range, load, ticket)?;
        self.connection.limit(None)?;
        let near = range
            .hi
            .as_ref()
            .filter(|_| chunked.saved_keys.as_ref().is_none_or(|saved_keys| saved_keys.groups.is_none()));
        if let Some(witness) = self.connection.witness(&chunked.keyed, near, false)? {
            steps::set_guards(self.connection, self.site.id, witness, if has_moved { ticket.next } else { last })?;
        }
        Ok(counts)
    }

    /// Fails if the source's keys no longer name the same rows.
    pub(super) fn verify_keys(&mut self, chunked: &ChunkedStep, standing: &Standing) -> Result<(), Fault> {
        // On a server only DDL can bring that about, and the reload that follows any DDL checks for it.
        if self.crew.engine.is_shared() {
            return Ok(());
        }
        standing.witness.as_ref().map_or(Ok(()), |witness| self.connection.vouch(&chunked.keyed, witness))
    }

    fn set_aside(&mut self, chunked: &ChunkedStep, chunk: &ChunkRecord, skip: &Skip, cursor: &mut Cursor) -> Attempt {
        let ends_chunk = skip.is_chunk || skip.range.hi == chunk.range.hi;
        let claim = self.transact(|shift, standing| {
            let claim = shift.claim(chunk, cursor)?;
            if !matches!(claim, Claim::Ours) {
                return Ok(claim);
            }
            shift.verify_keys(chunked, standing)?;
            let count = skips::add(shift.connection, shift.site.id, skip)?;
            if let OnError::SkipRows(most) = shift.step.pacing.on_error
                && count > most
            {
                return Err(FaultKind::Fatal
                    .fault(format!("{}; that is one bad row more than the {most} that may be skipped", skip.error)));
            }
            let (reached, state, advance) = match skip.is_chunk {
                true => (
                    None,
                    ChunkState::Skipped,
                    Advance {
                        faults: cursor.advance.faults + 1,
                        error: Some(skip.error.clone()),
                        ..cursor.advance.clone()
                    },
                ),
                false => (
                    skip.range.hi.as_ref(),
                    if ends_chunk { ChunkState::Done } else { ChunkState::Running },
                    cursor.advance.clone(),
                ),
            };
            chunks::advance(shift.connection, shift.site.id, chunk.number, reached, state, &advance).map(|()| claim)
        })?;
        Ok(match claim {
            Claim::Lost(report) => Some(report),
            Claim::Moved => None,
            Claim::Ours => {
                self.crew.tell(Event::Skipped {
                    step: self.step.name.clone(),
                    key: skip.key.text().unwrap_or_else(|| skip.key.to_string()),
                    error: skip.error.clone(),
                });
                cursor.chunked(skip.range.clone(), 1);
                (cursor.skipping, cursor.ceiling) = (None, None);
                ends_chunk.then(|| if skip.is_chunk { Report::Done } else { self.chunk_done(chunk) })
            }
        })
    }
}
