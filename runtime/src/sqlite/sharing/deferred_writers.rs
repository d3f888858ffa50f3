//! Gives way to transactions that read first and then write.
//!
//! SQLite lets such a transaction wait for nothing: its first write fails at once if the lock is held, and in WAL mode
//! also if anyone has committed since its first read. All that shows of it beforehand is a read lock. So rowmill watches
//! how other processes' reads end, and while enough of them end in a write, it keeps out of the way of them all.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::file_locks::{FileLocks, JournalMode};
use crate::base::mutex::lock;

const POLL: Duration = Duration::from_micros(250);
/// How long a batch waits for reads to end, so that the job gets on beside any application.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// The share of reads ending in a write from which rowmill gives way. A few do so by coincidence.
const LEAST_SHARE: f64 = 0.25;
/// The weight of the latest read in that share.
const WEIGHT: f64 = 0.2;

pub struct DeferredWriters {
    /// A moving average. It starts where one read that only reads is enough to stop giving way.
    share: Mutex<f64>,
}

/// What other processes were doing at one moment.
#[derive(Clone, Copy, Default)]
struct Activity {
    is_reading: bool,
    is_writing: bool,
    commit_counter: Option<[u8; 4]>,
}

/// Follows the activity from one look to the next.
#[derive(Default)]
struct ReadWatcher {
    last: Activity,
    /// Whether the transaction that is open was seen before it had the write lock.
    has_read_first: bool,
}

#[derive(Debug, PartialEq)]
enum ReadEnding {
    Wrote,
    OnlyRead,
}

impl DeferredWriters {
    pub fn new() -> Self {
        Self { share: Mutex::new(LEAST_SHARE) }
    }

    fn are_likely(&self) -> bool {
        *lock(&self.share) >= LEAST_SHARE
    }

    fn note(&self, ending: &ReadEnding) {
        let mut share = lock(&self.share);
        *share = *share * (1.0 - WEIGHT) + if *ending == ReadEnding::Wrote { WEIGHT } else { 0.0 };
    }

    /// Watches until the gap ends, and then waits for reads that are likely to write. Says whether the next batch should
    /// give way to one that begins.
    pub fn wait_for_gap(&self, locks: &FileLocks, mode: JournalMode, gap_ends: Instant) -> bool {
        let mut watcher = ReadWatcher::default();
        loop {
            let activity = Activity {
                is_reading: locks.reader(mode).is_some(),
                is_writing: locks.writer(mode).is_some(),
                commit_counter: locks.commit_counter(mode),
            };
            if let Some(ending) = watcher.see(activity) {
                self.note(&ending);
            }
            let now = Instant::now();
            if now >= gap_ends && !(activity.is_reading && self.are_likely()) {
                return self.are_likely();
            }
            if now >= gap_ends + LONGEST_WAIT {
                *lock(&self.share) /= 2.0;
                return false;
            }
            std::thread::sleep(POLL);
        }
    }
}

impl ReadWatcher {
    /// Says how a read has ended, if one has since the last look.
    fn see(&mut self, now: Activity) -> Option<ReadEnding> {
        let last = std::mem::replace(&mut self.last, now);
        if now.is_reading || now.is_writing {
            self.has_read_first |= !now.is_writing && !last.is_writing;
            return None;
        }
        if !std::mem::take(&mut self.has_read_first) {
            return None;
        }
        let has_written = last.is_writing || last.commit_counter != now.commit_counter;
        Some(if has_written { ReadEnding::Wrote } else { ReadEnding::OnlyRead })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is one look: `r` sees a read, `w` a write, `.` nothing, and `c` nothing but a new commit.
    fn endings(looks: &str) -> Vec<ReadEnding> {
        let mut watcher = ReadWatcher::default();
        let mut commits = 0;
        let mut see = |look| {
            commits += u8::from(look == 'c');
            let commit_counter = Some([commits; 4]);
            watcher.see(Activity { is_reading: "rw".contains(look), is_writing: look == 'w', commit_counter })
        };
        looks.chars().filter_map(&mut see).collect()
    }

    #[test]
    fn only_a_read_that_ends_in_a_write_is_a_deferred_writer() {
        assert_eq!(endings(".rrwc.rrc"), [ReadEnding::Wrote, ReadEnding::Wrote]);
        assert_eq!(endings(".rr.rwrr."), [ReadEnding::OnlyRead, ReadEnding::OnlyRead]);
        assert_eq!(endings(".wwc.c.wr."), []);
    }
}
