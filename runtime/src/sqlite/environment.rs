//! What a run must make sure of before it starts, and `forget` before it ends: the archive files of the job's moves.

use std::path::Path;

use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::job::Attachment;

use super::archive::{Archive, checks};
use super::{files, tenants};
use crate::base::Error;
use crate::db::{CommitHook, Connection, Setup};
use crate::engine::{MovingStep, PlannedRun};
use crate::records::format::Format;
use crate::records::runs::{self, RunState};
use crate::records::steps::{self, StepState};

/// Refuses a run whose archives are not the right ones. Only if all are does it restrict their permissions.
pub fn check_archives(source: &mut dyn Connection, source_path: &Path, run: &PlannedRun) -> Result<(), Error> {
    let job = run.rendered.job;
    let mut to_restrict = Vec::new();
    for index in 0..run.steps.len() {
        let written = run.rendered.written_step(index);
        let Some(Attachment { name, path }) = tenants::destination_file(written, &run.setup.attachments) else {
            continue;
        };
        let mut archive = Archive::new(name, path, source_path, run.setup, None);
        let mut refusal = None;
        if let Some(action) = run.program.steps[index].chunked().and_then(|chunked| chunked.as_move()) {
            let step = MovingStep::new(source, &job.name, &run.steps[index], written.allows(Rule::SharedArchive))?;
            refusal = checks::of_step(&mut archive, source, action, &step)?;
        }
        if refusal.is_none() {
            refusal = checks::of_finished_moves(&mut archive, source)?;
        }
        if let Some(refusal) = refusal {
            return Err(vec![refusal.at(written.name.span)].into());
        }
        if !written.allows(Rule::WiderAccess) {
            to_restrict.push((archive, written.name.span));
        }
    }
    for (archive, span) in to_restrict {
        if let Some(refusal) = checks::restrict_permissions(&archive) {
            return Err(vec![refusal.at(span)].into());
        }
    }
    Ok(())
}

/// See [`Engine::release_archives`](crate::engine::Engine::release_archives). `source` holds the write lock.
pub fn release_archives(
    source: &mut dyn Connection,
    source_path: &Path,
    job: &str,
    hook: Option<&CommitHook>,
) -> Result<Vec<String>, Error> {
    let Some(format) = Format::read(source)? else { return Ok(Vec::new()) };
    let was_killed_with_files =
        runs::last(source, job)?.is_some_and(|run| run.state == RunState::Running && run.settings.contains("attach "));
    let mut unreleased = Vec::new();
    let moves = steps::moves_of_job(source, job, format)?;
    for step in &moves {
        let path = step.archive.as_ref().map(|stored| files::resolve(stored, source_path));
        match path {
            Some(path) if path.exists() => {
                let mut archive =
                    Archive::new("", &path, source_path, &Setup::default(), hook.cloned()).under_source_lock();
                archive.release(job, step, &moves).map_err(|fault| archive.explain(fault))?;
            }
            // Only format 1, which stored no types either, copied rows before it had stored the path.
            None if !step.types.is_empty() => {}
            _ if was_killed_with_files && step.state == StepState::Started => unreleased.push(step.name.clone()),
            _ => {}
        }
    }
    Ok(unreleased)
}
