//! The `pause`, `unpause` and `tune` commands.

use std::time::Duration;

use super::status;
use crate::base::Error;
use crate::engine::Engine;
use crate::engine::live::{Control, LiveStatus};

const POLLS: usize = 100;
const POLL_INTERVAL: Duration = Duration::from_millis(30);

/// Changes what is asked of a live job, and says whether all its processes have taken that in within a few seconds.
pub fn steer(engine: &dyn Engine, job: &str, change: &dyn Fn(&mut Control)) -> Result<bool, Error> {
    let engine = &*engine.for_job(job, None)?;
    if engine.live_statuses(job)?.is_empty() {
        // A job that is not known at all gets its own message.
        status::of_job(engine, job)?;
        return Err(Error::refused(
            format!("job `{job}` is not running"),
            "start it with `rowmill run`; a pause or a tuning lasts only as long as the run",
        ));
    }
    engine.change_control(job, change)?;
    let has_changed = |process: &LiveStatus| {
        let mut wanted = process.control.clone();
        change(&mut wanted);
        wanted == process.control
    };
    for _ in 0..POLLS {
        if engine.live_statuses(job)?.iter().all(has_changed) {
            return Ok(true);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(false)
}
