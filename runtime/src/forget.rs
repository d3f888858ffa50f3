//! Removes a job's records, and rowmill's tables with the last job.

use crate::engine::{Access, Engine, Setup};
use crate::records::runs::{self, RunState};
use crate::records::steps::{StepKind, StepState};
use crate::{Error, records, status};

/// Gives the names of the steps whose move between files may have left its last batch in both.
pub fn forget(engine: &dyn Engine, job: &str, force: bool) -> Result<Vec<String>, Error> {
    if !engine.live(job)?.is_empty() {
        return Err(Error::refused(format!("job `{job}` is running"), "stop it first, with Ctrl-C or SIGTERM"));
    }
    let _presence = engine.enter(job)?;
    let forgotten = engine.connect(&Setup::default())?.within(Access::Records, |connection| {
        let Some(run) = runs::last(connection, job)? else { return Ok(None) };
        if run.state != RunState::Done && !force {
            let help = "finish it with `rowmill run`; or add --force, after which a new run would start from the first row again";
            return Err(Error::refused(format!("job `{job}` has not finished"), help));
        }
        runs::remove(connection, job)?;
        if runs::jobs(connection)?.is_empty() {
            records::remove(connection)?;
        }
        let may_be_torn = run.state == RunState::Running && run.settings.contains("attach ");
        let moving = run.steps.into_iter().filter(|step| may_be_torn && step.kind == StepKind::Move && step.state == StepState::Started);
        Ok(Some(moving.map(|step| step.name).collect()))
    })?;
    forgotten.ok_or_else(|| status::unknown(engine, job))
}
