//! `--abandon`: ends an unfinished run where it stands. What it has committed stays.

use crate::base::{Error, Fault};
use crate::db::{Connection, Setup, params};
use crate::engine::Engine;
use crate::records::chunks::{self, ChunkState};
use crate::records::erasure;
use crate::records::objects::StepTable;
use crate::records::runs::{self, RunRecord, RunState};
use crate::records::steps::{self, StepKind, StepState};

/// Makes sure that nobody is working on the run, and that it has left no batch in both a source and its archive.
/// An undo needs none of its totals, since it puts their rows back.
pub fn prepare(engine: &dyn Engine, run: &RunRecord, is_undone: bool) -> Result<(), Error> {
    let job = &run.job;
    // With a single writer, this process is the only one that has the job.
    if !engine.writers().is_single() && !engine.live_statuses(job)?.is_empty() {
        return Err(Error::refused(format!("job `{job}` is running"), "stop it first, with Ctrl-C or SIGTERM"));
    }
    if !is_undone {
        check_no_totals_are_lost(&mut *engine.connect(&Setup::default())?, run)?;
    }
    if let Some(step) = engine.release_archives(job)?.first() {
        return Err(Error::refused(
            format!("step `{step}` was killed, and its last batch may be in both its source and its archive"),
            format!(
                "let it take that batch back, with --max-chunks 1 in place of --abandon; or run `rowmill forget {job} --force`"
            ),
        ));
    }
    Ok(())
}

/// Refuses to give up a run whose records are all that is left of rows that it has rolled up and deleted.
pub fn check_no_totals_are_lost(connection: &mut dyn Connection, run: &RunRecord) -> Result<(), Error> {
    for step in run.steps.iter().filter(|step| step.kind == StepKind::RollUp && step.state == StepState::Started) {
        let table = StepTable::PartialAggregates.name(step.id);
        if connection.has_table(&table)? && connection.exists(&format!("SELECT 1 FROM {table} LIMIT 1"), params![])? {
            return Err(Error::refused(
                format!("step `{}` has deleted rows whose totals are only in `{table}`", step.name),
                "run the job to its end; or copy what you need from that table, and empty it",
            ));
        }
    }
    Ok(())
}

/// In the transaction that records the new run.
pub fn store(connection: &mut dyn Connection, run: &RunRecord) -> Result<(), Fault> {
    for step in run.steps.iter().filter(|step| !step.is_done()) {
        chunks::requeue(connection, step.id, ChunkState::Running, None)?;
        erasure::unless_only_integers(connection, step.id)?;
        steps::abandon(connection, step.id)?;
    }
    runs::close(connection, run, RunState::Stopped, run.error.clone())
}
