//! From a request and the job's last run to a run that is recorded as under way.

use rowmill_compiler::{Rendered, has_ddl_to_try, render};

use super::amendment::{self, StepChanges};
use super::compile::{self, Compilation};
use super::succession::{self, Succession};
use super::{Admitted, abandon, checks, step_named, values};
use crate::base::{Error, Request};
use crate::db::{Access, Connection, Setup};
use crate::engine::Engine;
use crate::records::chunks::{self, ChunkState};
use crate::records::format::Format;
use crate::records::runs::{self, RunRecord, RunState};
use crate::records::steps::{self, StepRecord, StepState};
use crate::records::undo;
use crate::records::{self, StepId, migration, skips};
use crate::steps::online::removal;
use crate::steps::undo::erase_in_batches;

/// A run that has passed every check, and what is to change in the records for it.
struct Decision<'a> {
    admitted: Admitted<'a>,
    changes: StepChanges,
    /// The unfinished run that this one takes the place of.
    abandoned: Option<RunRecord>,
}

/// Absent if the job is finished and there is nothing to do.
pub fn admit<'a>(engine: &dyn Engine, request: &Request<'a>) -> Result<Option<Admitted<'a>>, Error> {
    // Another process may move the job on while this one decides, and then it decides again.
    loop {
        let last = last_run(engine, request)?;
        let decision = match decide(engine, request, last.as_ref()) {
            Ok(Some(decision)) => decision,
            Ok(None) => return Ok(None),
            Err(_)
                if !engine.writers().is_single()
                    && has_moved_on(last.as_ref(), last_run(engine, request)?.as_ref()) =>
            {
                continue;
            }
            Err(error) => return Err(error),
        };
        if let Some(abandoned) = &decision.abandoned {
            abandon::prepare(engine, abandoned, request.job.undoes().is_some())?;
        }
        if let Some(last) = last.as_ref().filter(|_| decision.admitted.replaces_saved_changes()) {
            erase_in_batches(engine, last)?;
        }
        // What an online change has made is too big to drop in the transaction that follows.
        let is_given_up = |step: &&StepRecord| {
            decision.abandoned.is_some()
                || decision.changes.resets.contains(&step.id)
                || decision.changes.removals.contains(&step.id)
        };
        for step in last.iter().flat_map(|last| &last.steps).filter(|step| step.may_have_built()).filter(is_given_up) {
            removal::discard(engine, step.id)?;
        }
        let is_stored = engine.connect(&Setup::default())?.in_transaction(Access::Records, |connection| {
            if last.is_none() {
                check_records_location(engine, request)?;
            }
            if has_moved_on(last.as_ref(), runs::last(connection, &request.job.name)?.as_ref()) {
                return Ok(false);
            }
            store(engine, connection, request, &decision)?;
            Ok::<_, Error>(true)
        })?;
        if is_stored {
            if request.options.same_keys {
                renew_key_fingerprints(engine, &decision.admitted)?;
            }
            return Ok(Some(decision.admitted));
        }
    }
}

fn last_run(engine: &dyn Engine, request: &Request) -> Result<Option<RunRecord>, Error> {
    if !engine.exists() {
        return Ok(None);
    }
    runs::last(&mut *engine.connect(&Setup::default())?, &request.job.name)
}

/// Whether the job's last run has changed in anything that a decision rests on.
fn has_moved_on(then: Option<&RunRecord>, now: Option<&RunRecord>) -> bool {
    let (Some(then), Some(now)) = (then, now) else { return then.is_some() != now.is_some() };
    let is_same_step = |(then, now): (&StepRecord, &StepRecord)| {
        then.id == now.id && then.revision == now.revision && then.progress() == now.progress()
    };
    then.number != now.number
        || (then.state == RunState::Done) != (now.state == RunState::Done)
        || then.steps.len() != now.steps.len()
        || !then.steps.iter().zip(&now.steps).all(is_same_step)
}

fn check_records_location(engine: &dyn Engine, request: &Request) -> Result<(), Error> {
    let job = request.job;
    if engine.for_job(&job.name, Some(job))?.records_location() != engine.records_location() {
        let message = format!("another role has just started job `{}`, with records of its own", job.name);
        return Err(Error::refused(message, "run the same command again"));
    }
    Ok(())
}

/// Absent if there is nothing to do.
fn decide<'a>(
    engine: &dyn Engine,
    request: &Request<'a>,
    last: Option<&RunRecord>,
) -> Result<Option<Decision<'a>>, Error> {
    let job = request.job;
    let Succession { resumed, abandoned } = Succession::of(request, last)?;
    let values = match last.filter(|_| job.undoes().is_some()) {
        Some(last) => last.values.clone(),
        None => values::for_run(request, resumed)?,
    };
    let rendered = render(job, values, &engine.name())?;
    let session = engine.session_settings(&rendered)?;
    let mut run = RunRecord {
        job: job.name.clone(),
        number: resumed.map_or(last.map_or(1, |last| last.number + 1), |resumed| resumed.number),
        state: RunState::Running,
        job_text: Some(job.text.clone()),
        values: rendered.values.clone(),
        settings: rendered.clauses() + &session.path_and_zone,
        session: Some(session.comparable_with(resumed.and_then(|run| run.session.as_deref()))),
        redoing: request.options.redo.clone(),
        has_saved_changes: job.undoable || job.undoes().is_some(),
        undoes: job.undoes().map(|saved| saved.run),
        started_at: resumed.map_or_else(|| engine.now(), |run| Ok(run.started_at.clone()))?,
        ended_at: None,
        error: None,
        steps: (0..rendered.step_names().len()).map(|index| step_record(&rendered, index, resumed)).collect(),
    };
    let mut changes = StepChanges { resets: steps_to_redo(request, &rendered, &run, resumed)?, removals: Vec::new() };
    if let Some(resumed) = resumed {
        let is_amended =
            amendment::review(&mut *engine.connect(&Setup::default())?, request, resumed, &run, &mut changes)?;
        if resumed.state == RunState::Done && !is_amended && changes.resets.is_empty() {
            return Ok(None);
        }
        succession::check_saves_as_before(request, resumed)?;
        amendment::revise_steps(job.dialect, resumed, &mut run, &changes);
    }
    let setup = Setup { watched_settings: session.names, ..Setup::for_job(request, &rendered, &run.started_at) };
    let Compilation { program, schemas } = compile::with_schema(engine, request, &rendered, &setup, &run.steps)?;
    let progress: Vec<_> = run.steps.iter().map(StepRecord::progress).collect();
    let needs_foresight = !request.options.has_tried_ddl || request.options.reviewed.is_some();
    let foreseen = if needs_foresight && has_ddl_to_try(&rendered, &progress) {
        Some(compile::foreseen(engine, request, &rendered, &setup, &progress)?)
    } else {
        None
    };
    amendment::set_step_kinds(&mut run, &program)?;
    let leaves_rows_to_next_run = match resumed {
        Some(resumed) if job.repeatable && !request.options.retry_skipped => {
            waits_only_for_changed_rows(engine, resumed)?
        }
        _ => false,
    };
    let admitted = Admitted {
        rendered,
        program,
        foreseen,
        run,
        setup,
        schemas,
        is_resumed: resumed.is_some(),
        leaves_rows_to_next_run,
    };
    checks::all(engine, request, &admitted)?;
    Ok(Some(Decision { admitted, changes, abandoned: abandoned.cloned() }))
}

/// Whether a run has gone as far as it can, and all that it has skipped are saved rows that have changed.
fn waits_only_for_changed_rows(engine: &dyn Engine, run: &RunRecord) -> Result<bool, Error> {
    // Records of format 1 have no such skips, and no job text.
    if run.state != RunState::Skipped || run.job_text.is_none() {
        return Ok(false);
    }
    let connection = &mut *engine.connect(&Setup::default())?;
    for step in run.steps.iter().filter(|step| step.state == StepState::Started) {
        if !skips::are_only_of_changed_rows(connection, step.id, step.last_accepted_skip)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A step as the job file has it now, with the progress that the resumed run has stored under its name.
fn step_record(rendered: &Rendered, index: usize, resumed: Option<&RunRecord>) -> StepRecord {
    let names = rendered.step_names();
    let name = |index: usize| names[index].to_owned();
    let stored = resumed.and_then(|run| run.steps.iter().find(|step| step.name.eq_ignore_ascii_case(&name(index))));
    let new = || StepRecord { id: StepId(records::random_id()), ..StepRecord::default() };
    StepRecord {
        name: name(index),
        waits_for: rendered.order.after(index).iter().copied().map(name).collect(),
        definition: rendered.definition(index),
        ..stored.cloned().unwrap_or_else(new)
    }
}

/// The step that `--redo` names and those after it, unless that redo is already under way.
fn steps_to_redo(
    request: &Request,
    rendered: &Rendered,
    run: &RunRecord,
    resumed: Option<&RunRecord>,
) -> Result<Vec<StepId>, Error> {
    let Some(name) = &request.options.redo else { return Ok(Vec::new()) };
    let first = step_named(rendered, name)?;
    if resumed.is_some_and(|run| run.redoing.as_ref() == Some(name)) {
        return Ok(Vec::new());
    }
    if !run.steps[first].is_done() {
        return Err(Error::refused(
            format!("step `{name}` has not finished, so there is nothing to redo"),
            "leave --redo out to carry on",
        ));
    }
    let redone = (0..run.steps.len()).filter(|step| *step == first || rendered.order.precedes(first, *step));
    Ok(redone.map(|step| run.steps[step].id).collect())
}

fn store(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    request: &Request,
    decision: &Decision,
) -> Result<(), Error> {
    let run = &decision.admitted.run;
    migration::bring_up_to_date(engine, connection)?;
    if let Some(abandoned) = &decision.abandoned {
        abandon::store(connection, abandoned)?;
    }
    if decision.admitted.replaces_saved_changes() {
        undo::drop_all(connection, &run.job)?;
        if run.has_saved_changes {
            undo::create_batches_table(engine, connection, &run.job)?;
        }
    }
    runs::open(connection, run)?;
    runs::remove_old(connection, run)?;
    let jobs = runs::jobs(connection)?;
    engine.announce_jobs(connection, &jobs)?;
    for id in &decision.changes.removals {
        steps::remove(connection, *id, Format::CURRENT)?;
    }
    for id in &decision.changes.resets {
        steps::reset(connection, *id)?;
    }
    for (index, step) in run.steps.iter().enumerate() {
        steps::define(connection, &run.job, run.number, index, step)?;
        if step.state == StepState::Started {
            requeue_chunks(connection, request, step)?;
            if request.options.accept_skipped || decision.admitted.leaves_rows_to_next_run {
                steps::accept_skips(connection, step.id)?;
            }
        }
    }
    Ok(())
}

/// Takes the sources as they are now for those that the checkpoints are about.
fn renew_key_fingerprints(engine: &dyn Engine, admitted: &Admitted) -> Result<(), Error> {
    engine.connect(&admitted.setup.for_checks())?.in_transaction(Access::Records, |connection| {
        for (record, step) in admitted.run.steps.iter().zip(&admitted.program.steps) {
            if let Some(chunked) = step.chunked()
                && record.key_fingerprint.is_some()
            {
                let fingerprint = engine.key_verifier().fingerprint(connection, &chunked.keyed, None)?;
                steps::set_key_fingerprint(connection, record.id, &fingerprint)?;
            }
        }
        Ok(())
    })
}

/// Puts a started step's failed chunks back in the queue, and those that it has skipped if the flags ask for that.
fn requeue_chunks(connection: &mut dyn Connection, request: &Request, step: &StepRecord) -> Result<(), Error> {
    let options = &request.options;
    chunks::requeue(connection, step.id, ChunkState::Failed, None)?;
    let only_chunk = match &options.only {
        Some(only) if only.step.eq_ignore_ascii_case(&step.name) => only.chunk,
        _ => None,
    };
    if options.retry_skipped || only_chunk.is_some() {
        chunks::requeue(connection, step.id, ChunkState::Skipped, only_chunk)?;
        skips::remove_requeued(connection, step.id)?;
    }
    Ok(())
}
