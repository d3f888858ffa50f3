//! Starts a step: plans its chunks and stores them, or loads those that an earlier run or another host has stored.

use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::{ChunkAction, ChunkedStep, Move};
use rowmill_compiler::program::plan::Chunk;

use super::{Attempt, Cursor, Plan, Seen, Shift, ahead};
use crate::admission::stored_types;
use crate::base::mutex::lock;
use crate::base::{Event, Fault, FaultKind};
use crate::chunking::planner::{self, Planner};
use crate::chunking::seek;
use crate::db::Access;
use crate::engine::MovingStep;
use crate::records;
use crate::records::chunks::{self, ChunkRecord};
use crate::records::steps::{self, StepRecord, StepState};
use crate::schedule::scheduler::{Layout, Report, Slot};

/// The chunks that one transaction stores, so that a big plan holds the write lock no longer than a batch.
const STORED_AT_ONCE: usize = 10_000;

impl Shift<'_> {
    pub(super) fn start(&mut self, cursor: &mut Cursor) -> Attempt {
        let (id, since, started_at) = (self.site.id, Instant::now(), records::now());
        let chunked = self.step.chunked();
        if self.verify_progress()?.state == StepState::Pending {
            self.wait_for_throttles(0)?;
            // Planning reads the source by its key, which the rules chose.
            self.verify_schema()?;
            if let Some((chunked, saved_keys)) = chunked
                .and_then(|chunked| Some((chunked, chunked.saved_keys.as_ref()?)))
                .filter(|_| !cursor.staging.is_over)
            {
                return Ok((!self.stage(chunked, saved_keys, &mut cursor.staging)?).then_some(Report::Taken));
            }
            let chunks = chunked.map_or(Ok(vec![Chunk::whole()]), |chunked| self.cut_up(chunked))?;
            if !self.store(&chunks, &started_at)? {
                return Ok(Some(Report::Taken));
            }
        }
        let (record, chunks) = self.connection.within(Access::Read, |connection| {
            Ok::<_, Fault>((steps::load(connection, id)?, chunks::of_step(connection, id)?))
        })?;
        if record.state == StepState::Pending {
            return Err(FaultKind::Outdated.fault("the step's plan has been lost"));
        }
        let mut layout = Layout {
            chunks: chunks.iter().map(slot).collect(),
            gated: record.gated,
            is_serial: true,
            is_ordered: false,
        };
        let mut scouts = false;
        if let Some(chunked) = chunked {
            if let ChunkAction::Move(action) = &chunked.action
                && record.state != StepState::Done
            {
                self.open_move(action, &record)?;
            }
            scouts = self.pays_to_scout(chunked, &chunks)?;
            layout.is_ordered = chunked.order_reason.is_some();
            let has_reading = scouts || matches!(chunked.action, ChunkAction::Aggregate(_) | ChunkAction::Pipe(_));
            layout.is_serial = if self.crew.engine.is_shared() { layout.is_ordered } else { !has_reading };
        }
        self.site.rows.store(chunks.iter().map(|chunk| chunk.rows).sum(), Relaxed);
        let workers = if layout.is_serial {
            1
        } else {
            self.crew.degree(self.step).min(self.crew.request.options.max_workers.unwrap_or(usize::MAX))
        };
        let since = match lock(self.crew.announced).entry(id) {
            Entry::Occupied(first) => *first.get(),
            Entry::Vacant(entry) => {
                let chunks = chunked.map(|_| chunks.len());
                self.crew.tell(Event::StepStarted { step: self.step.name.clone(), chunks, workers });
                *entry.insert(since)
            }
        };
        *lock(&self.site.seen) = Seen::of_plan(&record, &chunks);
        self.site.plan.get_or_init(|| Plan {
            chunks,
            scouts,
            is_serial: layout.is_serial,
            digested: record.digested,
            since,
        });
        Ok(Some(Report::Started(layout)))
    }

    fn open_move(&mut self, action: &Move, record: &StepRecord) -> Result<(), Fault> {
        let may_share = self.step.allows.iter().any(|allow| allow.rule.value == Rule::SharedArchive);
        let moving = MovingStep::new(self.connection, &self.crew.run.job, record, may_share)?;
        self.connection.open_move(action, &moving)?;
        // A destination that has just been made is news to the rules too.
        self.verify_schema()
    }

    fn cut_up(&mut self, chunked: &ChunkedStep) -> Result<Vec<Chunk>, Fault> {
        let degree = self.crew.degree(self.step);
        let has_groups = chunked.saved_keys.as_ref().is_some_and(|saved_keys| saved_keys.groups.is_some());
        let (keyed, filter) = if has_groups {
            (super::labour::track(chunked, self.site.id).into_owned(), None)
        } else {
            (chunked.keyed.clone(), planner::matches(chunked))
        };
        Planner { connection: self.connection, keyed: &keyed }.chunks(
            chunked,
            filter.as_deref(),
            &self.step.pacing,
            degree,
        )
    }

    /// False if another host is storing a plan of its own.
    fn store(&mut self, chunks: &[Chunk], started_at: &str) -> Result<bool, Fault> {
        let (id, chunked) = (self.site.id, self.step.chunked());
        let at_once = if self.crew.engine.is_shared() { usize::MAX } else { STORED_AT_ONCE };
        let parts = chunks.len().div_ceil(at_once).max(1);
        for part in 0..parts {
            let is_ours = self.transact(|shift, standing| {
                let Some(record) = steps::claim(shift.connection, id)? else { return Ok(false) };
                if record.state != StepState::Pending {
                    return Ok(true);
                }
                if part == 0 {
                    chunks::clear(shift.connection, id)?;
                }
                chunks::store(shift.connection, id, chunks.chunks(at_once).nth(part).unwrap_or_default())?;
                if part + 1 < parts {
                    return Ok(true);
                }
                let lacks_saved_rows = chunked.is_some_and(|chunked| chunked.saved_keys.is_some()) && !record.is_saved;
                if lacks_saved_rows || chunks::count(shift.connection, id)? != chunks.len() as u64 {
                    return Err(FaultKind::Outdated.fault("a part of the step's plan has been lost"));
                }
                if let Some(chunked) = chunked {
                    if let ChunkAction::Aggregate(aggregate) = &chunked.action {
                        shift.connection.create_step_table(&steps::partials_table(id), &aggregate.definitions)?;
                    }
                    shift.verify_keys(chunked, standing)?;
                    shift.bear_witness(chunked, record.ticket)?;
                }
                steps::start(shift.connection, id, started_at).map(|()| true)
            })?;
            if !is_ours {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Records what a resume needs in order to see that the keys still mean the same.
    pub(super) fn bear_witness(&mut self, chunked: &ChunkedStep, ticket: i64) -> Result<(), Fault> {
        steps::set_walk(self.connection, self.site.id, &chunked.order().to_string(), &stored_types(chunked))?;
        let witness = self.connection.witness(&chunked.keyed, None, true)?;
        witness.map_or(Ok(()), |witness| steps::set_guards(self.connection, self.site.id, witness, ticket))
    }

    /// Whether to find the matching rows ahead of the writer, by a sample from across the source. The writer reads them
    /// again, so they must be few; or less few, where reading is costly and there are workers to share it.
    fn pays_to_scout(&mut self, chunked: &ChunkedStep, chunks: &[ChunkRecord]) -> Result<bool, Fault> {
        const PLACES: usize = 16;
        const ROWS: u64 = 200;
        const COSTLY_ROW: Duration = Duration::from_micros(1);
        let Some(match_query) = &chunked.match_query else { return Ok(false) };
        let open: Vec<_> = chunks.iter().filter(|chunk| !chunk.state.has_ended()).collect();
        let (mut rows, mut matches, mut took) = (0, 0, Duration::ZERO);
        for chunk in open.iter().step_by(open.len().div_ceil(PLACES).max(1)) {
            let rest = KeyRange { lo: chunk.reached.clone().or(chunk.range.lo.clone()), hi: chunk.range.hi.clone() };
            let range = seek::head(self.connection, &chunked.keyed, &rest, ROWS)?;
            rows += seek::count(self.connection, &chunked.keyed, None, &range)?;
            let since = Instant::now();
            matches += match ahead::match_query(self.connection, chunked, match_query, &range) {
                Err(fault) if fault.kind == FaultKind::Data => return Ok(false),
                found => found?.len() as u64,
            };
            took += since.elapsed();
        }
        let is_costly = took > COSTLY_ROW * rows as u32 && self.crew.degree(self.step) > 1;
        Ok(matches * if is_costly { 2 } else { 4 } <= rows)
    }
}

fn slot(chunk: &ChunkRecord) -> Slot {
    let started =
        chunk.started_at.as_ref().and_then(|time| time.parse::<jiff::Timestamp>().ok()?.as_duration().try_into().ok());
    Slot { wave: chunk.wave, is_open: !chunk.state.has_ended(), started }
}
