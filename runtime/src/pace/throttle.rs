//! What holds a step back between batches: a pause, its window and its throttles.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rowmill_compiler::job::pacing::Throttle;
use rowmill_compiler::program::Step;

use crate::base::Fault;
use crate::base::mutex::lock;
use crate::db::{Connection, params};
use crate::engine::live::Control;

/// What a step is waiting for, if it may not start a batch now.
pub fn reason(step: &Step, connection: &mut dyn Connection) -> Result<Option<String>, Fault> {
    if let Some(window) =
        step.pacing.window.as_ref().filter(|window| !crate::pace::window::is_open(window, jiff::Timestamp::now()))
    {
        return Ok(Some(format!("the window {window}")));
    }
    for throttle in &step.pacing.throttles {
        let reason = match *throttle {
            Throttle::Load(most) => (load_average() > most).then(|| format!("the load average to fall to {most}")),
            Throttle::RowsPerSecond(_) => None,
            Throttle::WalBytes(_) | Throttle::Lag(_) => connection.pressure(*throttle)?,
        };
        if reason.is_some() {
            return Ok(reason);
        }
    }
    for query in &step.throttle_while {
        if connection.row(query, params![])?.is_some() {
            return Ok(Some(format!(
                "`throttle while` to return no row: {}",
                query.split_whitespace().collect::<Vec<_>>().join(" ")
            )));
        }
    }
    Ok(None)
}

fn load_average() -> f64 {
    let mut load = 0.0;
    // SAFETY: it writes at most the one value that it is asked for.
    unsafe { libc::getloadavg(&mut load, 1) };
    load
}

/// The rows a second that a step may change.
pub fn rate(step: &Step, control: &Control) -> Option<u64> {
    let own = step
        .pacing
        .throttles
        .iter()
        .filter_map(|throttle| if let Throttle::RowsPerSecond(rate) = throttle { Some(*rate) } else { None });
    control.rate.or(own.min()).filter(|rate| *rate > 0)
}

/// Keeps all of a step's workers together under a rate. It counts rows, so that a new rate applies at once.
pub struct Allowance(Mutex<(f64, Instant)>);

impl Allowance {
    pub fn new() -> Self {
        Self(Mutex::new((0.0, Instant::now())))
    }

    /// Takes rows on credit, or says how long it is until the last credit is paid off.
    pub fn take(&self, rows: u64, rate: u64) -> Result<(), Duration> {
        let (owed, since) = &mut *lock(&self.0);
        // Sleeps overshoot, so a moment's worth of unused time is kept.
        *owed = (*owed - since.elapsed().as_secs_f64() * rate as f64).max(rate as f64 / -100.0);
        *since = Instant::now();
        if *owed > 0.0 {
            return Err(Duration::from_secs_f64(*owed / rate as f64));
        }
        *owed += rows as f64;
        Ok(())
    }

    pub fn settle(&self, taken: u64, used: u64) {
        lock(&self.0).0 += used as f64 - taken as f64;
    }
}
