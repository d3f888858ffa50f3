//! Reports what a run is waiting for, once that has lasted long enough to be worth a word.

use std::time::{Duration, Instant};

use crate::base::Event;

pub const NOTABLE_WAIT: Duration = Duration::from_millis(400);

/// A reason is absent while there is no wait.
pub struct WaitReporter {
    reason: Option<String>,
    since: Instant,
    reported: Option<String>,
}

impl WaitReporter {
    pub fn new() -> Self {
        Self { reason: None, since: Instant::now(), reported: None }
    }

    /// Gives the event that is due, if one is.
    pub fn update(&mut self, reason: Option<&str>) -> Option<Event> {
        if self.reason.as_deref() != reason {
            self.reason = reason.map(str::to_owned);
            self.since = Instant::now();
        }
        if self.reported == self.reason || self.since.elapsed() < NOTABLE_WAIT {
            return None;
        }
        self.reported.clone_from(&self.reason);
        Some(Event::Waiting { reason: self.reason.clone() })
    }
}
