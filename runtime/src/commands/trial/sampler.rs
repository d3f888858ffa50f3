//! Runs batches from the start of several places across a step's source, for as long as its time lasts.

use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::job::pacing::{OnError, Pacing};

use super::estimate::{self, Place, RunConditions, TimedBatch};
use super::examples::RowsBefore;
use super::sandbox::{HOLD_UNDER_DDL, Sandbox};
use super::saved_sample::SavedSample;
use super::time_budget::TimeBudget;
use super::{Example, Sample, Trial};
use crate::base::{Fault, FaultKind};
use crate::chunking::approach::{Approach, Extent};
use crate::chunking::matches::{self, Match};
use crate::chunking::planner::Planner;
use crate::chunking::{self, Shares, Splitter, seek};
use crate::db::DEFAULT_HOLD;
use crate::engine::TableChanges;
use crate::pace::{BatchSize, Pacer};
use crate::steps::{BatchExecutor, Preparation, PreparedBatch, ReadStats, RowSelection, RowSource, StepEnvironment};

const PLACES: usize = 16;
/// Each of these repeats the search by an index.
const PLACES_AMONG_MATCHES: u64 = 4;
const LEAST_ROWS_IN_A_PLACE: u64 = 50;
const EXAMPLES: usize = 5;
/// A run gives a single row all the time that it takes. A trial is not worth keeping the application waiting for longer.
const LONGEST_ROW: Duration = Duration::from_secs(1);
/// A program's time is not the lock's, and each of its samples may be slow.
const PROGRAM_TIME: Duration = Duration::from_millis(300);

pub struct Sampler<'a> {
    environment: &'a StepEnvironment<'a>,
    approach: &'a Approach,
    chunked: &'a ChunkedStep,
    executor: &'a dyn BatchExecutor,
    sandbox: Sandbox<'a>,
    budget: &'a TimeBudget,
    hold: Duration,
    /// The time that a sample aims at.
    sample_hold: Duration,
    pacer: Pacer,
    places: Vec<Place>,
    /// It has the examples, the skips and the slow rows as they are found.
    sample: Sample,
    /// The keys of the batch that was tried last.
    last_range: Option<KeyRange>,
    /// The row keys of that batch, if an index has found its rows.
    last_keys: Option<Vec<Bound>>,
    /// Present if the step saves a result. The rows that have been tried are taken off its front.
    saved: Option<SavedSample>,
}

impl<'a> Sampler<'a> {
    pub fn new(
        environment: &'a StepEnvironment<'a>,
        approach: &'a Approach,
        executor: &'a dyn BatchExecutor,
        sandbox: Sandbox<'a>,
        budget: &'a TimeBudget,
    ) -> Self {
        let first_size = if executor.preparation() == Preparation::Pipe { executor.first_read_size() } else { 1 };
        let hold = environment.step.pacing.hold.unwrap_or(DEFAULT_HOLD);
        Self {
            hold,
            sample_hold: if sandbox.keeps_readers_out() { hold.min(HOLD_UNDER_DDL) } else { hold },
            environment,
            approach,
            chunked: &approach.chunked,
            executor,
            sandbox,
            budget,
            pacer: Pacer::new(first_size),
            places: Vec::new(),
            sample: Sample { takes_families_apart: approach.chunked.family.is_some(), ..Sample::default() },
            last_range: None,
            last_keys: None,
            saved: None,
        }
    }

    pub fn run(mut self) -> Trial {
        let ranges = match self.cut_source() {
            Ok(ranges) if ranges.is_empty() && self.chunked.saved_result().is_some() => {
                return Trial::Untried("no row matches yet".to_owned());
            }
            Ok(ranges) if ranges.is_empty() && self.is_narrowed() => {
                return Trial::Untried("no row matches yet".to_owned());
            }
            Ok(ranges) if ranges.is_empty() => return Trial::Untried("its source has no rows yet".to_owned()),
            Ok(ranges) => ranges,
            Err(fault) => return Trial::Failed(None, fault),
        };
        let result = self.sample_places(&ranges);
        self.places.retain(|place| !place.batches.is_empty());
        match result {
            Err(fault) if fault.kind != FaultKind::Stopped || self.places.is_empty() => {
                Trial::Failed(self.last_range, fault)
            }
            _ if self.places.iter().all(|place| place.batches.iter().all(|batch| batch.changed.is_none())) => {
                Trial::Untried("each row that was tried took longer than a second, or was locked".to_owned())
            }
            _ => {
                let conditions = RunConditions {
                    pacing: &self.environment.step.pacing,
                    hold: self.hold,
                    workers: self.workers(),
                    runs_program: self.runs_program(),
                };
                estimate::fill_in(&mut self.sample, &self.places, ranges.len(), &conditions);
                self.sample.estimated_time += self.saved.map(|saved| saved.took).unwrap_or_default();
                Trial::Sampled(self.sample)
            }
        }
    }

    fn runs_program(&self) -> bool {
        self.executor.preparation() == Preparation::Pipe
    }

    /// How many batches a run can be expected to work on at once. How far a server shares them out is not known.
    fn workers(&self) -> f64 {
        let degree = self.environment.request.degree(self.environment.step) as f64;
        match self.executor.preparation() {
            Preparation::Pipe => degree,
            Preparation::Nothing
                if self.environment.engine.writers().is_single() || self.chunked.order_reason.is_some() =>
            {
                1.0
            }
            Preparation::Nothing | Preparation::Reads => degree.sqrt(),
        }
    }

    fn is_narrowed(&self) -> bool {
        self.approach.is_narrowed || self.approach.index_search.is_some()
    }

    /// Cuts the rows that a run would read into ranges of about the same size.
    fn cut_source(&mut self) -> Result<Vec<KeyRange>, Fault> {
        if let Some(saved) = SavedSample::read(&mut *self.sandbox.connection, self.chunked)? {
            let has_rows = self.saved.insert(saved).count > 0;
            return Ok(if has_rows { vec![KeyRange::default()] } else { Vec::new() });
        }
        let Self { approach, .. } = *self;
        let engine = self.environment.engine;
        let connection = &mut *self.sandbox.connection;
        if approach.partitions.is_some()
            || approach.shards.is_some()
            || (approach.index_search.is_none() && !matches!(approach.extent, Extent::Whole))
        {
            let chunks = Planner { engine, approach, pacing: &Pacing::default(), degree: 2 }.chunks(connection)?;
            return Ok(chunks.into_iter().map(|chunk| chunk.range).collect());
        }
        let Some(mut splitter) = Splitter::of_table(engine, connection, &self.chunked.keyed)? else {
            return Ok(Vec::new());
        };
        let cuts = match (&approach.index_search, &self.chunked.search) {
            (Some(found), _) if found.matches == 0 => return Ok(Vec::new()),
            (Some(found), Some(search)) => splitter
                .cut_after_matches(search, found.matches.div_ceil(PLACES_AMONG_MATCHES).max(LEAST_ROWS_IN_A_PLACE))?,
            _ => splitter.auto(None, PLACES as u64, Shares::Even { least_rows: LEAST_ROWS_IN_A_PLACE })?,
        };
        Ok(chunking::ranges(cuts, &splitter.range))
    }

    /// The matches of a range, if a run would find its rows by an index.
    fn listed_rows(&mut self, range: &KeyRange) -> Result<Option<Vec<Match>>, Fault> {
        let (Some(found), Some(search)) = (&self.approach.index_search, &self.chunked.search) else { return Ok(None) };
        let most = found.matches as usize * 2;
        let mut listed = matches::by_index(&mut *self.sandbox.connection, &self.chunked.keyed, search, range, most)?;
        listed.dedup();
        Ok(Some(listed))
    }

    fn sample_places(&mut self, ranges: &[KeyRange]) -> Result<(), Fault> {
        let mut chosen: Vec<_> = ranges.iter().step_by(ranges.len().div_ceil(PLACES * 2)).enumerate().collect();
        // Halves first, then quarters, so that the sample is spread out wherever the time runs out.
        chosen.sort_by_key(|(index, _)| index.reverse_bits());
        let may_skip = self.environment.step.pacing.on_error != OnError::Stop;
        let mut first_skip = None;
        for (done, (_, range)) in chosen.iter().enumerate() {
            if done > 0 && self.budget.time_left().is_zero() {
                break;
            }
            match self.sample_place(range, self.budget.time_left() / (chosen.len() - done) as u32) {
                Err(fault) if may_skip && matches!(fault.kind, FaultKind::Data | FaultKind::Pipe) => {
                    self.sample.skips.push(fault.message.clone());
                    first_skip.get_or_insert(fault);
                }
                result => result?,
            }
        }
        match first_skip {
            Some(fault) if self.places.iter().all(|place| place.batches.is_empty()) => Err(fault),
            _ => Ok(()),
        }
    }

    /// Runs one batch after another until the place or its `time` is used up, and they have the size of a run's.
    fn sample_place(&mut self, range: &KeyRange, time: Duration) -> Result<(), Fault> {
        let ends_at = Instant::now() + time;
        if self.saved.is_some() {
            return self.sample_saved_rows(ends_at);
        }
        let keyed = &self.chunked.keyed;
        let listed = self.listed_rows(range)?;
        let mut rows_left = match &listed {
            Some(listed) => listed.len() as u64,
            None => seek::count(&mut *self.sandbox.connection, keyed, None, range)?,
        };
        self.places.push(Place { rows: rows_left, batches: Vec::new() });
        let mut rest = range.clone();
        while rows_left > 0 {
            let rows = self.pacer.size().min(rows_left);
            let matches = listed.as_ref().map(|listed| &listed[listed.len() - rows_left as usize..][..rows as usize]);
            let head = match matches.and_then(<[Match]>::last) {
                Some(last) => rest.up_to(Some(last.position.clone())),
                None => seek::head(&mut *self.sandbox.connection, keyed, &rest, rows)?,
            };
            self.last_keys = matches.map(|matches| matches.iter().map(|found| found.row_key.clone()).collect());
            if let Some(batch) = self.try_batch(&head, rows)? {
                self.places.last_mut().expect("the place has been added").batches.push(batch);
                rows_left -= rows;
                rest.lo = head.hi;
                let has_settled = rows > 1 && self.pacer.size() < rows * 4;
                if has_settled && Instant::now() > ends_at {
                    break;
                }
            }
            // Two sizes are needed to tell a batch's own cost from that of its rows.
            let batches: usize = self.places.iter().map(|place| place.batches.len()).sum();
            if self.budget.time_left().is_zero() && batches >= 2 {
                break;
            }
        }
        Ok(())
    }

    /// Runs batches of the first rows of a saved result, until those or the time are used up.
    fn sample_saved_rows(&mut self, ends_at: Instant) -> Result<(), Fault> {
        self.places.push(Place { rows: self.saved.as_ref().map_or(0, |saved| saved.count), batches: Vec::new() });
        while let Some(saved) = self.saved.as_ref().filter(|saved| !saved.rows.is_empty()) {
            let rows = saved.rows.len().min(self.pacer.size() as usize);
            self.last_keys = Some(saved.row_keys(self.chunked, rows));
            let batch = self.try_batch(&KeyRange::default(), rows as u64)?;
            if let (Some(batch), Some(saved)) = (batch, &mut self.saved) {
                saved.rows.drain(..rows);
                self.places[0].batches.push(batch);
            }
            if Instant::now() > ends_at && self.places[0].batches.len() >= 2 {
                break;
            }
        }
        Ok(())
    }

    /// Absent if it must be tried with fewer rows.
    fn try_batch(&mut self, range: &KeyRange, rows: u64) -> Result<Option<TimedBatch>, Fault> {
        let selection = self.select_rows(range, rows)?;
        let mut stats = ReadStats::default();
        let began = Instant::now();
        let prepared = self.executor.prepare(&mut *self.sandbox.connection, selection, &mut stats);
        let mut batch = TimedBatch {
            rows,
            changed: None,
            preparing: began.elapsed(),
            applying: Duration::ZERO,
            is_one_time_start: stats.has_started_program && self.chunked.pipe().is_some_and(|pipe| pipe.is_reused),
            changes: None,
        };
        match prepared.and_then(|prepared| self.apply(&*prepared, range, &mut batch)) {
            Ok(()) => {}
            Err(fault) if !matches!(fault.kind, FaultKind::TooLong | FaultKind::CutAgain) => return Err(fault),
            Err(_) if rows > 1 => {
                self.pacer.note_overrun(rows);
                return Ok(None);
            }
            // The application has got in the way, and the row is tried again.
            Err(fault) if fault.kind == FaultKind::TooLong && began.elapsed() < LONGEST_ROW / 2 => return Ok(None),
            Err(fault) if fault.kind == FaultKind::CutAgain => return Err(FaultKind::Data.fault(fault.message)),
            Err(_) => batch.applying = LONGEST_ROW,
        }
        if batch.changed.is_none() {
            self.sample.untried_rows.extend(range.hi.clone());
        } else if !batch.is_one_time_start {
            let target = if self.runs_program() { PROGRAM_TIME } else { self.sample_hold };
            self.pacer.observe(BatchSize::full(rows), batch.preparing + batch.applying, target);
        }
        if rows == 1 && batch.changed.is_some() && batch.applying > self.hold * 2 {
            self.sample.slowest_row = self.sample.slowest_row.max(Some(batch.applying));
        }
        Ok(Some(batch))
    }

    /// Applies a batch to time it, and again to see what it changes, which slows it down.
    fn apply(&mut self, prepared: &dyn PreparedBatch, range: &KeyRange, batch: &mut TimedBatch) -> Result<(), Fault> {
        let limit = self.pacer.time_limit(batch.rows, self.sample_hold).unwrap_or(LONGEST_ROW);
        let executor = self.executor;
        let timed = self.sandbox.rolled_back(Some(limit), |connection| {
            executor.open_for_trial(connection)?;
            let began = Instant::now();
            let changed = prepared.apply_for_trial(connection)?;
            batch.applying = began.elapsed();
            Ok(changed)
        });
        let changed = timed.map_err(|fault| {
            self.sandbox.explain(self.environment.engine, self.environment.step, fault, &mut |connection| {
                executor.open_for_trial(connection)?;
                prepared.apply_for_trial(connection).map(drop)
            })
        })?;
        batch.changed = Some(changed);
        if changed > 0 {
            match self.inspect(prepared, range, (limit * 2).min(LONGEST_ROW.max(limit))) {
                Err(fault) if matches!(fault.kind, FaultKind::TooLong | FaultKind::CutAgain) => {}
                changes => batch.changes = Some(changes?),
            }
        }
        Ok(())
    }

    /// Counts what a batch changes in each table, and keeps some of its rows as examples.
    fn inspect(
        &mut self,
        prepared: &dyn PreparedBatch,
        range: &KeyRange,
        limit: Duration,
    ) -> Result<Vec<TableChanges>, Fault> {
        let tables: Vec<_> = self.environment.step.footprint.writes.keys().cloned().collect();
        // Each place gives one, and makes up for the earlier places that had none.
        let mut wanted = self.places.len().min(EXAMPLES).saturating_sub(self.sample.examples.len());
        // A row with no key that has been updated would look deleted.
        if self.chunked.keyed.row_key.is_by_storage() && !self.chunked.ends_with_sweep {
            wanted = 0;
        }
        let mut examples: Vec<Example> = Vec::new();
        let changes = self.sandbox.rolled_back(Some(limit), |connection| {
            self.executor.open_for_trial(connection)?;
            let counter = self.environment.engine.count_changes(connection, &tables)?;
            let rows_before = if wanted > 0 {
                Some(RowsBefore::read(connection, self.chunked, range, self.last_keys.as_deref())?)
            } else {
                None
            };
            prepared.apply_for_trial(connection)?;
            let changes = counter.read(connection)?;
            if let Some(rows_before) = rows_before {
                examples = rows_before.changed(connection, wanted)?;
            }
            Ok(changes)
        })?;
        self.sample.examples.extend(examples);
        Ok(changes)
    }

    /// A trial saves no keys. It takes the rows that would be saved now in their place.
    fn select_rows(&mut self, range: &KeyRange, rows: u64) -> Result<RowSelection<'a>, Fault> {
        self.last_range = Some(range.clone());
        let chunked = self.chunked;
        let mut source = RowSource::Range;
        if let Some(saved) = &self.saved {
            source = RowSource::Sample(saved.rows[..rows as usize].to_vec());
        } else if let Some(keys) = &self.last_keys {
            source = RowSource::Keys(keys.clone());
        } else if chunked.saved_keys.is_some() {
            let connection = &mut *self.sandbox.connection;
            let query = chunked.keyed.in_order(&chunked.keyed.row_key.bound(""), chunked.both_filters().as_deref());
            let mut keys = Vec::new();
            for sql in seek::statements(connection, &chunked.keyed, &query, range)? {
                keys.extend(connection.rows(&sql, range)?.into_iter().map(Bound));
            }
            source = RowSource::Keys(keys);
        }
        Ok(RowSelection { chunked, range: range.clone(), source, can_shrink: rows > 1 })
    }
}
