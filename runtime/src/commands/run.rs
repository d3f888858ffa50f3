//! The `run` command: from a request to how it ended.

use std::time::{Duration, Instant};

use rowmill_compiler::Program;
use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::job::params::bind;
use rowmill_compiler::program::Task;

use crate::admission::{self, Admitted};
use crate::base::{Error, Event, Failure, Fault, FaultKind, Request};
use crate::commands::status::{self, JobStatus};
use crate::db::{Access, Purpose, Setup};
use crate::engine::Engine;
use crate::engine::live::Heartbeat;
use crate::pace::pacer;
use crate::records;
use crate::records::chunks::{self, ChunkState};
use crate::records::runs::{self, RunState};
use crate::records::steps::{self, StepState};
use crate::schedule::coordinator::{Round, coordinate};
use crate::schedule::scheduler::Phase;
use crate::tasks::CommandState;

/// So many rounds in a row may end with nothing committed.
const MOST_IDLE_ROUNDS: usize = 100;

#[derive(Debug)]
pub enum Ending {
    Finished,
    /// By an earlier run.
    AlreadyFinished,
    Stopped,
    /// It went as far as it can.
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
    let engine = &*engine.for_job(&job.name, Some(job))?;
    let mut runner = Runner {
        engine,
        request,
        presence: engine.enter(&job.name)?,
        state: CommandState::default(),
        budget: request.options.max_chunks.unwrap_or(usize::MAX),
        events,
    };
    let ending = runner.run()?;
    drop(runner);
    Ok(Outcome { ending, status: status::of_job(engine, &job.name).ok() })
}

struct Runner<'a> {
    engine: &'a dyn Engine,
    request: &'a Request<'a>,
    presence: Box<dyn Heartbeat>,
    state: CommandState,
    /// How many more chunks may start.
    budget: usize,
    events: &'a mut dyn FnMut(Event),
}

impl<'a> Runner<'a> {
    /// A `repeatable` job that is given new values finishes the run that has the old ones, and then has one more.
    fn run(&mut self) -> Result<Ending, Error> {
        let (job, given) = (self.request.job, self.request.settings);
        let Some(first) = self.admit()? else { return Ok(Ending::AlreadyFinished) };
        let has_new_values = !given.is_empty()
            && bind(&job.params, given, &first.run.values).is_ok_and(|values| values != first.run.values);
        let ending = self.carry_through(first);
        if !(job.repeatable && has_new_values && matches!(ending, Ending::Finished)) {
            return Ok(ending);
        }
        Ok(match self.admit() {
            Ok(Some(second)) => self.carry_through(second),
            Ok(None) => ending,
            Err(error) => late_refusal(&job.steps[0].name.value, error),
        })
    }

    fn admit(&mut self) -> Result<Option<Admitted<'a>>, Error> {
        patiently(self.request, self.events, || admission::admit(self.engine, self.request))
    }

    fn carry_through(&mut self, mut admitted: Admitted) -> Ending {
        let (job, run) = (admitted.run.job.clone(), admitted.run.number);
        (self.events)(Event::RunStarted { job, run, resumed: admitted.is_resumed });
        let ending = self.rounds(&mut admitted);
        if !matches!(ending, Ending::Finished) {
            // The checkpoints are right without this.
            let _ = close(self.engine, &admitted, &ending);
        }
        if admitted.rendered.setting("secure_delete") != Some("off") {
            self.engine.empty_log();
        }
        ending
    }

    /// Each round works from one reading of the records and one judgement of the job, for as long as those hold.
    fn rounds(&mut self, admitted: &mut Admitted) -> Ending {
        let (engine, request) = (self.engine, self.request);
        let mut warned = Vec::new();
        let mut idle_rounds = 0;
        loop {
            for warning in admitted.program.warnings.iter().filter(|warning| !warned.contains(*warning)) {
                self.warn(warning.clone());
            }
            warned.clone_from(&admitted.program.warnings);
            let round =
                coordinate(engine, request, admitted, &mut *self.presence, &self.state, &mut self.budget, self.events);
            let step = step_at_hand(&admitted.program, &round);
            let (was_outdated, mut has_lost_commits) = (round.is_outdated, round.has_lost_commits);
            idle_rounds = if round.has_committed { 0 } else { idle_rounds + 1 };
            match ending_of(request, &admitted.program, round) {
                // The next `run` must not take a finished run for an interrupted one without the user knowing.
                Some(Ending::Finished) => {
                    match patiently(request, self.events, || close(engine, admitted, &Ending::Finished)) {
                        Ok(()) => return Ending::Finished,
                        Err(Error::Fault(fault)) if fault.kind == FaultKind::Outdated => has_lost_commits = true,
                        Err(error) => return late_refusal(&step, error),
                    }
                }
                Some(ending) => return ending,
                None => {}
            }
            if has_lost_commits {
                let message = "the database has gone back to an earlier state, as after a failover or a restore";
                self.warn(Diagnostic::warning(message).help("the work that it has lost is being done again"));
            }
            if idle_rounds > MOST_IDLE_ROUNDS {
                let fault = FaultKind::Fatal.fault("the schema changes faster than the job can be checked against it");
                return late_refusal(&step, fault.into());
            }
            match patiently(request, self.events, || admission::reload(engine, request, admitted)) {
                Ok(()) => {}
                Err(Error::Fault(fault)) if fault.kind == FaultKind::Stopped => return Ending::Stopped,
                Err(error @ Error::Job(_)) if was_outdated && !has_lost_commits => {
                    let message = format!("the schema has changed: {}", as_fault(error));
                    return late_refusal(&step, FaultKind::Fatal.fault(message).into());
                }
                Err(error) => return late_refusal(&step, error),
            }
        }
    }

    fn warn(&mut self, warning: Diagnostic) {
        (self.events)(Event::Warning { message: warning.message.clone(), diagnostic: Box::new(warning) });
    }
}

/// Absent if another round can go further.
fn ending_of(request: &Request, program: &Program, round: Round) -> Option<Ending> {
    let mut steps = program.steps.iter().zip(&round.phases);
    let has_moved_on = steps.any(|(step, phase)| *phase == Phase::Done && !matches!(step.task, Task::Finished));
    let has_deferred = program.steps.iter().any(|step| matches!(step.task, Task::Deferred(_)));
    match round.failure {
        Some(failure) => Some(Ending::Failed(Box::new(failure))),
        None if round.phases.iter().all(|phase| *phase == Phase::Done) => Some(Ending::Finished),
        None if round.is_stopped => Some(Ending::Stopped),
        None if round.is_outdated || (has_deferred && has_moved_on && request.options.only.is_none()) => None,
        None if round.phases.contains(&Phase::Held) => Some(Ending::Skipped),
        None => Some(Ending::Stopped),
    }
}

/// The first step that a round has not finished, or else the last.
fn step_at_hand(program: &Program, round: &Round) -> String {
    let unfinished = program.order.sequence().iter().find(|step| round.phases[**step] != Phase::Done);
    program.steps[unfinished.copied().unwrap_or(program.steps.len() - 1)].name.clone()
}

/// Retries what belongs to no step as the most patient step would be retried.
fn patiently<T>(
    request: &Request,
    events: &mut dyn FnMut(Event),
    mut work: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    let retry =
        request.job.steps.iter().map(|step| step.pacing.retry).max_by_key(|retry| retry.times).unwrap_or_default();
    for attempt in 1..=retry.times {
        match work() {
            Err(Error::Fault(fault)) if matches!(fault.kind, FaultKind::Busy | FaultKind::Transient) => {
                let delay = pacer::backoff(retry, attempt);
                events(Event::Retry {
                    step: None,
                    chunk: None,
                    error: fault.message,
                    attempt,
                    delay_seconds: delay.as_secs_f64(),
                });
                let end = Instant::now() + delay;
                while Instant::now() < end {
                    if request.is_stopping() {
                        return Err(Fault::stopped().into());
                    }
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
            other => return other,
        }
    }
    work()
}

/// What would have been a refusal is a failure once something has been changed.
fn late_refusal(step: &str, error: Error) -> Ending {
    Ending::Failed(Box::new(Failure { step: step.to_owned(), batch: None, fault: as_fault(error) }))
}

fn as_fault(error: Error) -> Fault {
    let explain =
        |message: &str, help: Option<&String>| help.map_or(message.to_owned(), |help| format!("{message} ({help})"));
    match error {
        Error::Job(errors) => FaultKind::Fatal.fault(
            errors.iter().map(|error| explain(&error.message, error.help.as_ref())).collect::<Vec<_>>().join("; "),
        ),
        Error::Refused(refusal) => FaultKind::Fatal.fault(explain(&refusal.message, Some(&refusal.help))),
        Error::Fault(fault) => fault,
    }
}

/// Records how the run has ended. It is only finished if the records say so of every step.
fn close(engine: &dyn Engine, Admitted { run, .. }: &Admitted, ending: &Ending) -> Result<(), Error> {
    let (state, error) = match ending {
        Ending::Finished | Ending::AlreadyFinished => (RunState::Done, None),
        Ending::Stopped => (RunState::Stopped, None),
        Ending::Skipped => (RunState::Skipped, None),
        Ending::Failed(failure) => (RunState::Failed, Some(failure.to_string())),
    };
    // The word "stopped" is not worth keeping the user waiting for a lock.
    let setup = Setup::of(if state == RunState::Done { Purpose::Whole } else { Purpose::Brief });
    engine.connect(&setup)?.within(Access::Records, |connection| {
        for step in &run.steps {
            let stored = steps::standing(connection, step.id)?;
            if stored.revision != step.revision {
                return Err(records::replaced().into());
            }
            if state != RunState::Done {
                chunks::requeue(connection, step.id, ChunkState::Running, None)?;
            } else if stored.state != StepState::Done {
                return Err(FaultKind::Outdated.fault("a step that had finished has been lost").into());
            }
        }
        Ok(runs::close(connection, &run.job, run.number, state, error)?)
    })
}
