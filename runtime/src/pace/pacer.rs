//! How big the next batch is, and how long the lock stays free after it. Pure arithmetic on measured times.

use std::time::Duration;

use rowmill_compiler::job::pacing::Retry;

/// Long enough for the cost of a commit not to count.
pub const USUAL_HOLD: Duration = Duration::from_millis(45);
const MOST_GROWTH: f64 = 8.0;

/// Sizes batches so that each takes about a target time.
pub struct Pacer {
    size: u64,
    /// What a batch costs however small it is, such as a subquery that is run anew for each.
    floor: Duration,
}

impl Pacer {
    pub fn new(first_size: u64) -> Self {
        Self { size: first_size, floor: Duration::ZERO }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// With a high fixed cost, smaller batches would not be shorter, only more.
    fn aim(&self, target: Duration) -> Duration {
        target.max(self.floor * 2)
    }

    /// When to give a batch up. A single row always gets its time.
    pub fn limit(&self, size: u64, target: Duration) -> Option<Duration> {
        const LEAST_MARGIN: Duration = Duration::from_millis(20);
        (size > 1).then(|| self.aim(target) + self.aim(target).max(LEAST_MARGIN))
    }

    /// A batch of `size` rows has ended; or of fewer, unless it `is_full`.
    pub fn observe(&mut self, size: u64, is_full: bool, took: Duration, target: Duration) {
        self.floor = if size == 1 && is_full { took } else { self.floor.min(if is_full { took } else { self.floor }) };
        let ratio = self.aim(target).as_secs_f64() / took.as_secs_f64().max(1e-6);
        if ratio < 1.0 || (is_full && size >= self.size) {
            self.size = ((size as f64 * ratio.min(MOST_GROWTH)).round() as u64).clamp(1, i64::MAX as u64 / 16);
        }
    }

    /// A batch was given up at its limit, which is twice the aim, and nobody knows how much more it needed.
    pub fn overran(&mut self, size: u64) {
        self.size = self.size.min(size / 4).max(1);
    }
}

/// How long the write lock must stay free after it was held, for a writer that came at its start to get in.
///
/// SQLite has no queue. Its stock busy handler sleeps these times between tries, and then 100 ms each time.
pub fn gap(held: Duration) -> Duration {
    const SLEEPS_MS: [u64; 11] = [1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50];
    const WAKING: Duration = Duration::from_micros(700);
    let mut slept = Duration::ZERO;
    let mut sleeps = SLEEPS_MS.into_iter().map(Duration::from_millis);
    let reached = sleeps.find(|sleep| {
        slept += *sleep;
        slept >= held
    });
    reached.unwrap_or(Duration::from_millis(100)) + WAKING
}

/// The wait before a retry, counted from 1: doubling, with jitter so that workers do not come back together.
pub fn backoff(retry: Retry, attempt: u32) -> Duration {
    const LONGEST: Duration = Duration::from_secs(300);
    let doubled = retry.backoff.saturating_mul(1 << (attempt - 1).min(20)).min(LONGEST.max(retry.backoff));
    doubled.mul_f64(1.0 + fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: Duration = Duration::from_millis(40);

    fn settle(cost: impl Fn(u64) -> Duration) -> u64 {
        let mut pacer = Pacer::new(1);
        (0..30).for_each(|_| pacer.observe(pacer.size(), true, cost(pacer.size()), TARGET));
        pacer.size()
    }

    #[test]
    fn batches_settle_at_the_target() {
        assert_eq!(settle(|rows| Duration::from_micros(2 * rows)), 20_000);
    }

    #[test]
    fn a_high_fixed_cost_does_not_shrink_batches_to_one_row() {
        let size = settle(|rows| Duration::from_millis(500) + Duration::from_micros(rows));
        assert!((400_000..600_000).contains(&size), "{size}");
    }

    #[test]
    fn a_single_row_has_no_limit() {
        assert_eq!((Pacer::new(1).limit(1, TARGET), Pacer::new(1).limit(2, TARGET)), (None, Some(TARGET * 2)));
    }

    #[test]
    fn the_gap_covers_the_sleep_that_a_waiter_has_reached() {
        let gap_ms = |held| gap(Duration::from_millis(held)).as_millis();
        assert_eq!([1, 10, 45, 60, 500].map(gap_ms), [1, 10, 20, 25, 100]);
    }
}
