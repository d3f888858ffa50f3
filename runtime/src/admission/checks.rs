//! What can refuse a run of a job that is sound in itself.

use rowmill_compiler::Program;
use rowmill_compiler::program::{Task, listing};

use super::{Admitted, step_named, stored_types};
use crate::base::{Error, FaultKind, Request};
use crate::engine::{Engine, Surroundings};
use crate::records::chunks::{self, ChunkState};
use crate::records::steps::StepState;

pub fn all(engine: &dyn Engine, request: &Request, admitted: &Admitted) -> Result<(), Error> {
    check_reviewed(engine, request, admitted)?;
    check_workers(engine, request, &admitted.program)?;
    check_only(engine, request, admitted)?;
    of_database(engine, request, admitted)
}

/// Those that are made again when the database changes under a live run.
pub fn of_database(engine: &dyn Engine, request: &Request, admitted: &Admitted) -> Result<(), Error> {
    let Admitted { rendered, program, run, setup, .. } = admitted;
    for pipe in program.steps.iter().filter_map(|step| step.chunked()?.pipe()) {
        crate::pipe::locate(&pipe.command, request.folder)?;
    }
    check_sources(engine, request, admitted)?;
    engine.check_surroundings(&Surroundings { rendered, program, steps: &run.steps, setup })
}

fn check_reviewed(
    engine: &dyn Engine,
    request: &Request,
    Admitted { program, rendered, setup, .. }: &Admitted,
) -> Result<(), Error> {
    let Some(reviewed) = &request.options.reviewed else { return Ok(()) };
    let open = |whole: &Program| listing::still_to_run(program, &listing::listing(whole));
    let (reviewed, compiled) = (listing::still_to_run(program, reviewed), open(program));
    // On PostgreSQL, a step that was waiting for the job's own DDL was reviewed as it is written.
    let is_as_written = || {
        let fresh = request.check(engine, rendered, setup, &vec![false; program.steps.len()]);
        fresh.is_ok_and(|fresh| open(&fresh) == reviewed)
    };
    if reviewed == compiled || (engine.dialect().is_postgres() && is_as_written()) {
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

/// Whether the steps can have the workers that they need.
fn check_workers(engine: &dyn Engine, request: &Request, program: &Program) -> Result<(), Error> {
    let most = request.options.max_workers.into_iter().chain(engine.capacity()?).min().unwrap_or(usize::MAX);
    for step in program.steps.iter().filter(|step| !matches!(step.task, Task::Finished)) {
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
    for (record, step) in admitted.run.steps.iter().zip(&admitted.program.steps) {
        let Some(chunked) = step.chunked() else { continue };
        // What `filter once` has saved for a step that has not started is saved again on SQLite.
        let saves_again = !engine.is_shared()
            && chunked.saved_keys.as_ref().is_some_and(|saved_keys| saved_keys.filter_once.is_some());
        if record.state == StepState::Pending && (record.walk.is_none() || saves_again) {
            continue;
        }
        let help = format!(
            "see which rows are done, narrow the filter to the others, and start over after `rowmill forget {} --force`",
            request.job.name
        );
        if let Some(walk) = record.walk.as_ref().filter(|walk| **walk != chunked.order().to_string()) {
            return Err(Error::refused(
                format!(
                    "step `{}` was walking by {walk}, and the key of its source is now {}",
                    step.name,
                    chunked.order()
                ),
                help,
            ));
        }
        if let Some(column) = record.digested.iter().find(|column| chunked.keyed.table.column(column).is_none()) {
            let message = format!(
                "step `{}` cannot tell whether the rows that it picked have changed, since their column `{column}` is gone",
                step.name
            );
            return Err(Error::refused(message, help));
        }
        let types = stored_types(chunked);
        for (what, was) in &record.types {
            if let Some(now) = types.get(what).filter(|now| *now != was) {
                let message = format!("step `{}` cannot carry on: {what} was {was}, and is now {now}", step.name);
                return Err(Error::refused(message, help));
            }
        }
        let mut connection = engine.connect(&admitted.setup.for_checks())?;
        match record.witness.as_ref().map_or(Ok(()), |witness| connection.vouch(&chunked.keyed, witness)) {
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
    Admitted { program, run, setup, .. }: &Admitted,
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
    let (step, mut connection) = (&program.steps[index], engine.connect(setup)?);
    let chunks = if is_planned { chunks::of_step(&mut *connection, run.steps[index].id)? } else { Vec::new() };
    let count = if is_planned {
        chunks.len()
    } else {
        step.chunked().map_or(Ok(1), |chunked| {
            crate::commands::plan::cut_up(&mut *connection, chunked, step, request).map(|chunks| chunks.len())
        })?
    };
    let is_next = number == 1 + chunks.iter().take_while(|chunk| chunk.state.has_ended()).count();
    match (chunks.get(number - 1), step.chunked().and_then(|chunked| chunked.order_reason.as_ref())) {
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
