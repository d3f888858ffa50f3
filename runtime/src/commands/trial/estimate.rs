//! Scales the counts and times of the sampled batches up to the whole step. It is pure arithmetic.

use std::time::Duration;

use rowmill_compiler::job::pacing::{Chunking, Pacing, Throttle};

use super::Sample;
use crate::engine::TableChanges;
use crate::pace::FixedCost;

/// A batch that is rolled back writes nothing out. With its commit it was measured to take about this much longer.
const COMMIT_FACTOR: f64 = 1.6;
/// The seconds that a batch's claim, checkpoint and commit take, however few its rows.
const BOOKKEEPING: f64 = 0.000_5;
/// About so many batches go by before a run has found their size.
const GROWING_BATCHES: f64 = 5.0;
/// About as many as `chunk auto` makes.
const USUAL_CHUNKS: f64 = 8.0;

/// One of the ranges that the source was cut into, with the batches that were run from its start.
pub struct Place {
    pub rows: u64,
    pub batches: Vec<TimedBatch>,
}

pub struct TimedBatch {
    pub rows: u64,
    /// Absent for a single row that was given up.
    pub changed: Option<u64>,
    pub preparing: Duration,
    pub applying: Duration,
    /// Whether its preparation has started a program that stays for the other batches.
    pub is_one_time_start: bool,
    /// Absent if it has changed nothing, or was too slow to inspect.
    pub changes: Option<Vec<TableChanges>>,
}

pub struct RunConditions<'a> {
    pub pacing: &'a Pacing,
    pub hold: Duration,
    pub workers: f64,
    pub runs_program: bool,
}

/// What one half of all the step's batches takes, in seconds.
struct Cost {
    of_rows: f64,
    /// The part of that which goes into rows that make a batch by themselves.
    of_slow_rows: f64,
    per_batch: f64,
}

/// `places` are some of the source's `ranges`, and each has a batch.
pub fn fill_in(sample: &mut Sample, places: &[Place], ranges: usize, run: &RunConditions) {
    let ranges_per_place = ranges as f64 / places.len() as f64;
    sample.places = places.len();
    sample.source_rows = places.iter().map(|place| place.rows as f64).sum::<f64>() * ranges_per_place;
    count_changes(sample, places, ranges_per_place);
    sample.estimated_time = Duration::from_secs_f64(seconds(sample, places, run));
}

/// The counts by table come from the same batches as the count of all changed rows, and so agree with it.
fn count_changes(sample: &mut Sample, places: &[Place], ranges_per_place: f64) {
    let mut inspected_rows = 0.0;
    for place in places {
        let rows_read: u64 = place.batches.iter().filter(|batch| batch.changed.is_some()).map(|batch| batch.rows).sum();
        let rows_given_up = place.batches.iter().filter(|batch| batch.changed.is_none()).count() as u64;
        let scale = ranges_per_place * (place.rows - rows_given_up) as f64 / rows_read.max(1) as f64;
        sample.rows_read += rows_read;
        for batch in &place.batches {
            let changed = batch.changed.unwrap_or(0);
            sample.rows_changed += changed;
            sample.estimated_rows += changed as f64 * scale;
            let Some(changes) = &batch.changes else { continue };
            inspected_rows += changed as f64 * scale;
            for counted in changes {
                let estimate = sample.changes_by_table.entry(counted.table.clone()).or_default();
                estimate.inserted += counted.inserted as f64 * scale;
                estimate.updated += counted.updated as f64 * scale;
                estimate.deleted += counted.deleted as f64 * scale;
            }
        }
    }
    for changes in sample.changes_by_table.values_mut() {
        changes.scale(sample.estimated_rows / inspected_rows);
    }
}

fn seconds(sample: &Sample, places: &[Place], run: &RunConditions) -> f64 {
    let batches = || places.iter().flat_map(|place| &place.batches);
    let preparing =
        cost(sample, places, run, |batch| if batch.is_one_time_start { None } else { Some(batch.preparing) });
    let applying = cost(sample, places, run, |batch| Some(batch.applying));
    let start =
        batches().filter(|batch| batch.is_one_time_start).map(|batch| batch.preparing).max().unwrap_or_default();

    let chunks = match run.pacing.chunking {
        Chunking::Ways(ways) => ways as f64,
        Chunking::Rows(rows) => sample.source_rows / rows as f64,
        Chunking::Matches(rows) => sample.estimated_rows / rows as f64,
        Chunking::Auto if run.runs_program => run.workers * 4.0,
        Chunking::Auto | Chunking::Blocks(_) | Chunking::By => USUAL_CHUNKS,
    };
    let chunks = chunks.min(sample.source_rows).ceil();
    // A batch with a high cost of its own spends as long again on its rows.
    let time_for_rows = (run.hold.as_secs_f64() - applying.per_batch).max(applying.per_batch);
    let by_time = (applying.of_rows - applying.of_slow_rows) / time_for_rows;
    let by_size = run.pacing.batch_rows.map_or(0.0, |rows| sample.source_rows / rows as f64);
    let batch_count = (by_time.max(by_size).max(chunks) + GROWING_BATCHES).min(sample.source_rows);

    // Rows that are only read cost nothing at the commit.
    let share_written = (4.0 * sample.estimated_rows / sample.source_rows.max(1.0)).min(1.0);
    let locked = applying.of_rows * (1.0 + (COMMIT_FACTOR - 1.0) * share_written)
        + batch_count * (applying.per_batch + BOOKKEEPING);
    let unlocked = preparing.of_rows + batch_count * preparing.per_batch;
    let working =
        if run.runs_program { (unlocked / run.workers).max(locked) } else { (unlocked + locked) / run.workers };

    let limits = run.pacing.throttles.iter().map(|throttle| match throttle {
        Throttle::RowsPerSecond(rate) => sample.estimated_rows / *rate as f64,
        Throttle::Percent(percent) => locked * 100.0 / f64::from(*percent),
        Throttle::Load(_) | Throttle::WalBytes(_) | Throttle::Lag(_) => 0.0,
    });
    let waves = run.pacing.waves.numbers().take(chunks as usize).last().unwrap_or(1);
    let staggered = run.pacing.waves.stagger.as_secs_f64() * (waves - 1) as f64;
    start.as_secs_f64() + limits.fold(working.max(staggered), f64::max)
}

/// `time` gives a batch's time for the half in question, if that is to count.
fn cost(
    sample: &Sample,
    places: &[Place],
    run: &RunConditions,
    time: impl Fn(&TimedBatch) -> Option<Duration>,
) -> Cost {
    let mut fixed_cost = FixedCost::default();
    for batch in places.iter().flat_map(|place| &place.batches) {
        if let Some(took) = time(batch) {
            fixed_cost.observe(batch.rows, took);
        }
    }
    let per_batch = fixed_cost.estimate().unwrap_or_default();
    let mut usual_seconds = 0.0;
    let mut usual_rows = 0.0;
    let mut slow_seconds = 0.0;
    let mut rows_timed = 0;
    for place in places {
        let mut seconds = 0.0;
        let mut rows = 0;
        for batch in &place.batches {
            let Some(took) = time(batch).map(|took| took.saturating_sub(per_batch)) else { continue };
            rows_timed += batch.rows;
            // One slow row says little about its neighbours, so it is scaled by the size of the whole sample.
            if batch.rows == 1 && took > run.hold {
                slow_seconds += took.as_secs_f64();
            } else {
                seconds += took.as_secs_f64();
                rows += batch.rows;
            }
        }
        // A place where the time ran out after a few rows would magnify their noise.
        let weight = if rows < 100 { rows } else { place.rows } as f64;
        usual_seconds += seconds / rows.max(1) as f64 * weight;
        usual_rows += weight;
    }
    let of_slow_rows = slow_seconds / rows_timed.max(1) as f64 * sample.source_rows;
    let of_usual_rows = usual_seconds / usual_rows.max(1.0) * sample.source_rows;
    Cost { of_rows: of_usual_rows + of_slow_rows, of_slow_rows, per_batch: per_batch.as_secs_f64() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A place of 100,000 rows, from the rows and the microseconds of each batch.
    fn place(batches: &[(u64, u64)]) -> Place {
        let batch = |(rows, micros): &(u64, u64)| TimedBatch {
            rows: *rows,
            changed: Some(0),
            preparing: Duration::ZERO,
            applying: Duration::from_micros(*micros),
            is_one_time_start: false,
            changes: None,
        };
        Place { rows: 100_000, batches: batches.iter().map(batch).collect() }
    }

    fn estimated_seconds(places: &[Place], pacing: &Pacing) -> u64 {
        let mut sample = Sample::default();
        let run = RunConditions { pacing, hold: Duration::from_millis(45), workers: 1.0, runs_program: false };
        fill_in(&mut sample, places, 10, &run);
        sample.estimated_time.as_secs()
    }

    #[test]
    fn one_slow_row_does_not_stand_for_its_whole_place() {
        let places = [place(&[(1, 1_000_000)]), place(&[(1, 10), (100_000, 1_000_000)])];
        assert_eq!(estimated_seconds(&places, &Pacing::default()), 20);
    }

    #[test]
    fn the_cost_of_a_batch_is_not_taken_for_that_of_its_rows() {
        let places = [place(&[(1, 500_001), (2, 500_002), (128, 500_128)])];
        assert_eq!(estimated_seconds(&places, &Pacing::default()), 7);
        let small_batches = Pacing { batch_rows: Some(1_000), ..Pacing::default() };
        assert_eq!(estimated_seconds(&places, &small_batches), 504);
    }
}
