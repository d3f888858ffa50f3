//! Compiles a job against a database.

use std::path::Path;

use rowmill_compiler::catalog::Catalog;
use rowmill_compiler::job::setting::Setting;
use rowmill_compiler::job::{Attachment, Job};
use rowmill_compiler::program::StepProgress;
use rowmill_compiler::{Program, Rendered};

use super::step_form;
use crate::base::{Error, Fault, Request, destination_file};
use crate::db::Setup;
use crate::engine::{Engine, Fingerprints, SchemaScope};
use crate::records::steps::StepRecord;

/// A program, and the schema that it was compiled for.
pub struct Compilation {
    pub program: Program,
    /// As the job sees it, and then as each step does that has other settings.
    pub schemas: Vec<Fingerprints>,
}

/// The job as it is going to run, with the steps that wait for its own DDL. `progress` has that of each step, or is empty for a new run.
pub fn foreseen(
    engine: &dyn Engine,
    request: &Request,
    rendered: &Rendered,
    setup: &Setup,
    progress: &[StepProgress],
) -> Result<Program, Error> {
    Ok(rowmill_compiler::foresee(rendered, &mut *catalog(engine, request, setup)?, progress)?)
}

fn catalog(engine: &dyn Engine, request: &Request, setup: &Setup) -> Result<Box<dyn Catalog>, Error> {
    // Where there is nothing to attach, the compiler says so.
    if engine.dialect().attaches_files() {
        for Attachment { name, path } in &setup.attachments {
            check_attachment(request.job, name, path)?;
        }
    }
    engine.catalog(setup)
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
    let schemas = fingerprints(engine, rendered, setup, steps);
    let progress: Vec<_> = steps.iter().map(StepRecord::progress).collect();
    // What is wrong with a file or a setting is said best by the compiler, so its error comes first.
    let mut program = rowmill_compiler::compile(rendered, &mut *catalog(engine, request, setup)?, &progress)?;
    step_form::choose(engine, setup, &mut program, steps);
    Ok(Compilation { program, schemas: schemas? })
}

fn fingerprints(
    engine: &dyn Engine,
    rendered: &Rendered,
    setup: &Setup,
    steps: &[StepRecord],
) -> Result<Vec<Fingerprints>, Fault> {
    if !engine.exists() {
        return Ok(vec![Fingerprints::new()]);
    }
    let mut variants = vec![&[][..]];
    for index in (0..steps.len()).filter(|index| !steps[*index].is_done()) {
        if !variants.contains(&rendered.step_settings(index)) {
            variants.push(rendered.step_settings(index));
        }
    }
    let read = |own: &[Setting]| {
        let setup = Setup { settings: [&setup.settings, own].concat(), ..setup.for_checks() };
        engine.schema_watcher(&setup, SchemaScope::All).read(&mut *engine.connect(&setup)?)
    };
    variants.into_iter().map(read).collect()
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
