//! `throttle N%`: keeps the time for which a step's workers hold their locks, added up, to a share of all time.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rowmill_compiler::job::pacing::{Pacing, Throttle};

use crate::base::mutex::lock;

pub struct LockShare {
    /// 100 if the step has no such throttle, and its workers are not held back.
    percent: u32,
    /// When all that has been held so far comes to no more than the share.
    free_at: Mutex<Instant>,
}

/// Locks that are being held. It counts against the share when it is dropped, whether or not the work has committed.
pub struct Hold<'a> {
    share: &'a LockShare,
    since: Instant,
}

impl LockShare {
    pub fn of(pacing: &Pacing) -> Self {
        let shares = pacing.throttles.iter().filter_map(|throttle| match throttle {
            Throttle::Percent(percent) => Some(*percent),
            _ => None,
        });
        Self { percent: shares.min().unwrap_or(100), free_at: Mutex::new(Instant::now()) }
    }

    pub fn percent(&self) -> u32 {
        self.percent
    }

    /// Absent if a batch may start now.
    pub fn time_to_wait(&self) -> Option<Duration> {
        lock(&self.free_at).checked_duration_since(Instant::now())
    }

    pub fn start_hold(&self) -> Hold<'_> {
        Hold { share: self, since: Instant::now() }
    }

    fn note_hold(&self, since: Instant, held: Duration) {
        if self.percent < 100 {
            let mut free_at = lock(&self.free_at);
            *free_at = since.max(*free_at) + held * 100 / self.percent;
        }
    }
}

impl Hold<'_> {
    /// Gives the time that it has lasted.
    pub fn end(self) -> Duration {
        self.since.elapsed()
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.share.note_hold(self.since, self.since.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holds_of_all_workers_add_up_and_idle_time_is_not_saved() {
        let share = LockShare::of(&Pacing { throttles: vec![Throttle::Percent(20)], ..Pacing::default() });
        let after_idle_time = Instant::now() + Duration::from_secs(60);
        for _ in 0..2 {
            share.note_hold(after_idle_time, Duration::from_millis(10));
        }
        assert_eq!(*lock(&share.free_at) - after_idle_time, Duration::from_millis(100));
    }
}
