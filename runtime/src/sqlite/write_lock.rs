//! Lets this process's connections write one at a time, and leaves the application a gap after each transaction.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};

/// A rollback journal shows another writer only once it has got in. So every transaction gets its gap for a while
/// after one was seen, and at the start. Otherwise there is one gap whenever the lock has been held for this long.
const LONGEST_WITHOUT_GAP: Duration = Duration::from_secs(1);
const EXPECT_OTHERS_AT_START: Duration = Duration::from_millis(250);
const EXPECT_OTHERS_ONCE_SEEN: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct WriteLock {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    is_taken: bool,
    gap_ends: Option<Instant>,
    /// Counts this process's transactions, to tell them from others'.
    transactions: u64,
    held_since_gap: Duration,
    expects_others_until: Option<Instant>,
}

/// What is known of other connections when a transaction ends.
#[derive(Clone, Copy)]
pub enum Others {
    Connected,
    Absent,
    /// A rollback journal does not show who has the file open.
    Unknown,
}

impl WriteLock {
    /// Waits for this process's other connections. The caller must then release it.
    pub fn acquire(&self, timeout: Duration) -> Result<(), Fault> {
        let waited = self.released.wait_timeout_while(lock(&self.state), timeout, |state| state.is_taken);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.is_taken {
            return Err(FaultKind::Waiting.fault("another step of this job to let go of the write lock"));
        }
        state.is_taken = true;
        Ok(())
    }

    pub fn wait_for_end_of_gap(&self) {
        let gap_ends = lock(&self.state).gap_ends.take();
        if let Some(gap_ends) = gap_ends {
            std::thread::sleep(gap_ends.saturating_duration_since(Instant::now()));
        }
    }

    /// After a transaction that has `held` SQLite's own lock for some time.
    pub fn release(&self, held: Duration, others: Others) {
        let mut state = lock(&self.state);
        let now = Instant::now();
        state.transactions += 1;
        state.held_since_gap += held;
        let needs_gap = match others {
            Others::Connected => true,
            Others::Absent => false,
            Others::Unknown => {
                let expects_others = now < *state.expects_others_until.get_or_insert(now + EXPECT_OTHERS_AT_START);
                expects_others || state.held_since_gap >= LONGEST_WITHOUT_GAP
            }
        };
        state.gap_ends = if needs_gap { Some(now + gap(state.held_since_gap)) } else { None };
        if needs_gap || matches!(others, Others::Absent) {
            state.held_since_gap = Duration::ZERO;
        }
        state.is_taken = false;
        self.released.notify_one();
    }

    /// When no transaction could be begun.
    pub fn release_unused(&self) {
        lock(&self.state).is_taken = false;
        self.released.notify_one();
    }

    pub fn transactions(&self) -> u64 {
        lock(&self.state).transactions
    }

    pub fn note_other_process(&self) {
        lock(&self.state).expects_others_until = Some(Instant::now() + EXPECT_OTHERS_ONCE_SEEN);
    }

    /// Whether no other process has been seen lately.
    pub fn has_been_alone(&self) -> bool {
        lock(&self.state).expects_others_until.is_none_or(|until| until < Instant::now())
    }
}

/// How long the write lock must stay free after it was held, for a writer that came at its start to get in.
///
/// SQLite has no queue. Its stock busy handler sleeps these times between tries, and then 100 ms each time.
fn gap(held: Duration) -> Duration {
    const SLEEPS_MS: [u64; 11] = [1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50];
    const TIME_TO_WAKE: Duration = Duration::from_micros(700);
    let mut slept = Duration::ZERO;
    for sleep in SLEEPS_MS.map(Duration::from_millis) {
        slept += sleep;
        if slept >= held {
            return sleep + TIME_TO_WAKE;
        }
    }
    Duration::from_millis(100) + TIME_TO_WAKE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gap_covers_the_sleep_that_a_waiter_has_reached() {
        let gap_ms = |held| gap(Duration::from_millis(held)).as_millis();
        assert_eq!([1, 10, 45, 60, 500].map(gap_ms), [1, 10, 20, 25, 100]);
    }
}
