//! Reports what a run is waiting for, once that has lasted long enough to be worth a word.

use std::time::{Duration, Instant};

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::job::pacing::spell_duration;

use crate::base::Event;
use crate::context::Wait;

pub const NOTABLE_WAIT: Duration = Duration::from_millis(400);
/// A wait that the user has not asked for gets a warning after this long, so that it shows under `--quiet`.
const WORRYING_WAIT: Duration = Duration::from_secs(60);

/// A reason is absent while there is no wait.
pub struct WaitReporter {
    reason: Option<String>,
    since: Instant,
    reported: Option<String>,
    has_warned: bool,
}

impl WaitReporter {
    pub fn new() -> Self {
        Self { reason: None, since: Instant::now(), reported: None, has_warned: false }
    }

    /// Gives the event that is due, if one is.
    pub fn update(&mut self, wait: Option<&Wait>, now: Instant) -> Option<Event> {
        let reason = wait.map(|wait| &wait.reason);
        if self.reason.as_ref() != reason {
            self.reason = reason.cloned();
            self.since = now;
            self.has_warned = false;
        }
        let waited = now - self.since;
        if self.reported != self.reason && waited >= NOTABLE_WAIT {
            self.reported.clone_from(&self.reason);
            return Some(Event::Waiting { reason: self.reason.clone() });
        }
        let wait = wait?;
        if wait.is_throttle || self.has_warned || waited < WORRYING_WAIT {
            return None;
        }
        self.has_warned = true;
        let message = format!("the run has been waiting for {} for {}", spell_duration(WORRYING_WAIT), wait.reason);
        Some(Event::warning(
            Diagnostic::warning(message).help("it goes on by itself once that is over; `--for` limits the wait"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_gets_one_warning_unless_it_was_asked_for() {
        for is_throttle in [false, true] {
            let wait = Wait { reason: "a lock".to_owned(), is_throttle };
            let start = Instant::now();
            let mut reporter = WaitReporter::new();
            let events =
                (0..200).filter_map(|second| reporter.update(Some(&wait), start + Duration::from_secs(second)));
            let warnings = events.filter(|event| matches!(event, Event::Warning { .. })).count();
            assert_eq!(warnings, usize::from(!is_throttle));
        }
    }
}
