//! The `pause`, `unpause` and `tune` commands.

use std::time::Duration;

use crate::base::Error;
use crate::engine::Engine;
use crate::engine::live::{Control, LiveStatus};

/// Changes what is asked of a live job, and says whether it has heard within a few seconds.
pub fn steer(engine: &dyn Engine, job: &str, change: &dyn Fn(&mut Control)) -> Result<bool, Error> {
    let engine = &*engine.for_job(job, None)?;
    if engine.live(job)?.is_empty() {
        crate::commands::status::of_job(engine, job)?;
        return Err(Error::refused(
            format!("job `{job}` is not running"),
            "start it with `rowmill run`; a pause or a tuning lasts only as long as the run",
        ));
    }
    engine.steer(job, change)?;
    let has_heard = |live: &LiveStatus| {
        let mut wanted = live.control.clone();
        change(&mut wanted);
        wanted == live.control
    };
    for _ in 0..100 {
        if engine.live(job)?.iter().all(has_heard) {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(30));
    }
    Ok(false)
}
