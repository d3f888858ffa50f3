//! The `try` command: runs a batch at several places across each source, and rolls every one back.

mod bench;
mod estimate;
mod watch;

use std::collections::BTreeMap;
use std::time::Duration;

use rowmill_compiler::key::{Bound, KeyRange};
use rowmill_compiler::program::{Step, Task};
use rowmill_compiler::value::Value;

use self::bench::Bench;
use crate::engine::{Engine, Purpose, Reading, Setup};
use crate::pacer::USUAL_HOLD;
use crate::plan::Compiled;
use crate::{Error, Fault, FaultKind, Request};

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
        purpose: Purpose::Batches { workers: 1, reading: Reading::Little },
        ..request.setup(&compiled.rendered, &compiled.now())
    };
    let mut trials: Vec<(usize, Trial)> = Vec::new();
    for &index in program.order.sequence() {
        let step = &program.steps[index];
        let earlier = || {
            trials
                .iter()
                .filter(|(earlier, _)| program.order.precedes(*earlier, index))
                .map(|(earlier, trial)| (&program.steps[*earlier], trial))
        };
        let prelude = earlier()
            .filter_map(|(step, trial)| match (&step.task, trial) {
                (Task::Once(once), Trial::Quick) => Some(once),
                _ => None,
            })
            .collect();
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
            Task::Once(once) => bench.once(once),
            Task::Pass(pass) if pass.pipe().is_some() && !runs_programs => {
                untried("it would start a program; add --run-programs to let it")
            }
            Task::Pass(pass) => pass
                .pipe()
                .map_or(Ok(()), |pipe| crate::pipe::locate(&pipe.command, request.folder).map(drop))
                .map(|()| bench.pass(pass))?,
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
    Ok(trials.into_iter().map(|(index, trial)| (&program.steps[index], trial)).collect())
}
