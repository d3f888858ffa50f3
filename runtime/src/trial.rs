//! The `try` command: runs a batch at several places across each source, and rolls every one back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rowmill_compiler::generate::{MovedTable, Rows};
use rowmill_compiler::key::{Bound, KeyRange};
use rowmill_compiler::pacing::OnError;
use rowmill_compiler::program::{Labour, Once, Pass, Step, Task};
use rowmill_compiler::value::Value;

use crate::engine::{Access, Connection, Engine, Purpose, Reading, Setup, Ticket, params};
use crate::pacer::{Pacer, USUAL_HOLD};
use crate::plan::Compiled;
use crate::planner::{self, Planner};
use crate::work::{Labourer, Load};
use crate::{Error, Fault, FaultKind, Request, brakes, seek};

const PLACES: usize = 16;
const EXAMPLES: usize = 5;
/// The rows of each place that are compared before and after.
const COMPARED: u64 = 500;
/// A batch that is rolled back writes nothing out. With its commit it was measured to take about this much longer.
const COMMIT_FACTOR: f64 = 1.8;

pub enum Trial {
    /// With the reason.
    Untried(String),
    Failed(Option<KeyRange>, Fault),
    /// A `once` step that is quick enough to be repeated before each sample of the steps after it.
    Quick,
    Sampled(Sample),
}

#[derive(Default)]
pub struct Sample {
    pub places: usize,
    pub rows_read: u64,
    pub rows_changed: u64,
    pub examples: Vec<Example>,
    /// The errors at places where `on error` would skip something.
    pub skips: Vec<String>,
    /// For each table, an estimate of the rows inserted, updated and deleted in the whole step.
    pub reach: BTreeMap<String, [f64; 3]>,
    pub source_rows: f64,
    pub estimated_rows: f64,
    pub estimated_time: Duration,
}

/// A source row, and each column that changed with its value before and after. A deleted row has none after.
pub struct Example {
    pub key: Bound,
    pub columns: Vec<(String, Value, Option<Value>)>,
}

/// One for each step that is not finished, in the order in which they would run.
pub fn trial<'a>(
    engine: &dyn Engine,
    request: &Request,
    compiled: &'a Compiled,
    runs_programs: bool,
) -> Result<Vec<(&'a Step, Trial)>, Error> {
    engine.check_writable()?;
    let program = &compiled.program;
    let setup = Setup {
        purpose: Purpose::Batches { workers: 1, reading: Reading::Little },
        ..request.setup(&compiled.rendered, &compiled.now())
    };
    let mut trials: Vec<(usize, Trial)> = Vec::new();
    for &index in program.order.sequence() {
        let step = &program.steps[index];
        let earlier = || {
            trials
                .iter()
                .filter(|(earlier, _)| program.order.precedes(*earlier, index))
                .map(|(earlier, trial)| (&program.steps[*earlier], trial))
        };
        let prelude = earlier()
            .filter_map(
                |(step, trial)| {
                    if let (Task::Once(once), Trial::Quick) = (&step.task, trial) { Some(once) } else { None }
                },
            )
            .collect();
        let hold = step.pacing.hold.unwrap_or(USUAL_HOLD);
        let mut bench = Bench { connection: &mut *engine.connect(&setup)?, request, step, prelude, hold, range: None };
        let untried = |reason: &str| Ok(Trial::Untried(reason.to_owned()));
        let trial = match &step.task {
            Task::Finished => continue,
            Task::Deferred(_) => untried("it depends on DDL that has not run"),
            Task::Check(_) => untried("a check is about the finished work"),
            Task::Once(once) if once.outside_transaction || once.checked_keys.is_some() => {
                untried("it cannot be rolled back cheaply")
            }
            Task::Once(once) => bench.once(once),
            Task::Pass(pass) if pass.pipe().is_some() && !runs_programs => {
                untried("it would start a program; add --run-programs to let it")
            }
            Task::Pass(pass) => pass
                .pipe()
                .map_or(Ok(()), |pipe| crate::pipe::locate(&pipe.command, request.folder).map(drop))
                .map(|()| bench.pass(pass))?,
        };
        let skipped = earlier().find(|(step, trial)| {
            matches!(step.task, Task::Once(_) | Task::Deferred(_)) && !matches!(trial, Trial::Quick)
        });
        let trial = trial.unwrap_or_else(|fault| match skipped {
            Some((step, _)) if fault.kind == FaultKind::Fatal => {
                Trial::Untried(format!("it needs what step `{}` makes", step.name))
            }
            _ => Trial::Failed(bench.range, fault),
        });
        trials.push((index, trial));
    }
    Ok(trials.into_iter().map(|(index, trial)| (&program.steps[index], trial)).collect())
}

struct Bench<'a> {
    connection: &'a mut dyn Connection,
    request: &'a Request<'a>,
    step: &'a Step,
    prelude: Vec<&'a Once>,
    hold: Duration,
    /// The one being tried.
    range: Option<KeyRange>,
}

impl Bench<'_> {
    /// Runs the quick `once` steps and then `work`, for no longer than a batch may take, and undoes it all.
    fn rolled_back<T>(
        &mut self,
        limit: Option<Duration>,
        work: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let patience = Instant::now() + Duration::from_secs(5);
        while let Err(fault) = self.connection.begin(Access::Write) {
            (fault.kind == FaultKind::Busy && Instant::now() < patience).then_some(()).ok_or(fault)?;
        }
        let mut prelude = self.prelude.iter().flat_map(|once| &once.statements);
        let ready = self
            .connection
            .limit(limit)
            .and_then(|()| prelude.try_for_each(|sql| self.connection.execute(sql, params![]).map(drop)));
        let result = ready.and_then(|()| work(self));
        self.connection.rollback();
        result
    }

    fn once(&mut self, once: &Once) -> Result<Trial, Fault> {
        match self.rolled_back(Some(self.hold / 2), |bench| {
            once.statements.iter().try_for_each(|sql| bench.connection.execute(sql, params![]).map(drop))
        }) {
            Err(fault) if fault.kind == FaultKind::TooLong => {
                Ok(Trial::Untried("it would hold its locks for longer than a batch".to_owned()))
            }
            other => other.map(|()| Trial::Quick),
        }
    }

    fn pass(&mut self, pass: &Pass) -> Result<Trial, Fault> {
        let route = &pass.route;
        let Some(top) = seek::last(self.connection, route, &KeyRange::default())? else {
            return Ok(Trial::Untried("its source has no rows yet".to_owned()));
        };
        let cuts = Planner { connection: self.connection, route }.auto(&top, None, PLACES as u64, 50)?;
        let ranges = planner::ranges(cuts, Some(top))?;
        let places: Vec<_> = ranges.iter().step_by(ranges.len().div_ceil(PLACES * 2)).collect();
        let weight = ranges.len() as f64 / places.len() as f64;
        let mut sample = Sample { places: places.len(), ..Sample::default() };
        let (mut pacer, mut seconds) = (Pacer::new(1), 0.0);
        for place in &places {
            match self.place(pass, place, weight, &mut pacer, &mut sample) {
                Ok(share) => seconds += share,
                Err(fault)
                    if matches!(fault.kind, FaultKind::Data | FaultKind::Program)
                        && self.step.pacing.on_error != OnError::Stop
                        && sample.skips.len() + 1 < places.len() =>
                {
                    sample.skips.push(fault.message)
                }
                Err(fault) => return Err(fault),
            }
        }
        // The places that were sampled stand for those with bad rows too.
        let share = places.len() as f64 / (places.len() - sample.skips.len()) as f64;
        let counts = sample.reach.values_mut().flatten();
        counts
            .chain([&mut sample.source_rows, &mut sample.estimated_rows, &mut seconds])
            .for_each(|count| *count *= share);
        let workers = if pass.pipe().is_some() { self.request.degree(self.step.pacing.degree) } else { 1 };
        let rationed =
            brakes::rate(self.step, &Default::default()).map_or(0.0, |rate| sample.estimated_rows / rate as f64);
        sample.estimated_time = Duration::from_secs_f64((seconds * COMMIT_FACTOR / workers as f64).max(rationed));
        Ok(Trial::Sampled(sample))
    }

    /// Adds one place to the sample, and gives the seconds that the `weight` places which it stands for would take.
    fn place(
        &mut self,
        pass: &Pass,
        place: &KeyRange,
        weight: f64,
        pacer: &mut Pacer,
        sample: &mut Sample,
    ) -> Result<f64, Fault> {
        let route = &pass.route;
        // A program's time is not the lock's, and each of its samples may be slow.
        let target = if pass.pipe().is_some() { Duration::from_millis(300) } else { self.hold };
        let rows = seek::count(self.connection, route, None, place)?;
        let (range, size, (changed, took)) = loop {
            let size = pacer.size().min(rows).max(1);
            let range = KeyRange {
                lo: place.lo.clone(),
                hi: seek::nth(self.connection, route, None, place, size)?.or(place.hi.clone()),
            };
            match self.batch(pass, &range, pacer.limit(size, self.hold), None) {
                Err(fault) if fault.kind == FaultKind::TooLong && size > 1 => pacer.overran(size),
                result => {
                    let result = result?;
                    pacer.observe(size, true, result.1, target);
                    if pacer.size() < size * 4 || size >= rows {
                        break (range, size, result);
                    }
                }
            }
        };
        let scale = weight * rows as f64 / size as f64;
        (sample.rows_read, sample.rows_changed) = (sample.rows_read + size, sample.rows_changed + changed);
        sample.source_rows += weight * rows as f64;
        sample.estimated_rows += changed as f64 * scale;
        // Watching slows the batch down, so it is done apart and on fewer rows.
        let watched = size.div_ceil(4).max(size.min(COMPARED));
        let range =
            KeyRange { hi: seek::nth(self.connection, route, None, &range, watched)?.or(range.hi.clone()), ..range };
        match self.batch(
            pass,
            &range,
            pacer.limit(watched, self.hold),
            Some((sample, scale * size as f64 / watched as f64)),
        ) {
            Err(fault) if fault.kind != FaultKind::TooLong => Err(fault),
            _ => Ok(took.as_secs_f64() * scale),
        }
    }

    /// The rows that one batch changes, and its time. `watch` has the rows that each of these stands for.
    fn batch(
        &mut self,
        pass: &Pass,
        range: &KeyRange,
        limit: Option<Duration>,
        watch: Option<(&mut Sample, f64)>,
    ) -> Result<(u64, Duration), Fault> {
        self.range = Some(range.clone());
        let chosen = pass
            .picks
            .as_ref()
            .map(|_| self.rows(pass, range, &pass.route.row_key.bound(""), planner::matches(pass).as_deref(), u64::MAX))
            .transpose()?;
        let chosen: Option<Vec<_>> = chosen.map(|rows| rows.into_iter().map(Bound).collect());
        let (folder, interrupt) = (self.request.folder, &*self.request.interrupt);
        let since = Instant::now();
        let load = Labourer {
            connection: self.connection,
            pass,
            step: 0,
            digested: &[],
            chosen: chosen.as_deref(),
            folder,
            interrupt,
        }
        .prepare(range, false, &mut 0)?;
        let prepared = since.elapsed();
        self.rolled_back(limit.filter(|_| pass.pipe().is_none()), |bench| {
            let before = if watch.is_some() { bench.start_watch(pass, range)? } else { Vec::new() };
            let since = Instant::now();
            let changed = apply(
                Labourer {
                    connection: bench.connection,
                    pass,
                    step: 0,
                    digested: &[],
                    chosen: chosen.as_deref(),
                    folder,
                    interrupt,
                },
                range,
                &load,
            )?;
            let took = prepared + since.elapsed();
            watch
                .map_or(Ok(()), |(sample, scale)| bench.end_watch(pass, before, sample, scale))
                .map(|()| (changed, took))
        })
    }

    fn rows(
        &mut self,
        pass: &Pass,
        range: &KeyRange,
        results: &str,
        filter: Option<&str>,
        most: u64,
    ) -> Result<Vec<Vec<Value>>, Fault> {
        let (route, mut rows) = (&pass.route, Vec::new());
        for segment in seek::segments(self.connection, &route.key, range)? {
            rows.extend(self.connection.first_rows(
                &route.fill(&route.in_order(results, filter), Rows::Range(&segment)),
                range,
                most as usize,
            )?);
        }
        Ok(rows)
    }

    fn start_watch(&mut self, pass: &Pass, range: &KeyRange) -> Result<Vec<Vec<Value>>, Fault> {
        if let Labour::Move(labour) = &pass.labour {
            create_destinations(self.connection, labour)?;
        }
        self.connection.watch(&self.step.footprint.writes.keys().cloned().collect::<Vec<_>>())?;
        self.rows(pass, range, &format!("{}, *", pass.route.row_key.bound("")), pass.filter.as_deref(), COMPARED)
    }

    fn end_watch(
        &mut self,
        pass: &Pass,
        before: Vec<Vec<Value>>,
        sample: &mut Sample,
        scale: f64,
    ) -> Result<(), Fault> {
        for row in self.connection.tally()? {
            let counts = sample.reach.entry(row[0].text().unwrap_or_default()).or_default();
            counts
                .iter_mut()
                .zip(&row[1..])
                .for_each(|(count, more)| *count += more.int().unwrap_or_default() as f64 * scale);
        }
        let (route, wanted) = (&pass.route, EXAMPLES.min(sample.examples.len() + EXAMPLES.div_ceil(sample.places)));
        let sql = format!(
            "SELECT * FROM {} WHERE {}",
            route.table.sql(),
            route.row_key.equals("", |part| format!(":{}", part + 1))
        );
        let names = self.connection.headings(&format!("SELECT * FROM {}", route.table.sql()))?;
        for mut key in before.into_iter().take(COMPARED as usize / 5) {
            if sample.examples.len() >= wanted {
                break;
            }
            let (old, new) = (key.split_off(route.row_key.parts.len()), self.connection.row(&sql, &key)?);
            let columns = names.iter().zip(old).enumerate().map(|(column, (heading, old))| {
                (heading.name.clone(), old, new.as_ref().map(|new| new[column].clone()))
            });
            let columns: Vec<_> = columns.filter(|(_, old, new)| new.as_ref() != Some(old)).collect();
            sample.examples.extend((!columns.is_empty()).then_some(Example { key: Bound(key), columns }));
        }
        Ok(())
    }
}

/// As a run would, but for what lies outside this transaction: another file, or a table of partial aggregates.
fn apply(mut labourer: Labourer, range: &KeyRange, load: &Load) -> Result<u64, Fault> {
    match &labourer.pass.labour {
        Labour::Aggregate(_) => return Ok(0),
        Labour::Move(labour) if labour.file.is_some() => {
            labourer.pick(range, None)?;
            return labour
                .tables
                .iter()
                .rev()
                .map(|table| labourer.connection.execute(&table.delete(), params![]))
                .sum();
        }
        Labour::Move(labour) => create_destinations(labourer.connection, labour)?,
        _ => {}
    }
    labourer.apply(range, load, Ticket { step: 0, last: 0, next: 0 }).map(|((rows, _), _)| rows)
}

fn create_destinations(
    connection: &mut dyn Connection,
    labour: &rowmill_compiler::generate::Move,
) -> Result<(), Fault> {
    let tables = labour.tables.iter().filter(|_| labour.file.is_none());
    tables
        .map(|table| MovedTable::create(&table.from, &table.destination()).swap_remove(0))
        .try_for_each(|sql| connection.execute(&sql, params![]).map(drop))
}
