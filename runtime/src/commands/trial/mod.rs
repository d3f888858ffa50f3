//! The `try` command: it runs a batch at several places across each source, and rolls every one back.

mod estimate;
mod examples;
mod result;
mod sandbox;
mod side_effects;

use rowmill_compiler::generate::{BatchRows, ChunkedStep, Once};
use rowmill_compiler::program::{Step, StepBody};

use self::estimate::Estimator;
pub use self::result::{ChangedColumn, EstimatedChanges, Example, Sample, Trial};
use self::sandbox::Sandbox;
use self::side_effects::StoredCode;
use super::plan::Compiled;
use crate::base::{Error, Fault, FaultKind, Request};
use crate::db::{DEFAULT_HOLD, Purpose, ReadLoad, Setup};
use crate::engine::Engine;
use crate::pipe;
use crate::records::StepId;
use crate::steps::{self, StepEnvironment};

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
    let command = TryCommand { engine, request, setup, stored_code, runs_programs };
    let mut tried: Vec<TriedStep> = Vec::new();
    for &index in program.order.sequence() {
        let step = &program.steps[index];
        if matches!(step.body, StepBody::Finished) {
            continue;
        }
        let earlier: Vec<_> = tried.iter().filter(|earlier| program.order.precedes(earlier.index, index)).collect();
        let trial = command.try_step(step, &earlier)?;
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
            StepBody::Finished | StepBody::Deferred(_) => return untried("it depends on DDL that has not run"),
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
        };
        if let Trial::Failed(_, fault) = &trial
            && fault.kind == FaultKind::Fatal
            && let Some(earlier) = earlier.iter().find(|earlier| earlier.is_left_out_ddl())
        {
            return untried(&format!("it needs what step `{}` makes", earlier.step.name));
        }
        Ok(trial)
    }

    fn try_once(&self, step: &Step, once: &Once, quick_steps: &[&Once]) -> Result<Trial, Fault> {
        let mut sandbox = Sandbox { connection: self.engine.connect(&self.setup)?, quick_steps };
        let limit = step.pacing.hold.unwrap_or(DEFAULT_HOLD) / 2;
        Ok(match sandbox.rolled_back(Some(limit), |connection| connection.execute_all(&once.statements)) {
            Ok(()) => Trial::Quick,
            Err(fault) if fault.kind == FaultKind::TooLong => {
                Trial::Untried("it would hold its locks for longer than a batch".to_owned())
            }
            Err(fault) => Trial::Failed(None, fault),
        })
    }

    fn try_chunked(&self, step: &Step, chunked: &ChunkedStep, quick_steps: &[&Once]) -> Result<Trial, Error> {
        if let Some(pipe) = chunked.pipe() {
            pipe::locate(&pipe.command, self.request.folder)?;
        }
        let sandbox = Sandbox { connection: self.engine.connect(&self.setup)?, quick_steps };
        let setup = self.setup.clone();
        let environment =
            StepEnvironment { engine: self.engine, request: self.request, step, id: StepId::default(), setup };
        let executor = steps::executor(chunked, &environment);
        Ok(Estimator::new(&environment, chunked, &*executor, sandbox).run())
    }
}

impl<'a> TriedStep<'a> {
    fn as_quick_step(&self) -> Option<&'a Once> {
        match (&self.step.body, &self.trial) {
            (StepBody::Once(once), Trial::Quick) => Some(once),
            _ => None,
        }
    }

    /// Whether it may make something that later steps need, and is not run before them.
    fn is_left_out_ddl(&self) -> bool {
        matches!(self.step.body, StepBody::Once(_) | StepBody::Deferred(_)) && !matches!(self.trial, Trial::Quick)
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
            if let Some(pipe) = chunked.pipe() {
                statements.extend(pipe.write_statements(&chunked.keyed));
            }
        }
        StepBody::Finished | StepBody::Deferred(_) | StepBody::Check(_) => {}
    }
    statements
}
