//! The `try` command: it runs batches at several places across each source, and rolls every one back.

mod estimate;
mod examples;
mod result;
mod sampler;
mod sandbox;
mod saved_sample;
mod time_budget;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::online::OnlineChange;
use rowmill_compiler::generate::{BatchRows, ChunkedStep, Once, SavedResult};
use rowmill_compiler::program::{Step, StepBody};

pub use self::result::{ChangedColumn, EstimatedChanges, Example, Sample, Trial};
use self::sampler::Sampler;
use self::sandbox::Sandbox;
use self::time_budget::TimeBudget;
use super::plan::Compiled;
use crate::base::{Error, Fault, FaultKind, Request};
use crate::chunking::approach;
use crate::db::{DEFAULT_HOLD, Purpose, ReadLoad, Setup};
use crate::engine::{Engine, FailedWork, StoredCode};
use crate::pipe;
use crate::records::StepId;
use crate::steps::{self, StepEnvironment};

/// The time for sampling all the chunked steps of a job, and the least and the most for one. A program gets twice that.
const TIME_FOR_JOB: Duration = Duration::from_secs(6);
const LEAST_TIME_FOR_STEP: Duration = Duration::from_millis(300);
const MOST_TIME_FOR_STEP: Duration = Duration::from_secs(3);

pub struct TriedStep<'a> {
    pub step: &'a Step,
    pub trial: Trial,
    /// Its place among the program's steps.
    index: usize,
}

struct TryCommand<'a> {
    engine: &'a dyn Engine,
    request: &'a Request<'a>,
    setup: Setup,
    /// Present on an engine whose stored code can do what a rollback does not undo.
    stored_code: Option<StoredCode>,
    runs_programs: bool,
    time_for_step: Duration,
}

/// One for each step that is not finished, in the order in which they would run.
pub fn trial<'a>(
    engine: &dyn Engine,
    request: &Request,
    compiled: &'a Compiled,
    runs_programs: bool,
) -> Result<Vec<TriedStep<'a>>, Error> {
    engine.check_writable()?;
    let program = &compiled.program;
    let purpose = Purpose::Batches { workers: 1, reads: ReadLoad::Little };
    let setup = Setup { purpose, ..Setup::for_job(request, &compiled.rendered, &compiled.now) };
    let stored_code = if engine.dialect().functions_can_outlast_rollback() {
        Some(StoredCode::read(&mut *engine.connect(&setup)?)?)
    } else {
        None
    };
    let chunked_steps = program.steps.iter().filter_map(Step::chunked).count().max(1) as u32;
    let time_for_step = (TIME_FOR_JOB / chunked_steps).clamp(LEAST_TIME_FOR_STEP, MOST_TIME_FOR_STEP);
    let command = TryCommand { engine, request, setup, stored_code, runs_programs, time_for_step };
    let mut tried: Vec<TriedStep> = Vec::new();
    for &index in program.order.sequence() {
        let step = &program.steps[index];
        if matches!(step.body, StepBody::Finished) {
            continue;
        }
        let earlier: Vec<_> = tried.iter().filter(|earlier| program.order.precedes(earlier.index, index)).collect();
        let trial = command.try_step(step, &earlier)?;
        if request.interrupt.load(Relaxed) {
            return Err(Fault::stopped().into());
        }
        tried.push(TriedStep { step, trial, index });
    }
    engine.clean_up_attachments(&command.setup);
    Ok(tried)
}

impl TryCommand<'_> {
    fn try_step(&self, step: &Step, earlier: &[&TriedStep]) -> Result<Trial, Error> {
        let untried = |reason: &str| Ok(Trial::Untried(reason.to_owned()));
        let quick_steps: Vec<_> = earlier.iter().filter_map(|earlier| earlier.as_quick_step()).collect();
        let side_effect = self.stored_code.as_ref().and_then(|code| code.side_effect(&statements(&quick_steps, step)));
        let trial = match &step.body {
            StepBody::Deferred { way: Some(_) } => return untried("it changes a table online, after other DDL"),
            StepBody::Finished | StepBody::Deferred { .. } => return untried("it depends on DDL that cannot be tried"),
            StepBody::CleaningUp => return untried("it has made its change, and only has to clean up"),
            StepBody::Check(_) => return untried("a check is about the finished work"),
            StepBody::Once(once) if once.outside_transaction || once.checked_keys.is_some() => {
                return untried("it cannot be rolled back cheaply");
            }
            _ if let Some(reason) = &side_effect => return untried(reason),
            StepBody::Chunked(chunked) if chunked.pipe().is_some() && !self.runs_programs => {
                return untried("it would start a program; add --run-programs to let it");
            }
            StepBody::Once(once) => self.try_once(step, once, &quick_steps)?,
            StepBody::Chunked(chunked) => self.try_chunked(step, chunked, &quick_steps)?,
            StepBody::Online(change) => self.try_online(step, change, &quick_steps)?,
        };
        if let Trial::Failed(range, fault) = &trial
            && let Some(reason) = why_run_may_not_fail(step, earlier, range.as_ref(), fault)
        {
            return untried(&reason);
        }
        Ok(trial)
    }

    fn setup_of(&self, step: &Step) -> Setup {
        let settings = [&self.setup.settings[..], &step.settings].concat();
        Setup { settings, foreign_keys: step.foreign_keys, ..self.setup.clone() }
    }

    fn try_once(&self, step: &Step, once: &Once, quick_steps: &[&Once]) -> Result<Trial, Fault> {
        let mut sandbox = Sandbox { connection: self.engine.connect(&self.setup_of(step))?, quick_steps };
        let limit = step.pacing.hold.unwrap_or(DEFAULT_HOLD) / 2;
        Ok(match sandbox.rolled_back(Some(limit), |connection| connection.execute_all(&once.statements)) {
            Ok(()) => Trial::Quick,
            Err(fault) if fault.kind == FaultKind::TooLong => {
                Trial::Untried("it would hold its locks for longer than a batch".to_owned())
            }
            Err(fault) => {
                let work: FailedWork = &mut |connection| connection.execute_all(&once.statements);
                Trial::Failed(None, sandbox.explain(self.engine, step, fault, work))
            }
        })
    }

    /// Of a rebuild it samples the copy, into a new table that each trial makes.
    fn try_online(&self, step: &Step, change: &OnlineChange, quick_steps: &[&Once]) -> Result<Trial, Error> {
        let Some(copy) = &change.copy else {
            return Ok(Trial::Untried("an index or a constraint is about all the rows at once".to_owned()));
        };
        if steps::online::conflict(&mut *self.engine.connect(&self.setup)?, change)?.is_some() {
            return Ok(Trial::Untried("a rebuild of its table has begun".to_owned()));
        }
        let create = Once { statements: change.create.clone(), ..Once::default() };
        let mut trial = self.try_chunked(step, &copy.step, &[quick_steps, &[&create]].concat())?;
        if let Trial::Failed(_, fault) = &mut trial {
            fault.message = change.with_table_name(&fault.message);
        }
        Ok(trial)
    }

    fn try_chunked(&self, step: &Step, chunked: &ChunkedStep, quick_steps: &[&Once]) -> Result<Trial, Error> {
        if let Some(pipe) = chunked.pipe() {
            pipe::locate(&pipe.command, self.request.folder)?;
        }
        let time = if chunked.pipe().is_some() { self.time_for_step * 2 } else { self.time_for_step };
        let budget = TimeBudget::start(time, self.request.interrupt.clone());
        let request =
            Request { interrupt: budget.interrupt.clone(), options: self.request.options.clone(), ..*self.request };
        let setup = Setup { interrupt: Some(budget.interrupt.clone()), ..self.setup_of(step) };
        let mut sandbox = Sandbox { connection: self.engine.connect(&setup)?, quick_steps };
        // It may need a table or a column that an earlier step makes, which only the batches are given.
        let whole = ChunkedStep { search: None, ..chunked.clone() };
        let mut choose = |chunked| approach::choose(self.engine, &mut *sandbox.connection, chunked, &step.pacing);
        let approach = match choose(chunked).or_else(|_| choose(&whole)) {
            Ok(approach) => approach,
            Err(fault) => return Ok(Trial::Failed(None, fault)),
        };
        let environment =
            StepEnvironment { engine: self.engine, request: &request, step, id: StepId::default(), setup };
        let executor = steps::executor(chunked, &environment);
        Ok(Sampler::new(&environment, &approach, &*executor, sandbox, &budget).run())
    }
}

/// Says why a trial's fault does not show that a run would fail, if it does not. It follows "not tried, since".
fn why_run_may_not_fail(
    step: &Step,
    earlier: &[&TriedStep],
    range: Option<&KeyRange>,
    fault: &Fault,
) -> Option<String> {
    match fault.kind {
        FaultKind::Stopped => Some("not even one batch ended within a few seconds".to_owned()),
        FaultKind::Waiting => Some(format!("it was waiting for {fault}")),
        FaultKind::Busy => Some(format!("it could not get a lock: {fault}")),
        FaultKind::Fatal => {
            let earlier = earlier.iter().find(|earlier| earlier.is_left_out_ddl())?;
            Some(format!("it needs what step `{}` makes", earlier.step.name))
        }
        FaultKind::Data | FaultKind::Pipe => {
            let has_saved_result = step.chunked().is_some_and(|chunked| chunked.saved_result().is_some());
            let changer = match earlier.iter().rfind(|earlier| earlier.may_change_rows_of(step)) {
                Some(earlier) => format!("step `{}` changes", earlier.step.name),
                None if range.is_some_and(|range| range.lo.is_some() || has_saved_result)
                    && depends_on_own_batches(step) =>
                {
                    "its own earlier batches change".to_owned()
                }
                None => return None,
            };
            Some(format!("it needs the rows that {changer} first; as they are now, it fails: {fault}"))
        }
        FaultKind::TooLong | FaultKind::CutAgain | FaultKind::Transient | FaultKind::Outdated => None,
    }
}

/// The rules keep batches from seeing each other's work, unless they run in order or the step allows it.
fn depends_on_own_batches(step: &Step) -> bool {
    let is_ordered = step.chunked().is_some_and(|chunked| chunked.order_reason.is_some());
    let reads_own_work = |rule| matches!(rule, Rule::ForeignKey | Rule::SelfRead | Rule::KeyChange);
    is_ordered || step.allows.iter().any(|allow| reads_own_work(allow.rule.value))
}

impl<'a> TriedStep<'a> {
    fn as_quick_step(&self) -> Option<&'a Once> {
        match (&self.step.body, &self.trial) {
            (StepBody::Once(once), Trial::Quick) => Some(once),
            _ => None,
        }
    }

    /// Whether it would have changed rows that a later step meets, and is not run before that one's trial.
    fn may_change_rows_of(&self, later: &Step) -> bool {
        let footprint = &self.step.footprint;
        let tables = later.footprint.tables();
        let writes_them = footprint.writes.keys().any(|table| tables.contains(table.as_str()));
        !matches!(self.trial, Trial::Quick) && (writes_them || footprint.writes_anything.is_some())
    }

    /// Whether it may make something that later steps need, and is not run before them.
    fn is_left_out_ddl(&self) -> bool {
        matches!(self.step.body, StepBody::Once(_) | StepBody::Deferred { .. } | StepBody::Online(_))
            && !matches!(self.trial, Trial::Quick)
    }
}

/// All the SQL that trying a step would run.
fn statements(quick_steps: &[&Once], step: &Step) -> Vec<String> {
    let mut statements: Vec<_> = quick_steps.iter().flat_map(|once| once.statements.clone()).collect();
    match &step.body {
        StepBody::Once(once) => statements.extend(once.statements.clone()),
        StepBody::Chunked(chunked) => {
            statements.extend(chunked.statements(BatchRows::Keys));
            statements.extend(chunked.both_filters());
            statements.extend(chunked.saved_result().map(SavedResult::text));
            if let Some(pipe) = chunked.pipe() {
                statements.extend(pipe.write_statements(&chunked.keyed));
            }
        }
        StepBody::Online(change) => {
            statements.extend(change.copy.iter().flat_map(|copy| copy.step.statements(BatchRows::Keys)))
        }
        StepBody::Finished | StepBody::Deferred { .. } | StepBody::Check(_) | StepBody::CleaningUp => {}
    }
    statements
}
