//! Tells what a batch costs however small it is from what each of its rows costs.

use std::time::Duration;

#[derive(Clone, Copy)]
struct Measurement {
    rows: u64,
    took: Duration,
}

/// Draws a line through the quickest of the smallest batches and the latest of the biggest.
#[derive(Default)]
pub struct FixedCost {
    smallest: Option<Measurement>,
    biggest: Option<Measurement>,
}

impl FixedCost {
    pub fn observe(&mut self, rows: u64, took: Duration) {
        if self.smallest.is_none_or(|smallest| (rows, took) < (smallest.rows, smallest.took)) {
            self.smallest = Some(Measurement { rows, took });
        }
        if self.biggest.is_none_or(|biggest| rows >= biggest.rows) {
            self.biggest = Some(Measurement { rows, took });
        }
    }

    /// Absent until one batch has been twice as big as another.
    pub fn estimate(&self) -> Option<Duration> {
        let smallest = self.smallest?;
        let biggest = self.biggest?;
        if biggest.rows < smallest.rows.max(1) * 2 {
            return None;
        }
        let time_of_a_row = biggest.took.saturating_sub(smallest.took).div_f64((biggest.rows - smallest.rows) as f64);
        Some(smallest.took.min(biggest.took).saturating_sub(time_of_a_row.mul_f64(smallest.rows as f64)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(batches: &[(u64, u64)]) -> Option<u64> {
        let mut cost = FixedCost::default();
        for (rows, seconds) in batches {
            cost.observe(*rows, Duration::from_secs(*seconds));
        }
        cost.estimate().map(|cost| cost.as_secs())
    }

    #[test]
    fn two_sizes_tell_a_slow_start_from_slow_rows() {
        assert_eq!(estimate(&[(32, 38), (40, 46)]), None);
        assert_eq!(estimate(&[(32, 38), (64, 70)]), Some(6));
        assert_eq!(estimate(&[(32, 32), (64, 64)]), Some(0));
    }
}
