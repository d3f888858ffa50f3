//! How big the next batch is. It is pure arithmetic on measured times.

use std::time::Duration;

const MOST_GROWTH: f64 = 8.0;
const LARGEST_SIZE: u64 = i64::MAX as u64 / 16;

/// Sizes batches so that each takes about a target time.
pub struct Pacer {
    size: u64,
    /// What a batch costs however small it is, such as a subquery that is run anew for each.
    fixed_cost: Duration,
}

/// The number of rows that a batch was cut for.
#[derive(Clone, Copy)]
pub struct BatchSize {
    pub rows: u64,
    /// Whether it has that many, and not fewer.
    pub is_full: bool,
}

impl BatchSize {
    pub fn full(rows: u64) -> Self {
        Self { rows, is_full: true }
    }
}

impl Pacer {
    pub fn new(first_size: u64) -> Self {
        Self { size: first_size, fixed_cost: Duration::ZERO }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// With a high fixed cost, smaller batches would not be shorter, only more.
    fn reachable(&self, target: Duration) -> Duration {
        target.max(self.fixed_cost * 2)
    }

    /// When to give up a batch of so many rows. A single row always gets its time.
    pub fn time_limit(&self, rows: u64, target: Duration) -> Option<Duration> {
        const LEAST_MARGIN: Duration = Duration::from_millis(20);
        if rows <= 1 {
            return None;
        }
        let target = self.reachable(target);
        Some(target + target.max(LEAST_MARGIN))
    }

    /// Notes the time that a batch took.
    pub fn observe(&mut self, batch: BatchSize, took: Duration, target: Duration) {
        if batch.is_full {
            self.fixed_cost = if batch.rows == 1 { took } else { self.fixed_cost.min(took) };
        }
        let ratio = self.reachable(target).as_secs_f64() / took.as_secs_f64().max(1e-6);
        // A batch that was smaller than it might have been says nothing about a bigger one.
        let may_grow = batch.is_full && batch.rows >= self.size;
        if ratio < 1.0 || may_grow {
            self.size = ((batch.rows as f64 * ratio.min(MOST_GROWTH)).round() as u64).clamp(1, LARGEST_SIZE);
        }
    }

    /// Notes that a batch was given up at its limit, which is twice the target. Nobody knows how much more it needed.
    pub fn note_overrun(&mut self, rows: u64) {
        self.size = self.size.min(rows / 4).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: Duration = Duration::from_millis(40);

    fn settle(cost: impl Fn(u64) -> Duration) -> u64 {
        let mut pacer = Pacer::new(1);
        for _ in 0..30 {
            pacer.observe(BatchSize::full(pacer.size()), cost(pacer.size()), TARGET);
        }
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
        assert_eq!(
            (Pacer::new(1).time_limit(1, TARGET), Pacer::new(1).time_limit(2, TARGET)),
            (None, Some(TARGET * 2))
        );
    }
}
