//! Reads a live run's records again, and judges its job again: after its own DDL, after someone else's, or when the
//! database has lost commits.

use rowmill_compiler::Program;
use rowmill_compiler::generate::BatchRows;
use rowmill_compiler::program::{Step, Task};

use super::{Admitted, checks, judge};
use crate::base::{Error, Request};
use crate::db::{Access, Connection, Setup};
use crate::engine::{Engine, settings_part};
use crate::records;
use crate::records::steps::{self, StepKind, StepRecord, StepState};

pub fn reload(engine: &dyn Engine, request: &Request, admitted: &mut Admitted) -> Result<(), Error> {
    let mut connection = engine.connect(&Setup::default())?;
    admitted.run.steps = stored_steps(&mut *connection, admitted)?;
    let (program, schema) = loop {
        let judged = judge(engine, request, &admitted.rendered, &admitted.setup, &admitted.run.steps);
        if judged.is_ok() {
            break judged?;
        }
        // Another host may have gone further in the meantime.
        let steps = stored_steps(&mut *connection, admitted)?;
        let is_done = |step: &StepRecord| step.state == StepState::Done;
        if steps.iter().map(is_done).eq(admitted.run.steps.iter().map(is_done)) {
            break judged?;
        }
        admitted.run.steps = steps;
    };
    if schema.get(&settings_part()) != admitted.schema.get(&settings_part()) {
        return Err(Error::refused(
            "the settings of the role, the database or the server have changed under the run",
            "the same command shows which; put them back, or name the old values in PGOPTIONS",
        ));
    }
    if request.options.reviewed.is_some() {
        check_still_reviewed(&admitted.program, &program)?;
    }
    admitted.program = program;
    admitted.schema = schema;
    checks::of_database(engine, request, admitted)?;
    let Admitted { run, program, .. } = admitted;
    for (place, (record, step)) in run.steps.iter_mut().zip(&program.steps).enumerate() {
        if let (StepKind::Unknown, Some(kind)) = (record.kind, StepKind::of(&step.task)) {
            record.kind = kind;
            connection
                .within(Access::Write, |connection| steps::define(connection, &run.job, run.number, place, record))?;
        }
    }
    Ok(())
}

/// Fails if they are no longer the steps that were admitted.
fn stored_steps(connection: &mut dyn Connection, admitted: &Admitted) -> Result<Vec<StepRecord>, Error> {
    connection.within(Access::Read, |connection| {
        let load = |known: &StepRecord| match steps::load(connection, known.id)? {
            stored if stored.revision == known.revision => Ok(stored),
            _ => Err(records::replaced().into()),
        };
        admitted.run.steps.iter().map(load).collect()
    })
}

/// A step that was waiting for the job's own DDL was reviewed as it is written.
fn check_still_reviewed(reviewed: &Program, now: &Program) -> Result<(), Error> {
    let statements = |step: &Step| match &step.task {
        Task::Chunked(chunked) => Some(chunked.statements(BatchRows::Review).join(";\n") + ";\n"),
        _ => None,
    };
    for (before, after) in reviewed.steps.iter().zip(&now.steps) {
        if let (Some(old), Some(new)) = (statements(before), statements(after))
            && old != new
        {
            return Err(Error::differs(
                format!("the schema has changed, and the SQL of step `{}` is no longer the reviewed SQL", after.name),
                ("reviewed", &old),
                ("about to run", &new),
                "write the file again with `rowmill compile -o`, and have it reviewed",
            ));
        }
    }
    Ok(())
}
