//! Makes the job of a script for one database. Every command that takes plain SQL starts with this.

use std::path::Path;

use rowmill_compiler::job::params::Values;
use rowmill_compiler::plain_sql::{EarlierRun, PlainSql, Translation};
use rowmill_compiler::render;

use crate::admission::Succession;
use crate::base::{Error, Options, Request};
use crate::db::Setup;
use crate::engine::Engine;
use crate::records::runs::{self, RunRecord};
use crate::records::steps::StepState;

/// If a `run` with some `options` would carry an earlier one on, the parts that are unchanged keep their steps. With no options it is
/// the job of a new run. Errors point into the script.
pub fn translate(engine: &dyn Engine, script: &PlainSql, options: Option<&Options>) -> Result<Translation, Error> {
    let (draft, map) = script.draft()?;
    let rendered = render(&draft, Values::new(), "")
        .map_err(|errors| errors.into_iter().map(|error| map.locate(error)).collect::<Vec<_>>())?;
    let request = Request {
        job: &draft,
        folder: Path::new(""),
        settings: &[],
        options: options.cloned().unwrap_or_default(),
        interrupt: Default::default(),
    };
    let last = if options.is_some() && engine.exists() {
        runs::last(&mut *engine.for_job(&draft.name, Some(&draft))?.connect(&Setup::default())?, &draft.name)?
    } else {
        None
    };
    let earlier = Succession::of(&request, last.as_ref())?.resumed.and_then(earlier_run);
    let mut catalog = engine.catalog(&Setup::for_job(&request, &rendered, ""))?;
    Ok(script.translate(&mut *catalog, earlier.as_ref())?)
}

fn earlier_run(run: &RunRecord) -> Option<EarlierRun<'_>> {
    let started = run.steps.iter().filter(|step| step.state != StepState::Pending || step.may_have_built());
    Some(EarlierRun {
        job_text: run.job_text.as_ref()?,
        started_steps: started.map(|step| (&*step.name, step.progress())).collect(),
    })
}
