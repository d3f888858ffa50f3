//! What can refuse a run of a job that is sound in itself.

use rowmill_compiler::Program;
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::program::{StepBody, listing};

use super::{Admitted, online, step_named};
use crate::base::{Error, FaultKind, Only, Request};
use crate::chunking::approach;
use crate::chunking::planner::Planner;
use crate::engine::{Engine, PlannedRun};
use crate::pipe;
use crate::records::chunks::{self, ChunkState};
use crate::records::steps::{StepRecord, StepState};
use crate::steps::{self, SAVED_BY_REWRITE};

const START_OVER: &str = "see which rows are done, narrow the filter to the others, and start over with --abandon";

pub fn all(engine: &dyn Engine, request: &Request, admitted: &Admitted) -> Result<(), Error> {
    if let Some(reviewed) = &request.options.reviewed {
        check_reviewed(admitted, reviewed)?;
    }
    check_workers(engine, request, &admitted.program)?;
    if let Some(only) = &request.options.only {
        check_only(engine, request, admitted, only)?;
    }
    check_database(engine, request, admitted, request.options.same_keys)
}

/// Those that are made again when the database changes under a live run.
pub fn of_database(engine: &dyn Engine, request: &Request, admitted: &Admitted) -> Result<(), Error> {
    check_database(engine, request, admitted, false)
}

fn check_database(
    engine: &dyn Engine,
    request: &Request,
    admitted: &Admitted,
    may_trust_keys: bool,
) -> Result<(), Error> {
    let Admitted { rendered, program, run, setup, .. } = admitted;
    for pipe in program.steps.iter().filter_map(|step| step.chunked()?.pipe()) {
        pipe::locate(&pipe.command, request.folder)?;
    }
    for (record, step) in run.steps.iter().zip(&program.steps).filter(|(_, step)| !step.is_online()) {
        let Some(chunked) = step.chunked().filter(|chunked| has_stored_keys(engine, record, chunked)) else { continue };
        let chunked = &record.resumed(chunked);
        if let Some(message) = why_checkpoints_are_void(record, chunked) {
            return Err(Error::refused(message, START_OVER));
        }
        if !may_trust_keys {
            check_keys(engine, admitted, record, chunked)?;
        }
    }
    engine.check_environment(&PlannedRun { rendered, program, steps: &run.steps, setup })?;
    online::check(engine, request, admitted)
}

fn check_reviewed(admitted: &Admitted, reviewed: &str) -> Result<(), Error> {
    let (reviewed, about_to_run) =
        listing::comparable(admitted.foreseen.as_ref().unwrap_or(&admitted.program), reviewed);
    if reviewed == about_to_run {
        return Ok(());
    }
    Err(Error::differs(
        "the SQL about to run is not the reviewed SQL",
        ("reviewed", &reviewed),
        ("about to run", &about_to_run),
        "the job, its values or the schema have changed: write the file again with `rowmill compile -o`, and have it reviewed",
    ))
}

/// Whether the steps can have the workers that they need.
fn check_workers(engine: &dyn Engine, request: &Request, program: &Program) -> Result<(), Error> {
    let most = engine.writers().most_workers(request.options.max_workers)?;
    for step in program.steps.iter().filter(|step| !matches!(step.body, StepBody::Finished)) {
        let wanted = request.degree(step);
        if let Some(percent) = step.pacing.degree.min_percent
            && most.min(wanted) * 100 < wanted * percent as usize
        {
            return Err(Error::refused(
                format!("step `{}` needs {percent}% of {wanted} workers, and can have {most}", step.name),
                "raise --max-workers, `ulimit -n` or the server's connection limit, or lower `degree` or its `min`",
            ));
        }
    }
    Ok(())
}

fn has_stored_keys(engine: &dyn Engine, record: &StepRecord, chunked: &ChunkedStep) -> bool {
    // With a single writer, what has been saved from a snapshot for a step that has not started is saved again.
    let saves_again =
        engine.writers().is_single() && (chunked.filter_once().is_some() || chunked.saved_result().is_some());
    record.state != StepState::Pending || (record.key_order.is_some() && !saves_again)
}

/// Says so if what a step has stored no longer means what it meant.
fn why_checkpoints_are_void(record: &StepRecord, chunked: &ChunkedStep) -> Option<String> {
    let name = &record.name;
    let types = steps::stored_types(chunked);
    if record.types.get(SAVED_BY_REWRITE) != types.get(SAVED_BY_REWRITE) {
        return Some(format!(
            "step `{name}` cannot carry on as it began: its SQL or the schema has changed what it must save before its first change"
        ));
    }
    let order = chunked.order().to_string();
    if let Some(stored) = &record.key_order
        && *stored != order
    {
        return Some(format!("step `{name}` was walking by {stored}, and the key of its source is now {order}"));
    }
    if let Some(column) = record.digested_columns.iter().find(|column| chunked.keyed.table.column(column).is_none()) {
        return Some(format!(
            "step `{name}` cannot tell whether the rows that it picked have changed, since their column `{column}` is gone"
        ));
    }
    let terms = chunked.search.as_ref().map_or(&[][..], |search| &search.statement_terms);
    let is_kept = |old: &&String| terms.iter().any(|new| chunked.keyed.key.dialect.same_tokens(old, new));
    if let Some(term) = record.narrowed_by.iter().flatten().find(|term| !is_kept(term)) {
        return Some(format!(
            "step `{name}` has left out the rows for which `{term}` is false, and no longer has that term"
        ));
    }
    let needs_saved_places = chunked.saved_keys.is_some() && chunked.keyed.row_key.is_by_storage();
    if needs_saved_places && record.state == StepState::Started && !record.has_saved_all {
        return Some(format!(
            "step `{name}` no longer deletes its rows, and with no key it cannot tell which it has had"
        ));
    }
    for (what, was) in &record.types {
        if let Some(now) = types.get(what)
            && now != was
        {
            return Some(format!("step `{name}` cannot carry on: {what} was {was}, and is now {now}"));
        }
    }
    None
}

/// Refuses a step whose source's keys may have come to name other rows.
fn check_keys(
    engine: &dyn Engine,
    admitted: &Admitted,
    record: &StepRecord,
    chunked: &ChunkedStep,
) -> Result<(), Error> {
    let Some(fingerprint) = &record.key_fingerprint else { return Ok(()) };
    let mut connection = engine.connect(&admitted.setup.for_checks())?;
    match engine.key_verifier().verify(&mut *connection, &chunked.keyed, fingerprint) {
        Err(fault) if fault.kind == FaultKind::Fatal => Err(Error::refused(
            format!("step `{}` cannot carry on: {fault}", record.name),
            format!("if you know that every row has kept its key, add --same-keys; else {START_OVER}"),
        )),
        verified => Ok(verified?),
    }
}

fn refuse_only(message: String) -> Error {
    Error::refused(message, "leave --only out to run all that is left, or see `rowmill status`")
}

/// Whether the step or the chunk that `--only` names can run by itself.
fn check_only(engine: &dyn Engine, request: &Request, admitted: &Admitted, only: &Only) -> Result<(), Error> {
    let name = &only.step;
    let index = step_named(&admitted.rendered, name)?;
    for (earlier, record) in admitted.run.steps.iter().enumerate() {
        if admitted.program.order.precedes(earlier, index) && !record.is_done() {
            return Err(refuse_only(format!("step `{name}` waits for step `{}`, which has not finished", record.name)));
        }
    }
    if admitted.run.steps[index].is_done() {
        return Err(Error::refused(format!("step `{name}` has finished"), format!("run it anew with --redo {name}")));
    }
    let Some(number) = only.chunk else { return Ok(()) };
    let states = chunk_states(engine, request, admitted, index)?;
    let is_next = number == 1 + states.iter().take_while(|state| state.has_ended()).count();
    let order_reason = admitted.program.steps[index].chunked().and_then(|chunked| chunked.order_reason.as_ref());
    match (states.get(number - 1), order_reason) {
        (None, _) => Err(refuse_only(format!("step `{name}` has no chunk {number}; it has {}", states.len()))),
        (Some(ChunkState::Done), _) => Err(refuse_only(format!("chunk {number} of step `{name}` has finished"))),
        (Some(ChunkState::Skipped), _) => Ok(()),
        (_, Some(reason)) if !is_next => {
            Err(refuse_only(format!("the chunks of step `{name}` must run in order, since it {reason}")))
        }
        _ => Ok(()),
    }
}

/// The state of each chunk that a step has, or would have if it were planned now.
fn chunk_states(
    engine: &dyn Engine,
    request: &Request,
    admitted: &Admitted,
    index: usize,
) -> Result<Vec<ChunkState>, Error> {
    let step = &admitted.program.steps[index];
    let record = &admitted.run.steps[index];
    let mut connection = engine.connect(&admitted.setup)?;
    if record.state == StepState::Started {
        return Ok(chunks::of_step(&mut *connection, record.id)?.iter().map(|chunk| chunk.state).collect());
    }
    let degree = request.degree(step);
    let count = match step.chunked() {
        Some(chunked) => {
            let approach = &approach::choose(engine, &mut *connection, chunked, &step.pacing)?;
            Planner { engine, approach, pacing: &step.pacing, degree }.chunks(&mut *connection)?.len()
        }
        None => 1,
    };
    Ok(vec![ChunkState::Pending; count])
}
