//! Decides whether `run` starts a new run, resumes one or is refused, and records that. Nothing is written until
//! every check has passed.

mod changes;

use rowmill_compiler::params::{Values, bind};
use rowmill_compiler::program::Task;
use rowmill_compiler::{Program, Rendered, diagnostic, listing, render};

use crate::engine::{Access, Connection, Engine, Setup};
use crate::records::chunks::{self, ChunkState};
use crate::records::runs::{self, RunRecord, RunState};
use crate::records::steps::{self, StepKind, StepRecord, StepState};
use crate::records::{self, skips};
use crate::{Error, FaultKind, Request};

pub struct Admitted<'a> {
    pub rendered: Rendered<'a>,
    pub program: Program,
    /// With a record for each step of the program, in the same order.
    pub run: RunRecord,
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
                run.steps.iter().map(|step| (step.id, step.state == StepState::Done)).collect::<Vec<_>>(),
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
    let mut run = RunRecord {
        job: job.name.clone(),
        number: earlier.map_or(last.map_or(1, |run| run.number + 1), |run| run.number),
        state: RunState::Running,
        values: rendered.values.clone(),
        settings: rendered.settings(),
        redoing: options.redo.clone(),
        started_at: earlier.map_or_else(records::now, |run| run.started_at.clone()),
        ended_at: None,
        error: None,
        steps: (0..job.steps.len()).map(|index| step_record(&rendered, index, earlier)).collect(),
    };
    let mut resets = redone(request, &rendered, &run, earlier)?;
    let mut removals = Vec::new();
    if let Some(earlier) = earlier {
        let is_changed = changes::review(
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
    run.steps.iter_mut().filter(|step| resets.contains(&step.id)).for_each(|step| step.state = StepState::Pending);
    let finished: Vec<_> = run.steps.iter().map(|step| step.state == StepState::Done).collect();
    let program = request.check(engine, &rendered, &finished)?;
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
    let admitted = Admitted { rendered, program, run, is_resumed: earlier.is_some(), resets, removals };
    check_reviewed(request, &admitted.program)?;
    check_means(engine, request, &admitted.program)?;
    check_sources(engine, request, &admitted)?;
    check_only(engine, request, &admitted)?;
    Ok(Some(admitted))
}

/// A value that was set for a parameter with no default need not be set again to resume.
fn values(request: &Request, earlier: Option<&RunRecord>) -> Result<Values, Error> {
    let params = &request.job.params;
    let mut saved = earlier.map(|run| run.values.clone()).unwrap_or_default();
    if request.job.repeatable && earlier.is_some() {
        // New values are for the next run, but a mistake in them is refused now.
        let mut values = bind(params, request.settings, &saved)?;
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

pub fn check_reviewed(request: &Request, program: &Program) -> Result<(), Error> {
    let Some(reviewed) = &request.options.reviewed else { return Ok(()) };
    let (reviewed, compiled) = listing::still_to_run(program, reviewed);
    if reviewed == compiled {
        return Ok(());
    }
    let help = "the job, its values or the schema have changed: write the file again with `rowmill compile -o`, and have it reviewed";
    Err(Error::differs(
        "the SQL about to run is not the reviewed SQL",
        ("reviewed", &reviewed),
        ("about to run", &compiled),
        help,
    ))
}

/// Whether the steps can have the programs and the workers that they need.
fn check_means(engine: &dyn Engine, request: &Request, program: &Program) -> Result<(), Error> {
    let most = request.options.max_workers.into_iter().chain(engine.capacity()?).min().unwrap_or(usize::MAX);
    for step in program.steps.iter().filter(|step| !matches!(step.task, Task::Finished)) {
        if let Some(pipe) = step.pass().and_then(|pass| pass.pipe()) {
            crate::pipe::locate(&pipe.command, request.folder)?;
        }
        let wanted = request.degree(step.pacing.degree);
        if let Some(percent) =
            step.pacing.degree.min_percent.filter(|percent| (most.min(wanted) * 100) < wanted * *percent as usize)
        {
            let message = format!("step `{}` needs {percent}% of {wanted} workers, and can have {most}", step.name);
            return Err(Error::refused(
                message,
                "raise --max-workers or the server's connection limit, or lower `degree` or its `min`",
            ));
        }
    }
    Ok(())
}

/// Whether the checkpoints of started steps still mean what they meant.
fn check_sources(engine: &dyn Engine, request: &Request, admitted: &Admitted) -> Result<(), Error> {
    for (record, step) in
        admitted.run.steps.iter().zip(&admitted.program.steps).filter(|(record, _)| record.state == StepState::Started)
    {
        let Some(pass) = step.pass() else { continue };
        let help = format!(
            "see which rows are done, narrow the filter to the others, and start over after `rowmill forget {} --force`",
            request.job.name
        );
        if let Some(walk) = record.walk.as_ref().filter(|walk| **walk != pass.order().to_string()) {
            return Err(Error::refused(
                format!(
                    "step `{}` was walking by {walk}, and the key of its source is now {}",
                    step.name,
                    pass.order()
                ),
                help,
            ));
        }
        if let Some(column) = record.digested.iter().find(|column| pass.route.table.column(column).is_none()) {
            let message = format!(
                "step `{}` cannot tell whether the rows that it picked have changed, since their column `{column}` is gone",
                step.name
            );
            return Err(Error::refused(message, help));
        }
        let mut connection = engine.connect(&request.setup(&admitted.rendered, ""))?;
        match record.witness.as_ref().map_or(Ok(()), |witness| connection.vouch(&pass.route, witness)) {
            Err(fault) if fault.kind == FaultKind::Fatal => {
                return Err(Error::refused(format!("step `{}` cannot carry on: {fault}", step.name), help));
            }
            other => other?,
        }
    }
    Ok(())
}

fn check_only(
    engine: &dyn Engine,
    request: &Request,
    Admitted { program, run, rendered, .. }: &Admitted,
) -> Result<(), Error> {
    let Some((name, chunk)) = &request.options.only else { return Ok(()) };
    let index = step_named(request, name)?;
    let refuse = |message: String| {
        Err(Error::refused(message, "leave --only out to run all that is left, or see `rowmill status`"))
    };
    if let Some(earlier) = (0..run.steps.len())
        .find(|earlier| program.order.precedes(*earlier, index) && run.steps[*earlier].state != StepState::Done)
    {
        return refuse(format!("step `{name}` waits for step `{}`, which has not finished", run.steps[earlier].name));
    }
    if run.steps[index].state == StepState::Done {
        return Err(Error::refused(format!("step `{name}` has finished"), format!("run it anew with --redo {name}")));
    }
    let Some(number) = *chunk else { return Ok(()) };
    let is_planned = run.steps[index].state == StepState::Started;
    let (step, mut connection) = (&program.steps[index], engine.connect(&request.setup(rendered, &run.started_at))?);
    let chunks = if is_planned { chunks::of_step(&mut *connection, run.steps[index].id)? } else { Vec::new() };
    let count = if is_planned {
        chunks.len()
    } else {
        step.pass().map_or(Ok(1), |pass| {
            crate::plan::cut_up(&mut *connection, pass, step, request).map(|chunks| chunks.len())
        })?
    };
    let is_next = number == 1 + chunks.iter().take_while(|chunk| chunk.state.has_ended()).count();
    match (chunks.get(number - 1), step.pass().and_then(|pass| pass.minds_order.as_ref())) {
        _ if number > count => refuse(format!("step `{name}` has no chunk {number}; it has {count}")),
        (Some(chunk), _) if chunk.state == ChunkState::Done => {
            refuse(format!("chunk {number} of step `{name}` has finished"))
        }
        (Some(chunk), _) if chunk.state == ChunkState::Skipped => Ok(()),
        (_, Some(reason)) if !is_next => {
            refuse(format!("the chunks of step `{name}` must run in order, since it {reason}"))
        }
        _ => Ok(()),
    }
}

fn store(connection: &mut dyn Connection, request: &Request, admitted: &Admitted) -> Result<(), Error> {
    let (run, options) = (&admitted.run, &request.options);
    if !records::exist(connection)? {
        records::create(connection)?;
    }
    runs::open(connection, run)?;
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
