//! Lets all of rowmill's connections to a file write one at a time, in whichever process they are, and leaves the
//! application a gap after each transaction.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::file_locks::{FileLocks, JournalMode, TurnLock};
use crate::base::mutex::lock;
use crate::base::suspension::LockGuard;
use crate::base::{Fault, FaultKind};

/// SQLite's stock busy handler tries at 18 ms and then at 33 ms. This leaves a margin, so that a writer gets in at the
/// first.
pub const HOLD_BESIDE_OTHERS: Duration = Duration::from_millis(15);
/// A rollback journal shows another writer only once it has got in. So every transaction gets its gap for a while
/// after one was seen, and at the start. Otherwise there is one gap whenever the lock has been held for this long.
const LONGEST_WITHOUT_GAP: Duration = Duration::from_secs(1);
const EXPECT_OTHERS_AT_START: Duration = Duration::from_millis(250);
const EXPECT_OTHERS_ONCE_SEEN: Duration = Duration::from_secs(600);
const POLL_FOR_TURN: Duration = Duration::from_micros(500);

pub struct WriteLock {
    locks: Arc<FileLocks>,
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    is_taken: bool,
    gap_ends: Option<Instant>,
    held_since_gap: Duration,
    expects_others_until: Option<Instant>,
    /// That of a rollback journal, as rowmill's last transaction left it.
    commit_counter: Option<[u8; 4]>,
}

/// The right to take SQLite's write lock, once [`gap_ends`](Self::gap_ends) has passed.
pub struct WriteTurn {
    lock: Arc<WriteLock>,
    mode: JournalMode,
    pub gap_ends: Instant,
    /// When SQLite's own lock was taken, if it was.
    locked_at: Option<Instant>,
    _guard: LockGuard,
}

impl WriteLock {
    pub fn new(locks: Arc<FileLocks>) -> Self {
        Self { locks, state: Mutex::default(), released: Condvar::new() }
    }

    /// Waits for rowmill's other connections.
    pub fn take_turn(self: &Arc<Self>, mode: JournalMode, timeout: Duration) -> Result<WriteTurn, Fault> {
        let waited = self.released.wait_timeout_while(lock(&self.state), timeout, |state| state.is_taken);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.is_taken {
            return Err(FaultKind::Waiting.fault("another step of this job to let go of the write lock"));
        }
        state.is_taken = true;
        let gap_ends = state.gap_ends.unwrap_or_else(Instant::now);
        drop(state);

        let mut turn = WriteTurn { lock: self.clone(), mode, gap_ends, locked_at: None, _guard: LockGuard::new() };
        let waited = self.wait_for_other_processes(timeout)?;
        // Another rowmill may have just had the lock, and the gap after it is for its successor to leave.
        if !waited.is_zero() || self.locks.is_other_rowmill_present() {
            self.note_other_process();
            turn.gap_ends =
                gap_ends.max(Instant::now() + gap(waited.saturating_sub(gap(waited)).max(HOLD_BESIDE_OTHERS)));
        }
        Ok(turn)
    }

    /// Gives the time that it has waited for the one before it.
    fn wait_for_other_processes(&self, timeout: Duration) -> Result<Duration, Fault> {
        self.locks.try_lock(TurnLock::Present);
        self.wait_for(TurnLock::Next, timeout)?;
        let waited = self.wait_for(TurnLock::Current, timeout);
        self.locks.unlock(TurnLock::Next);
        waited
    }

    fn wait_for(&self, which: TurnLock, timeout: Duration) -> Result<Duration, Fault> {
        let began = Instant::now();
        let mut waited = Duration::ZERO;
        while !self.locks.try_lock(which) {
            if waited > timeout {
                let blocker = Some("another rowmill process".to_owned());
                return Err(Fault { blocker, ..FaultKind::Busy.fault("database is locked") });
            }
            std::thread::sleep(POLL_FOR_TURN);
            waited = began.elapsed();
        }
        Ok(waited)
    }

    /// In WAL mode, whether another process has the database open. It is remembered that one has.
    pub fn look_for_other_process(&self) -> bool {
        let is_connected = self.locks.is_other_process_connected();
        if is_connected {
            self.note_other_process();
        }
        is_connected
    }

    pub fn note_other_process(&self) {
        lock(&self.state).expects_others_until = Some(Instant::now() + EXPECT_OTHERS_ONCE_SEEN);
    }

    /// Whether no other process has been seen lately.
    pub fn has_been_alone(&self) -> bool {
        lock(&self.state).expects_others_until.is_none_or(|until| until < Instant::now())
    }

    /// Decides on the gap after a transaction.
    fn note_held(&self, held: Duration, mode: JournalMode) {
        let is_other_connected = mode == JournalMode::Wal && self.look_for_other_process();
        let mut state = lock(&self.state);
        let now = Instant::now();
        state.held_since_gap += held;
        let needs_gap = match mode {
            JournalMode::Wal => is_other_connected,
            JournalMode::Rollback => {
                state.commit_counter = self.locks.commit_counter(mode);
                let expects_others = now < *state.expects_others_until.get_or_insert(now + EXPECT_OTHERS_AT_START);
                expects_others || state.held_since_gap >= LONGEST_WITHOUT_GAP
            }
        };
        state.gap_ends = if needs_gap { Some(now + gap(state.held_since_gap)) } else { None };
        if needs_gap || mode == JournalMode::Wal {
            state.held_since_gap = Duration::ZERO;
        }
    }
}

impl WriteTurn {
    pub fn sleep_until_end_of_gap(&self) {
        std::thread::sleep(self.gap_ends.saturating_duration_since(Instant::now()));
    }

    /// SQLite's own lock has been taken, and is held until this is dropped.
    pub fn note_locked(&mut self) {
        self.locked_at = Some(Instant::now());
        let last_seen = lock(&self.lock.state).commit_counter;
        if self.mode == JournalMode::Rollback
            && last_seen.is_some()
            && last_seen != self.lock.locks.commit_counter(self.mode)
        {
            self.lock.note_other_process();
        }
    }
}

impl Drop for WriteTurn {
    fn drop(&mut self) {
        if let Some(locked_at) = self.locked_at {
            self.lock.note_held(locked_at.elapsed(), self.mode);
        }
        self.lock.locks.unlock(TurnLock::Current);
        lock(&self.lock.state).is_taken = false;
        self.lock.released.notify_one();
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

    const SHORT: Duration = Duration::from_millis(5);

    #[test]
    fn the_gap_covers_the_sleep_that_a_waiter_has_reached() {
        let gap_ms = |held| gap(Duration::from_millis(held)).as_millis();
        assert_eq!([1, 10, 45, 60, 500].map(gap_ms), [1, 10, 20, 25, 100]);
    }

    /// Each `FileLocks` has a descriptor of its own, as another process would.
    #[test]
    fn processes_take_turns_and_leave_a_gap_after_each_other() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let [one, other] = [(); 2].map(|()| Arc::new(WriteLock::new(Arc::new(FileLocks::new(file.path())))));
        let turn = one.take_turn(JournalMode::Rollback, SHORT).unwrap();
        assert!(turn.gap_ends <= Instant::now());
        assert!(other.take_turn(JournalMode::Rollback, SHORT).is_err_and(|fault| fault.kind == FaultKind::Busy));
        drop(turn);
        let released_at = Instant::now();
        let turn = other.take_turn(JournalMode::Rollback, SHORT).unwrap();
        assert!(turn.gap_ends >= released_at + gap(HOLD_BESIDE_OTHERS));
    }
}
