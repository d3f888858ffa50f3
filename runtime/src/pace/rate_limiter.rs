//! Keeps all of a step's workers together under a rate. It counts rows, so that a new rate applies at once.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::base::mutex::lock;

pub struct RateLimiter(Mutex<Lead>);

/// How many rows the step is ahead of its rate, as of some moment.
struct Lead {
    rows: f64,
    at: Instant,
}

pub enum Acquired<'a> {
    Permit(RatePermit<'a>),
    /// The step is still ahead of its rate, for this long.
    Wait(Duration),
}

/// The right to change some rows. Those that have not been used when it is dropped are given back.
pub struct RatePermit<'a> {
    /// Absent if there is no limit.
    limiter: Option<&'a RateLimiter>,
    granted: u64,
    used: u64,
}

impl RateLimiter {
    pub fn new() -> Self {
        Self(Mutex::new(Lead { rows: 0.0, at: Instant::now() }))
    }

    /// `rate` is in rows a second.
    pub fn acquire(&self, rows: u64, rate: u64) -> Acquired<'_> {
        let rate = rate as f64;
        let mut lead = lock(&self.0);
        // Sleeps overshoot, so the step may fall behind by a hundredth of a second, and make that up.
        lead.rows = (lead.rows - lead.at.elapsed().as_secs_f64() * rate).max(-rate / 100.0);
        lead.at = Instant::now();
        if lead.rows > 0.0 {
            return Acquired::Wait(Duration::from_secs_f64(lead.rows / rate));
        }
        lead.rows += rows as f64;
        Acquired::Permit(RatePermit { limiter: Some(self), granted: rows, used: 0 })
    }
}

impl RatePermit<'_> {
    pub fn unlimited() -> Self {
        Self { limiter: None, granted: 0, used: 0 }
    }

    /// The batch has committed with so many rows, which may be more than were granted.
    pub fn spend(mut self, rows: u64) {
        self.used = rows;
    }
}

impl Drop for RatePermit<'_> {
    fn drop(&mut self) {
        if let Some(limiter) = self.limiter {
            lock(&limiter.0).rows += self.used as f64 - self.granted as f64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permit(limiter: &RateLimiter, rows: u64) -> Option<RatePermit<'_>> {
        match limiter.acquire(rows, 1) {
            Acquired::Permit(permit) => Some(permit),
            Acquired::Wait(_) => None,
        }
    }

    #[test]
    fn only_the_rows_of_a_committed_batch_count() {
        let limiter = RateLimiter::new();
        drop(permit(&limiter, 1_000).unwrap());
        permit(&limiter, 1).unwrap().spend(1_000);
        assert!(permit(&limiter, 1).is_none());
    }
}
