//! The `forget` command: it removes a job's records and all that they own, and rowmill's tables with the last job.

use std::time::{Duration, Instant};

use super::status;
use crate::admission::abandon;
use crate::base::{Error, FaultKind};
use crate::db::{Access, Connection, Setup};
use crate::engine::Engine;
use crate::pace::WAITING_PAUSE;
use crate::records::format;
use crate::records::runs::{self, RunState};
use crate::steps::online::removal;
use crate::steps::undo;

/// Gives the names of the steps whose move between files may have left its last batch in both.
pub fn forget(engine: &dyn Engine, job: &str, force: bool) -> Result<Vec<String>, Error> {
    let engine = &*engine.for_job(job, None)?;
    if !engine.live_statuses(job)?.is_empty() {
        return Err(Error::refused(format!("job `{job}` is running"), "stop it first, with Ctrl-C or SIGTERM"));
    }
    let _heartbeat = engine.start_heartbeat(job)?;
    let mut connection = engine.connect(&Setup::default())?;
    check_may_forget(engine, &mut *connection, job, force)?;
    let unreleased_steps = release_archives(engine, job)?;
    if let Some(last) = runs::last(&mut *connection, job)? {
        for step in last.steps.iter().filter(|step| step.may_have_built()) {
            removal::discard(engine, step.id)?;
        }
        undo::erase_in_batches(engine, &last)?;
    }
    connection.in_transaction(Access::Records, |connection| {
        // Another process may have started it since.
        check_may_forget(engine, connection, job, force)?;
        runs::remove_all(connection, job)?;
        match runs::jobs(connection)?.as_slice() {
            [] => format::drop_records(connection)?,
            others => engine.announce_jobs(connection, others)?,
        }
        Ok::<_, Error>(())
    })?;
    engine.truncate_log();
    Ok(unreleased_steps)
}

/// It waits a few seconds for an archive that is in use.
fn release_archives(engine: &dyn Engine, job: &str) -> Result<Vec<String>, Error> {
    let give_up_at = Instant::now() + Duration::from_secs(5);
    loop {
        match engine.release_archives(job) {
            Err(Error::Fault(fault)) if fault.kind == FaultKind::Waiting => {
                if Instant::now() > give_up_at {
                    return Err(Error::refused(format!("gave up waiting for {fault}"), "run the same command later"));
                }
                std::thread::sleep(WAITING_PAUSE);
            }
            result => return result,
        }
    }
}

fn check_may_forget(engine: &dyn Engine, connection: &mut dyn Connection, job: &str, force: bool) -> Result<(), Error> {
    match runs::last(connection, job)? {
        None => Err(status::unknown_job(engine, job)),
        Some(run) if run.state != RunState::Done && !force => Err(Error::refused(
            format!("job `{job}` has not finished"),
            "finish it with `rowmill run`; or add --force, after which a new run would start from the first row again",
        )),
        Some(run) => abandon::check_no_totals_are_lost(connection, &run),
    }
}
