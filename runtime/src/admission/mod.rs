//! Decides whether `run` starts a new run, resumes one or is refused, and records that. Nothing is written until
//! every check has passed.

mod amendment;
mod checks;
mod reload;
mod stored_types;

use rowmill_compiler::base::diagnostic;
use rowmill_compiler::job::params::{Values, bind};
use rowmill_compiler::{Program, Rendered, render};

pub use self::reload::reload;
pub use self::stored_types::stored_types;
use crate::base::{Error, Request};
use crate::db::{Access, Connection, Setup};
use crate::engine::{Engine, Fingerprints};
use crate::records::chunks::{self, ChunkState};
use crate::records::runs::{self, RunRecord, RunState};
use crate::records::steps::{self, StepKind, StepRecord, StepState};
use crate::records::{self, skips};

pub struct Admitted<'a> {
    pub rendered: Rendered<'a>,
    pub program: Program,
    /// With a record for each step of the program, in the same order.
    pub run: RunRecord,
    /// For every connection that runs the job's SQL.
    pub setup: Setup,
    /// As it was just before the program was judged.
    pub schema: Fingerprints,
    pub is_resumed: bool,
    /// The steps to start over, and the records that no step of the job has any more.
    resets: Vec<i64>,
    removals: Vec<i64>,
}

/// Absent if the job is finished and there is nothing to do.
pub fn admit<'a>(engine: &dyn Engine, request: &Request<'a>) -> Result<Option<Admitted<'a>>, Error> {
    let job = &request.job.name;
    let read_last =
        || if engine.exists() { runs::last(&mut *engine.connect(&Setup::default())?, job) } else { Ok(None) };
    // Another host may move the job on while this one makes up its mind.
    let outline = |run: Option<&RunRecord>| {
        run.map(|run| {
            (
                run.number,
                run.state == RunState::Done,
                run.steps
                    .iter()
                    .map(|step| (step.id, step.revision, step.state == StepState::Done))
                    .collect::<Vec<_>>(),
            )
        })
    };
    loop {
        let last = read_last()?;
        let admitted = match decide(engine, request, last.as_ref()) {
            Ok(Some(admitted)) => admitted,
            Err(_) if engine.is_shared() && outline(read_last()?.as_ref()) != outline(last.as_ref()) => continue,
            other => return other,
        };
        let is_stored = engine.connect(&Setup::default())?.within(Access::Records, |connection| {
            if last.is_none() && engine.for_job(job, Some(request.job))?.records_place() != engine.records_place() {
                let message = format!("another role has just started job `{job}`, with records of its own");
                return Err(Error::refused(message, "run the same command again"));
            }
            let is_current = outline(runs::last(connection, job)?.as_ref()) == outline(last.as_ref());
            if is_current { store(connection, request, &admitted).map(|()| true) } else { Ok(false) }
        })?;
        if is_stored {
            return Ok(Some(admitted));
        }
    }
}

fn decide<'a>(
    engine: &dyn Engine,
    request: &Request<'a>,
    last: Option<&RunRecord>,
) -> Result<Option<Admitted<'a>>, Error> {
    let (job, options) = (request.job, &request.options);
    let earlier =
        last.filter(|run| run.state != RunState::Done || options.redo.is_some() || !(job.repeatable || options.again));
    let rendered = render(job, values(request, earlier)?, &engine.name())?;
    let session = engine.session(&rendered)?;
    let mut run = RunRecord {
        job: job.name.clone(),
        number: earlier.map_or(last.map_or(1, |run| run.number + 1), |run| run.number),
        state: RunState::Running,
        values: rendered.values.clone(),
        settings: rendered.clauses() + &session.path_and_zone,
        session: Some(session.beside(earlier.and_then(|run| run.session.as_ref()))),
        redoing: options.redo.clone(),
        started_at: earlier.map_or_else(|| engine.now(), |run| Ok(run.started_at.clone()))?,
        ended_at: None,
        error: None,
        steps: (0..job.steps.len()).map(|index| step_record(&rendered, index, earlier)).collect(),
    };
    let mut resets = redone(request, &rendered, &run, earlier)?;
    let mut removals = Vec::new();
    if let Some(earlier) = earlier {
        let is_changed = amendment::review(
            &mut *engine.connect(&Setup::default())?,
            request,
            earlier,
            &run,
            &mut resets,
            &mut removals,
        )?;
        if earlier.state == RunState::Done && !is_changed && resets.is_empty() {
            return Ok(None);
        }
    }
    for step in &mut run.steps {
        if resets.contains(&step.id) {
            step.start_over();
        }
        if resets.contains(&step.id) || earlier.is_some_and(|earlier| amendment::is_amended(job.dialect, earlier, step))
        {
            step.revision = records::new_id();
        }
    }
    let setup = Setup { watched_settings: session.names, ..request.setup(&rendered, &run.started_at) };
    let (program, schema) = judge(engine, request, &rendered, &setup, &run.steps)?;
    for (record, step) in run.steps.iter_mut().zip(&program.steps) {
        let kind = StepKind::of(&step.task).unwrap_or(record.kind);
        if record.state == StepState::Started && kind == StepKind::Aggregate && record.kind != kind {
            return Err(Error::refused(
                format!("step `{}` has changed rows already, and cannot become an aggregate", step.name),
                "give the new statement a step of its own",
            ));
        }
        record.kind = kind;
    }
    let admitted = Admitted { rendered, program, run, setup, schema, is_resumed: earlier.is_some(), resets, removals };
    checks::all(engine, request, &admitted)?;
    Ok(Some(admitted))
}

/// Checks the steps that have not finished. The schema's fingerprints are taken first, so that a change in between
/// is seen as one that came after.
fn judge(
    engine: &dyn Engine,
    request: &Request,
    rendered: &Rendered,
    setup: &Setup,
    steps: &[StepRecord],
) -> Result<(Program, Fingerprints), Error> {
    let schema = if engine.exists() {
        engine.connect(&setup.for_checks()).and_then(|mut connection| connection.fingerprints(None))
    } else {
        Ok(Fingerprints::new())
    };
    let finished: Vec<_> = steps.iter().map(|step| step.state == StepState::Done).collect();
    // What is wrong with a file or a setting is said best by the check.
    let program = request.check(engine, rendered, setup, &finished)?;
    Ok((program, schema?))
}

/// A value that was set for a parameter with no default need not be set again to resume.
fn values(request: &Request, earlier: Option<&RunRecord>) -> Result<Values, Error> {
    let params = &request.job.params;
    let mut saved = earlier.map(|run| run.values.clone()).unwrap_or_default();
    if request.job.repeatable && earlier.is_some() {
        // New values are for the next run, but a mistake in them is refused now.
        let mut values = bind(params, request.settings, &saved)?;
        let has_new_values = values.iter().any(|(name, value)| saved.get(name).is_some_and(|saved| saved != value));
        if let Some(step) = request.options.redo.as_ref().filter(|_| has_new_values && !request.settings.is_empty()) {
            return Err(Error::refused(
                format!("--redo {step} repeats a step of the last run with that run's values, and --set gives others"),
                "leave --set out to redo the step, or leave --redo out to start a run with the new values",
            ));
        }
        values.iter_mut().for_each(|(name, value)| *value = saved.remove(name).unwrap_or(value.clone()));
        return Ok(values);
    }
    saved.retain(|name, _| params.iter().any(|param| param.name.value == *name && param.default.is_none()));
    Ok(bind(params, request.settings, &saved)?)
}

fn step_record(rendered: &Rendered, index: usize, earlier: Option<&RunRecord>) -> StepRecord {
    let name = |index: usize| rendered.job.steps[index].name.value.clone();
    let stored = earlier.and_then(|run| run.steps.iter().find(|step| step.name.eq_ignore_ascii_case(&name(index))));
    StepRecord {
        name: name(index),
        waits_for: rendered.order.after(index).iter().copied().map(name).collect(),
        definition: rendered.definition(index),
        ..stored.cloned().unwrap_or_else(|| StepRecord { id: records::new_id(), ..StepRecord::default() })
    }
}

pub fn step_named(request: &Request, name: &str) -> Result<usize, Error> {
    let names = || request.job.steps.iter().map(|step| step.name.value.as_str());
    names().position(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let help = diagnostic::closest(name, names()).map(|known| format!("did you mean `{known}`?"));
        Error::refused(
            format!("the job has no step `{name}`"),
            help.unwrap_or_else(|| format!("its steps: {}", names().collect::<Vec<_>>().join(", "))),
        )
    })
}

/// The steps that `--redo` starts over: none if it is already under way.
fn redone(
    request: &Request,
    rendered: &Rendered,
    run: &RunRecord,
    earlier: Option<&RunRecord>,
) -> Result<Vec<i64>, Error> {
    let Some(name) = &request.options.redo else { return Ok(Vec::new()) };
    let first = step_named(request, name)?;
    if earlier.is_some_and(|run| run.redoing.as_ref() == Some(name)) {
        return Ok(Vec::new());
    }
    if run.steps[first].state != StepState::Done {
        return Err(Error::refused(
            format!("step `{name}` has not finished, so there is nothing to redo"),
            "leave --redo out to carry on",
        ));
    }
    Ok((0..run.steps.len())
        .filter(|step| *step == first || rendered.order.precedes(first, *step))
        .map(|step| run.steps[step].id)
        .collect())
}

fn store(connection: &mut dyn Connection, request: &Request, admitted: &Admitted) -> Result<(), Error> {
    let (run, options) = (&admitted.run, &request.options);
    records::bring_up_to_date(connection)?;
    runs::open(connection, run)?;
    let jobs = runs::jobs(connection)?;
    connection.announce_jobs(&jobs)?;
    admitted.removals.iter().try_for_each(|id| steps::remove(connection, *id))?;
    admitted.resets.iter().try_for_each(|id| steps::reset(connection, *id))?;
    for (place, step) in run.steps.iter().enumerate() {
        steps::define(connection, &run.job, run.number, place, step)?;
        if step.state != StepState::Started {
            continue;
        }
        chunks::requeue(connection, step.id, ChunkState::Failed, None)?;
        let only = options
            .only
            .as_ref()
            .filter(|(name, _)| name.eq_ignore_ascii_case(&step.name))
            .and_then(|(_, chunk)| *chunk);
        if options.retry_skipped || only.is_some() {
            chunks::requeue(connection, step.id, ChunkState::Skipped, only)?;
            skips::remove_requeued(connection, step.id)?;
        }
        if options.accept_skipped {
            steps::accept_skips(connection, step.id)?;
        }
    }
    Ok(())
}
