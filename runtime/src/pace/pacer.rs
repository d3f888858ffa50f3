//! How big the next batch is. It is pure arithmetic on measured times.

use std::time::Duration;

use crate::db::BATCH_BYTES;

const MOST_GROWTH: f64 = 8.0;
const LARGEST_SIZE: u64 = i64::MAX as u64 / 16;
/// Near its target a batch grows by only this part of what it could, so that one quick batch does not lead to a long one.
const CAUTIOUS_GROWTH: f64 = 0.4;
/// After rows have turned out to be slow themselves, so many go one by one before two are tried together again.
const SLOW_ROWS_BEFORE_RETEST: u32 = 50;

/// Sizes batches so that each takes about a target time.
pub struct Pacer {
    size: u64,
    /// What a batch costs however small it is, such as a subquery that is run anew for each.
    fixed_cost: Duration,
    /// Whether that is only the time of a single row, which the next batch shows to be the row's own or not.
    is_fixed_cost_a_guess: bool,
    slow_rows_left: u32,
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
        Self { size: first_size, fixed_cost: Duration::ZERO, is_fixed_cost_a_guess: false, slow_rows_left: 0 }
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
        if rows <= 1 { None } else { Some(self.longest_time(target)) }
    }

    /// When to give up any batch.
    pub fn longest_time(&self, target: Duration) -> Duration {
        const LEAST_MARGIN: Duration = Duration::from_millis(20);
        let target = self.reachable(target);
        target + target.max(LEAST_MARGIN)
    }

    /// Notes the time that a batch took.
    pub fn observe(&mut self, batch: BatchSize, took: Duration, target: Duration) {
        if batch.is_full {
            self.estimate_fixed_cost(batch.rows, took, target);
        }
        // Only the time that goes into its rows grows with a batch. Until that is known, all of it may.
        let fixed_cost = if self.is_fixed_cost_a_guess { Duration::ZERO } else { self.fixed_cost.min(took) };
        let ratio = (self.reachable(target) - fixed_cost).as_secs_f64() / (took - fixed_cost).as_secs_f64().max(1e-6);
        let scaled = |factor: f64| ((batch.rows as f64 * factor) as u64).clamp(1, LARGEST_SIZE);
        if ratio < 1.0 {
            self.size = scaled(ratio);
        } else if batch.is_full {
            let growth = if ratio < 2.0 { 1.0 + (ratio - 1.0) * CAUTIOUS_GROWTH } else { ratio.min(MOST_GROWTH) };
            // Caution must not round the growth of a small batch away.
            self.size = self.size.max(scaled(growth)).max(scaled(ratio).min(batch.rows + 1));
        }
    }

    fn estimate_fixed_cost(&mut self, rows: u64, took: Duration, target: Duration) {
        if rows == 1 && self.slow_rows_left > 0 {
            self.slow_rows_left -= 1;
        } else if rows == 1 {
            self.fixed_cost = took;
            self.is_fixed_cost_a_guess = true;
        } else if std::mem::take(&mut self.is_fixed_cost_a_guess) {
            let time_of_a_row = took.saturating_sub(self.fixed_cost).div_f64((rows - 1) as f64);
            self.fixed_cost = self.fixed_cost.min(took).saturating_sub(time_of_a_row);
            if time_of_a_row > self.reachable(target) / 2 {
                self.slow_rows_left = SLOW_ROWS_BEFORE_RETEST;
            }
        } else {
            self.fixed_cost = self.fixed_cost.min(took);
        }
    }

    /// Notes how much a batch has written or kept in memory, after its time.
    pub fn observe_bytes(&mut self, batch: BatchSize, bytes: u64) {
        let most = (batch.rows as f64 * BATCH_BYTES as f64 / bytes.max(1) as f64) as u64;
        self.size = self.size.min(most.max(1));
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
        for _ in 0..16 {
            pacer.observe(BatchSize::full(pacer.size()), cost(pacer.size()), TARGET);
        }
        pacer.size()
    }

    #[test]
    fn batches_settle_at_the_target() {
        assert!((19_500..=20_000).contains(&settle(|rows| Duration::from_micros(2 * rows))));
    }

    #[test]
    fn a_high_fixed_cost_does_not_shrink_batches_to_one_row() {
        let size = settle(|rows| Duration::from_millis(500) + Duration::from_micros(rows));
        assert!((400_000..600_000).contains(&size), "{size}");
    }

    #[test]
    fn slow_rows_are_not_taken_for_a_fixed_cost() {
        assert_eq!(settle(|rows| Duration::from_millis(100 * rows)), 1);
    }

    #[test]
    fn a_quick_batch_of_big_rows_does_not_grow() {
        let mut pacer = Pacer::new(100);
        pacer.observe(BatchSize::full(100), TARGET / 8, TARGET);
        pacer.observe_bytes(BatchSize::full(100), BATCH_BYTES * 2);
        assert_eq!(pacer.size(), 50);
    }

    #[test]
    fn a_single_row_has_no_limit() {
        assert_eq!(
            (Pacer::new(1).time_limit(1, TARGET), Pacer::new(1).time_limit(2, TARGET)),
            (None, Some(TARGET * 2))
        );
    }
}
