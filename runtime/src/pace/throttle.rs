//! What holds a step back between batches: its window and its throttles.

#![expect(unsafe_code, reason = "the standard library has no load average")]

use rowmill_compiler::job::pacing::Throttle;
use rowmill_compiler::program::Step;

use super::window;
use crate::base::Fault;
use crate::db::{Connection, params};
use crate::engine::Engine;
use crate::engine::live::Control;

/// What a step is waiting for, if it may not start a batch now. Its rate and its share of the time are not looked at here.
pub fn reason_to_wait(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    step: &Step,
) -> Result<Option<String>, Fault> {
    if let Some(window) = &step.pacing.window
        && !window::is_open(window, jiff::Timestamp::now())
    {
        return Ok(Some(format!("the window {window}")));
    }
    for throttle in &step.pacing.throttles {
        let reason = match *throttle {
            Throttle::Load(most) if load_average() > most => Some(format!("the load average to fall to {most}")),
            Throttle::Load(_) | Throttle::RowsPerSecond(_) | Throttle::Percent(_) => None,
            Throttle::WalBytes(_) | Throttle::Lag(_) => engine.throttle_reason(connection, *throttle)?,
        };
        if reason.is_some() {
            return Ok(reason);
        }
    }
    for query in &step.throttle_while {
        if connection.exists(query, params![])? {
            let words: Vec<_> = query.split_whitespace().collect();
            return Ok(Some(format!("`throttle while` to return no row: {}", words.join(" "))));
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

/// The rows a second that a step may change, if there is a limit.
pub fn rate(step: &Step, control: &Control) -> Option<u64> {
    let own_rates = step.pacing.throttles.iter().filter_map(|throttle| match throttle {
        Throttle::RowsPerSecond(rate) => Some(*rate),
        _ => None,
    });
    control.rate.or(own_rates.min()).filter(|rate| *rate > 0)
}
