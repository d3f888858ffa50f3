//! The `try` command: runs a batch at several places across each source, and rolls every one back.

mod estimate;
mod examples;
mod sandbox;
mod side_effects;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::BatchRows;
use rowmill_compiler::program::{Once, Step, Task};

use self::sandbox::Bench;
use self::side_effects::StoredCode;
use crate::base::{Error, Fault, FaultKind, Request};
use crate::chunking::planner;
use crate::commands::plan::Compiled;
use crate::db::{Purpose, ReadLoad, Setup};
use crate::engine::Engine;
use crate::pace::pacer::USUAL_HOLD;
use crate::sqlite::handle;

pub enum Trial {
    /// With the reason.
    Untried(String),
    Failed(Option<KeyRange>, Fault),
    /// A `once` step that is quick enough to be repeated before each sample of the steps after it.
    Quick,
    Sampled(Sample),
}

#[derive(Default)]
pub struct Sample {
    pub places: usize,
    pub rows_read: u64,
    pub rows_changed: u64,
    pub examples: Vec<Example>,
    /// The errors at places where `on error` would skip something.
    pub skips: Vec<String>,
    /// For each table, an estimate of the rows inserted, updated and deleted in the whole step.
    pub reach: BTreeMap<String, [f64; 3]>,
    pub source_rows: f64,
    pub estimated_rows: f64,
    pub estimated_time: Duration,
}

/// A source row, and each column that changed with its value before and after. A deleted row has none after.
pub struct Example {
    pub key: Bound,
    pub columns: Vec<(String, Value, Option<Value>)>,
}

/// One for each step that is not finished, in the order in which they would run.
pub fn trial<'a>(
    engine: &dyn Engine,
    request: &Request,
    compiled: &'a Compiled,
    runs_programs: bool,
) -> Result<Vec<(&'a Step, Trial)>, Error> {
    engine.check_writable()?;
    let program = &compiled.program;
    let setup = Setup {
        purpose: Purpose::Batches { workers: 1, reading: ReadLoad::Little },
        ..request.setup(&compiled.rendered, &compiled.now())
    };
    let stored_code =
        if engine.dialect().is_postgres() { Some(StoredCode::read(&mut *engine.connect(&setup)?)?) } else { None };
    let mut trials: Vec<(usize, Trial)> = Vec::new();
    for &index in program.order.sequence() {
        let step = &program.steps[index];
        let earlier = || {
            trials
                .iter()
                .filter(|(earlier, _)| program.order.precedes(*earlier, index))
                .map(|(earlier, trial)| (&program.steps[*earlier], trial))
        };
        let prelude: Vec<_> = earlier()
            .filter_map(|(step, trial)| match (&step.task, trial) {
                (Task::Once(once), Trial::Quick) => Some(once),
                _ => None,
            })
            .collect();
        let lasting = stored_code.as_ref().and_then(|code| code.lasting_effect(&statements(&prelude, &step.task)));
        let hold = step.pacing.hold.unwrap_or(USUAL_HOLD);
        let mut bench = Bench { connection: &mut *engine.connect(&setup)?, request, step, prelude, hold, range: None };
        let untried = |reason: &str| Ok(Trial::Untried(reason.to_owned()));
        let trial = match &step.task {
            Task::Finished => continue,
            Task::Deferred(_) => untried("it depends on DDL that has not run"),
            Task::Check(_) => untried("a check is about the finished work"),
            Task::Once(once) if once.outside_transaction || once.checked_keys.is_some() => {
                untried("it cannot be rolled back cheaply")
            }
            _ if let Some(reason) = &lasting => untried(reason),
            Task::Once(once) => bench.once(once),
            Task::Chunked(chunked) if chunked.pipe().is_some() && !runs_programs => {
                untried("it would start a program; add --run-programs to let it")
            }
            Task::Chunked(chunked) => chunked
                .pipe()
                .map_or(Ok(()), |pipe| crate::pipe::locate(&pipe.command, request.folder).map(drop))
                .map(|()| bench.chunked(chunked))?,
        };
        let skipped = earlier().find(|(step, trial)| {
            matches!(step.task, Task::Once(_) | Task::Deferred(_)) && !matches!(trial, Trial::Quick)
        });
        let trial = trial.unwrap_or_else(|fault| match skipped {
            Some((step, _)) if fault.kind == FaultKind::Fatal => {
                Trial::Untried(format!("it needs what step `{}` makes", step.name))
            }
            _ => Trial::Failed(bench.range, fault),
        });
        trials.push((index, trial));
    }
    setup.attachments.iter().for_each(|(_, path)| remove_idle_log(path));
    Ok(trials.into_iter().map(|(index, trial)| (&program.steps[index], trial)).collect())
}

/// A read-only connection makes the `-wal` and `-shm` files of a SQLite file, and cannot remove them. One that may
/// write does so when it closes, unless somebody else is using the file.
fn remove_idle_log(path: &Path) {
    if let Ok(file) = handle::open(path, "rw", Duration::ZERO) {
        let _ = file.query_row("PRAGMA schema_version", [], |_| Ok(()));
    }
}

/// All the SQL that trying a step would run.
fn statements(prelude: &[&Once], task: &Task) -> Vec<String> {
    let mut statements: Vec<_> = prelude.iter().flat_map(|once| once.statements.clone()).collect();
    match task {
        Task::Once(once) => statements.extend(once.statements.clone()),
        Task::Chunked(chunked) => {
            statements.extend(chunked.statements(BatchRows::Keys));
            statements.extend(planner::matches(chunked));
            let writes = chunked.pipe().into_iter().flat_map(|pipe| &pipe.write);
            statements.extend(writes.map(|write| chunked.keyed.fill(write, BatchRows::Keys)));
        }
        Task::Finished | Task::Deferred(_) | Task::Check(_) => {}
    }
    statements
}
