//! Compiles a job against a database.

use std::path::Path;

use rowmill_compiler::job::{Attachment, Job};
use rowmill_compiler::program::StepProgress;
use rowmill_compiler::{Program, Rendered};

use super::step_form;
use crate::base::{Error, Request, destination_file};
use crate::db::Setup;
use crate::engine::{Engine, Fingerprints, SchemaScope};
use crate::records::steps::StepRecord;

/// A program, and the schema that it was compiled for.
pub struct Compilation {
    pub program: Program,
    pub schema: Fingerprints,
}

/// `progress` has that of each step, or is empty for a new run.
pub fn program(
    engine: &dyn Engine,
    request: &Request,
    rendered: &Rendered,
    setup: &Setup,
    progress: &[StepProgress],
) -> Result<Program, Error> {
    // Where there is nothing to attach, the compiler says so.
    if engine.dialect().attaches_files() {
        for Attachment { name, path } in &setup.attachments {
            check_attachment(request.job, name, path)?;
        }
    }
    Ok(rowmill_compiler::compile(rendered, &mut *engine.catalog(setup)?, progress)?)
}

/// Compiles the steps that have not finished. The schema's fingerprints are taken first, so that a change in between
/// is seen as one that came after.
pub fn with_schema(
    engine: &dyn Engine,
    request: &Request,
    rendered: &Rendered,
    setup: &Setup,
    steps: &[StepRecord],
) -> Result<Compilation, Error> {
    let schema = if engine.exists() {
        let setup = setup.for_checks();
        engine
            .connect(&setup)
            .and_then(|mut connection| engine.schema_watcher(&setup, SchemaScope::All).read(&mut *connection))
    } else {
        Ok(Fingerprints::new())
    };
    let progress: Vec<_> = steps.iter().map(StepRecord::progress).collect();
    // What is wrong with a file or a setting is said best by the compiler, so its error comes first.
    let mut program = program(engine, request, rendered, setup, &progress)?;
    step_form::choose(engine, setup, &mut program, steps);
    Ok(Compilation { program, schema: schema? })
}

fn check_attachment(job: &Job, name: &str, path: &Path) -> Result<(), Error> {
    let missing = match path.parent() {
        _ if path.exists() => return Ok(()),
        Some(folder) if !folder.as_os_str().is_empty() && !folder.exists() => folder,
        _ if moves_rows_to(job, name) => return Ok(()),
        _ => path,
    };
    Err(Error::refused(
        format!("cannot attach `{name}`: there is no {}", missing.display()),
        "the path is relative to the job file; only `move to` makes a missing file, in a folder that exists",
    ))
}

fn moves_rows_to(job: &Job, file: &str) -> bool {
    job.steps.iter().any(|step| destination_file(step).is_some_and(|schema| schema.eq_ignore_ascii_case(file)))
}
