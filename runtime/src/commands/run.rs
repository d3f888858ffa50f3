//! The `run` command: it has the job admitted, and then runs it round by round until it ends.

use std::time::{Duration, Instant};

use rowmill_compiler::Program;
use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::job::params::bind;
use rowmill_compiler::program::StepBody;

use super::status::{self, JobStatus};
use crate::admission::{self, Admitted};
use crate::base::{Error, Event, Failure, Fault, FaultKind, Request};
use crate::context::CommandState;
use crate::db::{Access, Purpose, Setup};
use crate::engine::Engine;
use crate::engine::live::Heartbeat;
use crate::pace::{WAITING_PAUSE, backoff};
use crate::records::chunks::{self, ChunkState};
use crate::records::runs::{self, RunRecord, RunState};
use crate::records::steps::{self, StepState};
use crate::schedule::{Phase, Round, RoundResult};

/// So many rounds in a row may end with nothing committed.
const MOST_IDLE_ROUNDS: usize = 100;

#[derive(Debug)]
pub enum Ending {
    Finished,
    /// By an earlier run.
    AlreadyFinished,
    Stopped,
    /// It went as far as it can, with rows or chunks skipped.
    Skipped,
    Failed(Box<Failure>),
}

pub struct Outcome {
    pub ending: Ending,
    /// Absent if the database can no longer be read.
    pub status: Option<JobStatus>,
}

/// An error means that nothing was changed.
pub fn run(engine: &dyn Engine, request: &Request, events: &mut dyn FnMut(Event)) -> Result<Outcome, Error> {
    let job = request.job;
    let engine = &*engine.for_job(&job.name, if job.undoes().is_some() { None } else { Some(job) })?;
    let command = RunCommand {
        engine,
        request,
        heartbeat: engine.start_heartbeat(&job.name)?,
        state: CommandState::default(),
        chunks_allowed: request.options.max_chunks.unwrap_or(usize::MAX),
        events,
    };
    let ending = command.run()?;
    Ok(Outcome { ending, status: status::of_job(engine, &job.name).ok() })
}

struct RunCommand<'a> {
    engine: &'a dyn Engine,
    request: &'a Request<'a>,
    heartbeat: Box<dyn Heartbeat>,
    state: CommandState,
    /// How many more chunks may start.
    chunks_allowed: usize,
    events: &'a mut dyn FnMut(Event),
}

impl<'a> RunCommand<'a> {
    /// A `repeatable` job that is given new values finishes the run that has the old ones, and then has one more. So does
    /// one whose last run has skipped saved rows that had changed.
    fn run(mut self) -> Result<Ending, Error> {
        let job = self.request.job;
        let given = self.request.settings;
        let Some(first) = self.admit()? else { return Ok(Ending::AlreadyFinished) };
        let has_new_values = !given.is_empty()
            && bind(&job.params, given, &first.run.values).is_ok_and(|values| values != first.run.values);
        let needs_another_run = has_new_values || first.leaves_rows_to_next_run;
        let ending = self.run_admitted(first);
        if !(job.repeatable && needs_another_run && matches!(ending, Ending::Finished)) {
            return Ok(ending);
        }
        Ok(match self.admit() {
            Ok(Some(second)) => self.run_admitted(second),
            Ok(None) => ending,
            Err(error) => failed(&job.steps[0].name.value, error.into_fault()),
        })
    }

    fn admit(&mut self) -> Result<Option<Admitted<'a>>, Error> {
        self.with_retries(admission::admit)
    }

    fn run_admitted(&mut self, mut admitted: Admitted) -> Ending {
        let job = admitted.run.job.clone();
        (self.events)(Event::RunStarted { job, run: admitted.run.number, resumed: admitted.is_resumed });
        let ending = self.run_rounds(&mut admitted);
        if !matches!(ending, Ending::Finished) {
            // The checkpoints are right without this.
            let _ = record_ending(self.engine, &admitted.run, &ending);
        }
        self.engine.truncate_log();
        ending
    }

    /// Each round works from one reading of the records and one compilation of the job, for as long as those hold.
    fn run_rounds(&mut self, admitted: &mut Admitted) -> Ending {
        let mut warned = Vec::new();
        let mut idle_rounds = 0;
        loop {
            for warning in admitted.program.warnings.iter().filter(|warning| !warned.contains(*warning)) {
                self.warn(warning.clone());
            }
            warned.clone_from(&admitted.program.warnings);
            let mut round = self.run_round(admitted);
            let step = first_unfinished_step(&admitted.program, &round);
            match ending_of(self.request, &admitted.program, &mut round) {
                // The next `run` must not take a finished run for an interrupted one without the user knowing.
                Some(Ending::Finished) => {
                    match self.with_retries(|engine, _| record_ending(engine, &admitted.run, &Ending::Finished)) {
                        Ok(()) => return Ending::Finished,
                        Err(Error::Fault(fault)) if fault.kind == FaultKind::Outdated => round.has_lost_commits = true,
                        Err(error) => return failed(&step, error.into_fault()),
                    }
                }
                Some(ending) => return ending,
                None => {}
            }
            idle_rounds = if round.has_committed { 0 } else { idle_rounds + 1 };
            match self.prepare_next_round(admitted, &round, idle_rounds) {
                Ok(()) => {}
                Err(fault) if fault.kind == FaultKind::Stopped => return Ending::Stopped,
                Err(fault) => return failed(&step, fault),
            }
        }
    }

    fn run_round(&mut self, admitted: &Admitted) -> RoundResult {
        let round = Round {
            engine: self.engine,
            request: self.request,
            admitted,
            command: &self.state,
            chunks_allowed: self.chunks_allowed,
        };
        let result = round.run(&mut *self.heartbeat, self.events);
        self.chunks_allowed = result.chunks_allowed;
        result
    }

    fn prepare_next_round(
        &mut self,
        admitted: &mut Admitted,
        last: &RoundResult,
        idle_rounds: usize,
    ) -> Result<(), Fault> {
        if last.has_lost_commits {
            let message = "the database has gone back to an earlier state, as after a failover or a restore";
            self.warn(Diagnostic::warning(message).help("the work that it has lost is being done again"));
        }
        if idle_rounds > MOST_IDLE_ROUNDS {
            return Err(FaultKind::Fatal.fault("the schema changes faster than the job can be checked against it"));
        }
        match self.with_retries(|engine, request| admission::reload(engine, request, admitted)) {
            Ok(()) => Ok(()),
            Err(error @ Error::Job(_)) if last.is_outdated && !last.has_lost_commits => {
                Err(FaultKind::Fatal.fault(format!("the schema has changed: {}", error.into_fault())))
            }
            Err(error) => Err(error.into_fault()),
        }
    }

    fn warn(&mut self, warning: Diagnostic) {
        (self.events)(Event::warning(warning));
    }

    /// Retries work that belongs to no step, as often as any step would be retried.
    fn with_retries<T>(
        &mut self,
        mut work: impl FnMut(&dyn Engine, &Request<'a>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let retries = self.request.job.steps.iter().map(|step| step.pacing.retry);
        let retry = retries.max_by_key(|retry| retry.times).unwrap_or_default();
        let mut attempt = 0;
        let mut reported_wait = None;
        loop {
            let fault = match work(self.engine, self.request) {
                Err(Error::Fault(fault)) => fault,
                result => return result,
            };
            match fault.kind {
                FaultKind::Waiting => {
                    if reported_wait.as_ref() != Some(&fault.message) {
                        reported_wait = Some(fault.message);
                        (self.events)(Event::Waiting { reason: reported_wait.clone() });
                    }
                    self.sleep(WAITING_PAUSE)?;
                }
                FaultKind::Busy | FaultKind::Transient if attempt < retry.times => {
                    attempt += 1;
                    let delay = backoff(retry, attempt);
                    let error = fault.to_string();
                    let delay_seconds = delay.as_secs_f64();
                    (self.events)(Event::Retry { step: None, chunk: None, error, attempt, delay_seconds });
                    self.sleep(delay)?;
                }
                _ => return Err(fault.into()),
            }
        }
    }

    fn sleep(&self, time: Duration) -> Result<(), Fault> {
        let end = Instant::now() + time;
        while Instant::now() < end {
            if self.request.is_stopping() {
                return Err(Fault::stopped());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

/// Absent if another round can go further. It takes the round's failure.
fn ending_of(request: &Request, program: &Program, round: &mut RoundResult) -> Option<Ending> {
    let mut steps = program.steps.iter().zip(&round.phases);
    let has_finished_a_step =
        steps.any(|(step, phase)| *phase == Phase::Done && !matches!(step.body, StepBody::Finished));
    let has_deferred_step = program.steps.iter().any(|step| matches!(step.body, StepBody::Deferred { .. }));
    let may_compile_more = has_deferred_step && has_finished_a_step && request.options.only.is_none();
    if let Some(failure) = round.failure.take() {
        Some(Ending::Failed(Box::new(failure)))
    } else if round.phases.iter().all(|phase| *phase == Phase::Done) {
        Some(Ending::Finished)
    } else if round.is_stopped {
        Some(Ending::Stopped)
    } else if round.is_outdated || may_compile_more {
        None
    } else if round.phases.contains(&Phase::HasSkips) {
        Some(Ending::Skipped)
    } else {
        Some(Ending::Stopped)
    }
}

/// The name of the first step that a round has not finished, or else of the last.
fn first_unfinished_step(program: &Program, round: &RoundResult) -> String {
    let unfinished = program.order.sequence().iter().find(|step| round.phases[**step] != Phase::Done);
    program.steps[unfinished.copied().unwrap_or(program.steps.len() - 1)].name.clone()
}

fn failed(step: &str, fault: Fault) -> Ending {
    Ending::Failed(Box::new(Failure { step: step.to_owned(), batch: None, fault }))
}

/// A run is only recorded as finished if the records say so of every step.
fn record_ending(engine: &dyn Engine, run: &RunRecord, ending: &Ending) -> Result<(), Error> {
    let (state, error) = match ending {
        Ending::Finished | Ending::AlreadyFinished => (RunState::Done, None),
        Ending::Stopped => (RunState::Stopped, None),
        Ending::Skipped => (RunState::Skipped, None),
        Ending::Failed(failure) => (RunState::Failed, Some(failure.to_string())),
    };
    // The word "stopped" is not worth keeping the user waiting for a lock.
    let setup = Setup::of(if state == RunState::Done { Purpose::General } else { Purpose::Brief });
    let mut connection = engine.connect(&setup)?;
    if state == RunState::Done {
        connection.check_commits()?;
    }
    connection.in_transaction(Access::Records, |connection| {
        for step in &run.steps {
            let stored = steps::progress(connection, step.id)?;
            if stored.revision != step.revision {
                return Err(steps::replaced().into());
            }
            if state != RunState::Done {
                chunks::requeue(connection, step.id, ChunkState::Running, None)?;
            } else if stored.state != StepState::Done {
                return Err(FaultKind::Outdated.fault("a step that had finished has been lost").into());
            }
        }
        Ok(runs::close(connection, run, state, error)?)
    })
}
