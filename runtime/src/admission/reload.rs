//! Reads a live run's records again, and compiles its job again: after its own DDL, after someone else's, or when the
//! database has lost commits.

use rowmill_compiler::Program;
use rowmill_compiler::generate::{BatchRows, ChunkedStep};

use super::compile::{self, Compilation};
use super::{Admitted, checks};
use crate::base::{Error, Fault, Request};
use crate::db::{Access, Connection, Setup};
use crate::engine::{Engine, SchemaPart};
use crate::records::steps::{self, StepKind, StepRecord};

pub fn reload(engine: &dyn Engine, request: &Request, admitted: &mut Admitted) -> Result<(), Error> {
    let mut connection = engine.connect(&Setup::default())?;
    let Compilation { program, schemas } = compile_again(engine, &mut *connection, request, admitted)?;
    if schemas[0].get(&SchemaPart::Settings) != admitted.schemas[0].get(&SchemaPart::Settings) {
        return Err(Error::refused(
            "the settings of the role, the database or the server have changed under the run",
            "the same command shows which; put them back, or name the old values in PGOPTIONS",
        ));
    }
    if request.options.reviewed.is_some() {
        for reviewed in admitted.foreseen.iter().chain([&admitted.program]) {
            check_still_reviewed(reviewed, &program)?;
        }
    }
    admitted.program = program;
    admitted.schemas = schemas;
    checks::of_database(engine, request, admitted)?;
    Ok(store_new_kinds(&mut *connection, admitted)?)
}

/// Brings the steps' records up to date, and compiles those that have not finished.
fn compile_again(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    request: &Request,
    admitted: &mut Admitted,
) -> Result<Compilation, Error> {
    admitted.run.steps = load_steps(connection, &admitted.run.steps)?;
    loop {
        let error =
            match compile::with_schema(engine, request, &admitted.rendered, &admitted.setup, &admitted.run.steps) {
                Ok(compilation) => return Ok(compilation),
                Err(error) => error,
            };
        // Another process may have finished a step meanwhile, and changed the schema with it.
        let steps = load_steps(connection, &admitted.run.steps)?;
        if steps.iter().map(StepRecord::progress).eq(admitted.run.steps.iter().map(StepRecord::progress)) {
            return Err(error);
        }
        admitted.run.steps = steps;
    }
}

/// Fails if they are no longer the steps that were admitted.
fn load_steps(connection: &mut dyn Connection, known: &[StepRecord]) -> Result<Vec<StepRecord>, Fault> {
    connection.in_transaction(Access::Read, |connection| {
        let mut loaded = Vec::new();
        for known in known {
            let stored = steps::load(connection, known.id)?;
            if stored.revision != known.revision {
                return Err(steps::replaced());
            }
            loaded.push(stored);
        }
        Ok(loaded)
    })
}

/// Records the kind of each step that has now been compiled for the first time.
fn store_new_kinds(connection: &mut dyn Connection, admitted: &mut Admitted) -> Result<(), Fault> {
    let run = &mut admitted.run;
    for (index, (record, step)) in run.steps.iter_mut().zip(&admitted.program.steps).enumerate() {
        if let Some(kind) = crate::steps::kind(step)
            && (record.kind == StepKind::Unknown || (step.is_online() && kind != record.kind))
        {
            record.kind = kind;
            connection.in_transaction(Access::Write, |connection| {
                steps::define(connection, &run.job, run.number, index, record)
            })?;
        }
    }
    Ok(())
}

/// A step that could not be foreseen is left out, since it was reviewed as it is written.
fn check_still_reviewed(reviewed: &Program, now: &Program) -> Result<(), Error> {
    let sql = |chunked: &ChunkedStep| chunked.statements(BatchRows::Review).join(";\n") + ";\n";
    for (before, after) in reviewed.steps.iter().zip(&now.steps) {
        if let (Some(old), Some(new)) = (before.chunked().map(sql), after.chunked().map(sql))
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
