//! The `run` command: from a request to how it ended.

use std::time::{Duration, Instant};

use rowmill_compiler::params::bind;
use rowmill_compiler::program::Task;

use crate::admission::{self, Admitted};
use crate::coordinator::coordinate;
use crate::engine::{Access, Engine, Purpose, Setup};
use crate::presence::Presence;
use crate::records::chunks::{self, ChunkState};
use crate::records::runs::{self, RunState};
use crate::records::steps::{self, StepKind, StepState};
use crate::scheduler::Phase;
use crate::status::{self, JobStatus};
use crate::{Error, Event, Failure, Fault, FaultKind, Request, pacer};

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
    let mut presence = engine.enter(&job.name)?;
    let mut budget = request.options.max_chunks.unwrap_or(usize::MAX);
    let mut ending = Ending::AlreadyFinished;
    let mut admitted = patiently(request, events, || admission::admit(engine, request))?;
    while let Some(current) = admitted.take() {
        let has_new_values = !request.settings.is_empty()
            && bind(&job.params, request.settings, &current.run.values)
                .is_ok_and(|values| values != current.run.values);
        ending = carry_through(engine, request, current, &mut *presence, &mut budget, events);
        if job.repeatable && has_new_values && matches!(ending, Ending::Finished) {
            admitted = patiently(request, events, || admission::admit(engine, request)).unwrap_or_else(|error| {
                ending = late_refusal(&job.steps[0].name.value, error);
                None
            });
        }
    }
    drop(presence);
    Ok(Outcome { ending, status: status::of_job(engine, &job.name).ok() })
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
            Err(Error::Fault(fault)) if matches!(fault.kind, FaultKind::Busy | FaultKind::Passing) => {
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

fn carry_through(
    engine: &dyn Engine,
    request: &Request,
    mut admitted: Admitted,
    presence: &mut dyn Presence,
    budget: &mut usize,
    events: &mut dyn FnMut(Event),
) -> Ending {
    let mut warned = Vec::new();
    events(Event::RunStarted { job: admitted.run.job.clone(), run: admitted.run.number, resumed: admitted.is_resumed });
    let ending = loop {
        for warning in admitted.program.warnings.iter().filter(|warning| !warned.contains(*warning)) {
            events(Event::Warning { message: warning.message.clone(), diagnostic: Box::new(warning.clone()) });
        }
        warned.clone_from(&admitted.program.warnings);
        let round = coordinate(engine, request, &admitted, presence, budget, events);
        let steps = || admitted.program.steps.iter().zip(&round.phases);
        let has_moved_on = steps().any(|(step, phase)| *phase == Phase::Done && !matches!(step.task, Task::Finished));
        let deferred =
            steps().find(|(step, _)| matches!(step.task, Task::Deferred(_))).map(|(step, _)| step.name.clone());
        break match (round.failure, deferred) {
            (Some(failure), _) => Ending::Failed(Box::new(failure)),
            _ if round.phases.iter().all(|phase| *phase == Phase::Done) => Ending::Finished,
            (_, Some(step)) if has_moved_on && !round.is_stopped && request.options.only.is_none() => {
                match patiently(request, events, || check_again(engine, request, &mut admitted)) {
                    Ok(()) => continue,
                    Err(error) => late_refusal(&step, error),
                }
            }
            _ if round.phases.contains(&Phase::Held) && !round.is_stopped => Ending::Skipped,
            _ => Ending::Stopped,
        };
    };
    let record = || close(engine, &admitted, &ending);
    match (if matches!(ending, Ending::Finished) { patiently(request, events, record) } else { record() }, ending) {
        // The next `run` must not take a finished run for an interrupted one without the user knowing.
        (Err(error), Ending::Finished) => {
            late_refusal(&admitted.program.steps[admitted.program.steps.len() - 1].name, error)
        }
        (_, ending) => ending,
    }
}

/// Checks the steps that were waiting for DDL, now that it has run.
fn check_again(engine: &dyn Engine, request: &Request, admitted: &mut Admitted) -> Result<(), Error> {
    let Admitted { run, program, rendered, .. } = admitted;
    let mut connection = engine.connect(&Setup::default())?;
    loop {
        let states = run
            .steps
            .iter()
            .map(|step| Ok(steps::load(&mut *connection, step.id)?.state))
            .collect::<Result<Vec<_>, Error>>()?;
        let finished: Vec<_> = states.iter().map(|state| *state == StepState::Done).collect();
        let has_news =
            run.steps.iter().zip(&finished).any(|(step, finished)| *finished != (step.state == StepState::Done));
        run.steps.iter_mut().zip(states).for_each(|(step, state)| step.state = state);
        match request.check(engine, rendered, &finished) {
            // Another host may have gone further in the meantime.
            Err(_) if has_news => {}
            checked => break *program = checked?,
        }
    }
    let pipes = program.steps.iter().filter_map(|step| step.pass()?.pipe());
    pipes.into_iter().try_for_each(|pipe| crate::pipe::locate(&pipe.command, request.folder).map(drop))?;
    for (place, (record, step)) in
        run.steps.iter_mut().zip(&program.steps).enumerate().filter(|(_, (record, _))| record.kind == StepKind::Unknown)
    {
        record.kind = StepKind::of(&step.task).unwrap_or(record.kind);
        connection
            .within(Access::Write, |connection| steps::define(connection, &run.job, run.number, place, record))?;
    }
    Ok(())
}

/// What would have been a refusal is a failure once something has been changed.
fn late_refusal(step: &str, error: Error) -> Ending {
    let explain =
        |message: &str, help: Option<&String>| help.map_or(message.to_owned(), |help| format!("{message} ({help})"));
    let fault = match error {
        Error::Job(errors) => FaultKind::Fatal.fault(
            errors.iter().map(|error| explain(&error.message, error.help.as_ref())).collect::<Vec<_>>().join("; "),
        ),
        Error::Refused(refusal) => FaultKind::Fatal.fault(explain(&refusal.message, Some(&refusal.help))),
        Error::Fault(fault) => fault,
    };
    Ending::Failed(Box::new(Failure { step: step.to_owned(), batch: None, fault, rows: None }))
}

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
        run.steps
            .iter()
            .filter(|_| state != RunState::Done)
            .try_for_each(|step| chunks::requeue(connection, step.id, ChunkState::Running, None))?;
        Ok(runs::close(connection, &run.job, run.number, state, error)?)
    })
}
