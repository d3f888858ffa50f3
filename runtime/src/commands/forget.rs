//! Removes a job's records, and rowmill's tables with the last job.

use crate::base::Error;
use crate::commands::status;
use crate::db::{Access, Connection, Setup};
use crate::engine::Engine;
use crate::records;
use crate::records::runs::{self, RunState};

/// Gives the names of the steps whose move between files may have left its last batch in both.
pub fn forget(engine: &dyn Engine, job: &str, force: bool) -> Result<Vec<String>, Error> {
    let engine = &*engine.for_job(job, None)?;
    if !engine.live(job)?.is_empty() {
        return Err(Error::refused(format!("job `{job}` is running"), "stop it first, with Ctrl-C or SIGTERM"));
    }
    let _presence = engine.enter(job)?;
    let mut connection = engine.connect(&Setup::default())?;
    let check = |connection: &mut dyn Connection| match runs::last(connection, job)? {
        None => Err(status::unknown(engine, job)),
        Some(run) if run.state != RunState::Done && !force => Err(Error::refused(
            format!("job `{job}` has not finished"),
            "finish it with `rowmill run`; or add --force, after which a new run would start from the first row again",
        )),
        Some(_) => Ok(()),
    };
    check(&mut *connection)?;
    let unsettled = engine.release_archives(job)?;
    connection.within(Access::Records, |connection| {
        // Another host may have started it since.
        check(connection)?;
        runs::remove(connection, job)?;
        match runs::jobs(connection)?.as_slice() {
            [] => records::remove(connection)?,
            others => connection.announce_jobs(others)?,
        }
        Ok::<_, Error>(())
    })?;
    engine.empty_log();
    Ok(unsettled)
}
