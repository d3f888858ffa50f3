//! Samples a chunked step at places across its source, and scales the counts and times up to the whole.

use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::job::pacing::OnError;

use super::examples::RowsBefore;
use super::sandbox::Sandbox;
use super::{Sample, Trial};
use crate::base::{Fault, FaultKind};
use crate::chunking::planner::{self, Planner, Shares};
use crate::chunking::seek;
use crate::db::DEFAULT_HOLD;
use crate::engine::live::Control;
use crate::pace::{BatchSize, Pacer, throttle};
use crate::steps::{BatchExecutor, Preparation, PreparedBatch, ReadStats, RowSelection, RowSource, StepEnvironment};

const PLACES: usize = 16;
const EXAMPLES: usize = 5;
/// A batch that is inspected has at least this many rows, if the timed one had.
const LEAST_INSPECTED_ROWS: u64 = 500;
/// A batch that is rolled back writes nothing out. With its commit it was measured to take about this much longer.
const COMMIT_FACTOR: f64 = 1.8;
/// A program's time is not the lock's, and each of its samples may be slow.
const PROGRAM_TIME: Duration = Duration::from_millis(300);

pub struct Estimator<'a> {
    environment: &'a StepEnvironment<'a>,
    chunked: &'a ChunkedStep,
    executor: &'a dyn BatchExecutor,
    sandbox: Sandbox<'a>,
    hold: Duration,
    pacer: Pacer,
    sample: Sample,
    /// The keys of the batch that was tried last.
    last_range: Option<KeyRange>,
}

struct TimedBatch {
    range: KeyRange,
    rows: u64,
    changed: u64,
    took: Duration,
}

impl<'a> Estimator<'a> {
    pub fn new(
        environment: &'a StepEnvironment<'a>,
        chunked: &'a ChunkedStep,
        executor: &'a dyn BatchExecutor,
        sandbox: Sandbox<'a>,
    ) -> Self {
        let hold = environment.step.pacing.hold.unwrap_or(DEFAULT_HOLD);
        Self {
            environment,
            chunked,
            executor,
            sandbox,
            hold,
            pacer: Pacer::new(1),
            sample: Sample::default(),
            last_range: None,
        }
    }

    pub fn run(mut self) -> Trial {
        let sampled = self.cut_source().and_then(|ranges| match ranges {
            Some(ranges) => self.sample_places(&ranges).map(Some),
            None => Ok(None),
        });
        match sampled {
            Ok(Some(seconds)) => {
                self.sample.estimated_time = self.time_of_run(seconds);
                Trial::Sampled(self.sample)
            }
            Ok(None) => Trial::Untried("its source has no rows yet".to_owned()),
            Err(fault) => Trial::Failed(self.last_range, fault),
        }
    }

    fn runs_program(&self) -> bool {
        self.executor.preparation() == Preparation::Pipe
    }

    /// Absent if the source is empty.
    fn cut_source(&mut self) -> Result<Option<Vec<KeyRange>>, Fault> {
        let connection = &mut *self.sandbox.connection;
        let keyed = &self.chunked.keyed;
        let Some(top) = seek::last(connection, keyed, &KeyRange::default())? else { return Ok(None) };
        let mut planner = Planner { engine: self.environment.engine, connection, keyed };
        let cuts = planner.auto(&top, None, PLACES as u64, Shares::Even { least_rows: 50 })?;
        planner::ranges(cuts, Some(top)).map(Some)
    }

    /// Samples some of the source's ranges, and gives the seconds that all their batches would take.
    fn sample_places(&mut self, ranges: &[KeyRange]) -> Result<f64, Fault> {
        let places: Vec<_> = ranges.iter().step_by(ranges.len().div_ceil(PLACES * 2)).collect();
        let ranges_per_place = ranges.len() as f64 / places.len() as f64;
        self.sample.places = places.len();
        let may_skip = self.environment.step.pacing.on_error != OnError::Stop;
        let mut seconds = 0.0;
        for place in &places {
            let have_all_others_failed = self.sample.skips.len() + 1 == places.len();
            match self.sample_place(place, ranges_per_place) {
                Ok(more) => seconds += more,
                Err(fault)
                    if matches!(fault.kind, FaultKind::Data | FaultKind::Pipe)
                        && may_skip
                        && !have_all_others_failed =>
                {
                    self.sample.skips.push(fault.message);
                }
                Err(fault) => return Err(fault),
            }
        }
        // The places that were sampled stand for those with bad rows too.
        let factor = places.len() as f64 / (places.len() - self.sample.skips.len()) as f64;
        self.sample.scale(factor);
        Ok(seconds * factor)
    }

    /// From the seconds that the batches take without their commits, one after another.
    fn time_of_run(&self, seconds: f64) -> Duration {
        let step = self.environment.step;
        let workers = if self.runs_program() { self.environment.request.degree(step.pacing.degree) } else { 1 };
        let at_rate =
            throttle::rate(step, &Control::default()).map_or(0.0, |rate| self.sample.estimated_rows / rate as f64);
        Duration::from_secs_f64((seconds * COMMIT_FACTOR / workers as f64).max(at_rate))
    }

    /// Adds one place to the sample, and gives the seconds that the `ranges` which it stands for would take.
    fn sample_place(&mut self, place: &KeyRange, ranges: f64) -> Result<f64, Fault> {
        let keyed = &self.chunked.keyed;
        let rows_in_place = seek::count(&mut *self.sandbox.connection, keyed, None, place)?;
        let batch = self.time_full_batch(place, rows_in_place)?;
        let represented_rows = ranges * rows_in_place as f64;
        let scale = represented_rows / batch.rows as f64;
        self.sample.rows_read += batch.rows;
        self.sample.rows_changed += batch.changed;
        self.sample.source_rows += represented_rows;
        self.sample.estimated_rows += batch.changed as f64 * scale;
        // Inspecting slows the batch down, so it is done apart and on fewer rows.
        let rows = batch.rows.div_ceil(4).max(batch.rows.min(LEAST_INSPECTED_ROWS));
        let range = seek::head(&mut *self.sandbox.connection, keyed, &batch.range, rows)?;
        match self.inspect_batch(range, rows, represented_rows / rows as f64) {
            Err(fault) if fault.kind != FaultKind::TooLong => Err(fault),
            _ => Ok(batch.took.as_secs_f64() * scale),
        }
    }

    /// Tries ever bigger batches at the start of a place, up to the size that a run would settle on.
    fn time_full_batch(&mut self, place: &KeyRange, rows_in_place: u64) -> Result<TimedBatch, Fault> {
        let target = if self.runs_program() { PROGRAM_TIME } else { self.hold };
        // After an overrun the batch must not grow again, or it would meet the same slow row for ever.
        let mut has_overrun = false;
        loop {
            let rows = self.pacer.size().min(rows_in_place).max(1);
            let range = seek::head(&mut *self.sandbox.connection, &self.chunked.keyed, place, rows)?;
            let batch = match self.time_batch(range, rows) {
                Err(fault) if fault.kind == FaultKind::TooLong && rows > 1 => {
                    self.pacer.note_overrun(rows);
                    has_overrun = true;
                    continue;
                }
                batch => batch?,
            };
            self.pacer.observe(BatchSize::full(rows), batch.took, target);
            if has_overrun || self.pacer.size() < rows * 4 || rows >= rows_in_place {
                return Ok(batch);
            }
        }
    }

    fn time_batch(&mut self, range: KeyRange, rows: u64) -> Result<TimedBatch, Fault> {
        let selection = self.select_rows(&range)?;
        let began = Instant::now();
        let prepared = self.prepare(selection)?;
        let preparation_time = began.elapsed();
        self.sandbox.rolled_back(self.time_limit(rows), |connection| {
            self.executor.open_for_trial(connection)?;
            let began = Instant::now();
            let changed = prepared.apply_for_trial(connection)?;
            Ok(TimedBatch { range, rows, changed, took: preparation_time + began.elapsed() })
        })
    }

    /// Adds what a batch changes in each table to the sample, times `scale`, and some of its rows as examples.
    fn inspect_batch(&mut self, range: KeyRange, rows: u64, scale: f64) -> Result<(), Fault> {
        let selection = self.select_rows(&range)?;
        let prepared = self.prepare(selection)?;
        let tables: Vec<_> = self.environment.step.footprint.writes.keys().cloned().collect();
        self.sandbox.rolled_back(self.time_limit(rows), |connection| {
            self.executor.open_for_trial(connection)?;
            let counter = self.environment.engine.count_changes(connection, &tables)?;
            let rows_before = RowsBefore::read(connection, self.chunked, &range)?;
            prepared.apply_for_trial(connection)?;
            for counted in counter.read(connection)? {
                let estimate = self.sample.changes_by_table.entry(counted.table).or_default();
                estimate.inserted += counted.inserted as f64 * scale;
                estimate.updated += counted.updated as f64 * scale;
                estimate.deleted += counted.deleted as f64 * scale;
            }
            let wanted = EXAMPLES.div_ceil(self.sample.places).min(EXAMPLES - self.sample.examples.len());
            self.sample.examples.extend(rows_before.changed(connection, wanted)?);
            Ok(())
        })
    }

    fn time_limit(&self, rows: u64) -> Option<Duration> {
        if self.runs_program() { None } else { self.pacer.time_limit(rows, self.hold) }
    }

    /// A trial saves no keys. It takes the rows that would be saved now in their place.
    fn select_rows(&mut self, range: &KeyRange) -> Result<RowSelection<'a>, Fault> {
        self.last_range = Some(range.clone());
        let chunked = self.chunked;
        let mut source = RowSource::Range;
        if chunked.saved_keys.is_some() {
            let connection = &mut *self.sandbox.connection;
            let query = chunked.keyed.in_order(&chunked.keyed.row_key.bound(""), chunked.both_filters().as_deref());
            let mut keys = Vec::new();
            for sql in seek::statements(connection, &chunked.keyed, &query, range)? {
                keys.extend(connection.rows(&sql, range)?.into_iter().map(Bound));
            }
            source = RowSource::Keys(keys);
        }
        Ok(RowSelection { chunked, range: range.clone(), source })
    }

    fn prepare(&mut self, rows: RowSelection<'a>) -> Result<Box<dyn PreparedBatch + 'a>, Fault> {
        self.executor.prepare(&mut *self.sandbox.connection, rows, &mut ReadStats::default())
    }
}
