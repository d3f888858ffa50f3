//! Checkpoints the write-ahead log on a thread of its own, and keeps it from growing without bound.
//!
//! The log only starts over at a moment when all of it has been checkpointed and no reader is using it. Reads that
//! overlap can keep that moment from ever coming by itself, however short they are.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rusqlite::Connection;

use super::file_locks::{FileLocks, JournalMode};
use super::write_lock::WriteLock;
use crate::base::mutex::lock;
use crate::base::suspension::LockGuard;
use crate::base::{Fault, FaultKind};
use crate::sqlite::handle;

/// Past this size the thread checkpoints after every commit.
const CHECKPOINT_AT: u64 = 2 << 20;
/// Beside a writer the checkpoints never catch up by themselves, so after this much the writer stops for them.
const RESTART_EVERY: u64 = 32 << 20;
/// No batch starts while a reader keeps this much from being checkpointed, unless the step has a limit of its own.
const MOST_PINNED: u64 = 40 << 20;
/// A restart holds the write lock while it waits for readers. It does so for no longer than a batch, unless nothing else
/// keeps the log under the step's own limit.
const SHORTEST_RESTART_WAIT: Duration = Duration::from_millis(4);
const LONGEST_RESTART_WAIT: Duration = Duration::from_millis(128);

pub struct WalCheckpointer {
    db: Arc<Mutex<Connection>>,
    locks: Arc<FileLocks>,
    write_lock: Arc<WriteLock>,
    page_bytes: u64,
    log: Mutex<LogState>,
    /// Only absent while this is being dropped.
    background: Option<Background>,
}

struct LogState {
    /// The part of the log that is in use.
    bytes: u64,
    /// The part that had been checkpointed when a restart last failed.
    checkpointed: u64,
    /// The size at which a restart is next tried.
    restart_at: u64,
    /// How long a restart waits for readers, for the sake of a step's own limit.
    restart_wait: Duration,
}

struct Background {
    /// Asks for a checkpoint. Dropping it ends the thread.
    wake: SyncSender<()>,
    thread: JoinHandle<()>,
}

struct CheckpointResult {
    /// Whether it did all that its mode asks.
    is_complete: bool,
    /// Absent while another process is checkpointing.
    pages: Option<LogPages>,
}

struct LogPages {
    in_use: u64,
    checkpointed: u64,
}

fn checkpoint(db: &Connection, mode: &str) -> Result<CheckpointResult, Fault> {
    let _guard = LockGuard::new();
    let mut statement = db.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
    let read = |row: &rusqlite::Row| {
        let is_busy: bool = row.get(0)?;
        let pages = match (u64::try_from(row.get::<_, i64>(1)?), u64::try_from(row.get::<_, i64>(2)?)) {
            (Ok(in_use), Ok(checkpointed)) => Some(LogPages { in_use, checkpointed }),
            _ => None,
        };
        Ok(CheckpointResult { is_complete: !is_busy, pages })
    };
    Ok(statement.query_row([], read)?)
}

impl WalCheckpointer {
    pub fn start(db: Connection, locks: Arc<FileLocks>, write_lock: Arc<WriteLock>) -> Result<Self, Fault> {
        db.execute_batch("PRAGMA synchronous = NORMAL")?;
        let page_bytes = db.query_row("PRAGMA page_size", [], |row| row.get::<_, u32>(0))?.into();
        let db = Arc::new(Mutex::new(db));
        let (wake, wakes) = mpsc::sync_channel(1);
        let thread_db = db.clone();
        let thread = std::thread::spawn(move || {
            for () in wakes {
                // A fault here is met again, and reported, when the log has to start over.
                let _ = checkpoint(&lock(&thread_db), "PASSIVE");
            }
        });
        let log =
            LogState { bytes: 0, checkpointed: 0, restart_at: RESTART_EVERY, restart_wait: SHORTEST_RESTART_WAIT };
        Ok(Self {
            db,
            locks,
            write_lock,
            page_bytes,
            log: Mutex::new(log),
            background: Some(Background { wake, thread }),
        })
    }

    /// Notes that a commit has left so many pages in the log.
    pub fn note_commit(&self, log_pages: u64) {
        let bytes = log_pages * self.page_bytes;
        lock(&self.log).set_size(bytes);
        if bytes >= CHECKPOINT_AT
            && let Some(background) = &self.background
        {
            let _ = background.wake.try_send(());
        }
    }

    /// Before a batch, which it has wait while one reader keeps much of the log from being checkpointed. Beside reads
    /// that come and go, the log grows.
    pub fn make_room(&self, has_own_limit: bool) -> Result<(), Fault> {
        if !lock(&self.log).is_restart_due() || self.start_over("RESTART", SHORTEST_RESTART_WAIT)? {
            return Ok(());
        }
        let mut log = lock(&self.log);
        if has_own_limit || log.pinned() < MOST_PINNED {
            let until_too_much_is_pinned = if has_own_limit { RESTART_EVERY } else { MOST_PINNED - log.pinned() };
            log.restart_at = log.bytes + until_too_much_is_pinned.min(RESTART_EVERY);
            return Ok(());
        }
        drop(log);
        Err(FaultKind::Waiting
            .fault(format!("a long read by {} to end, so that the WAL can start over", self.reader())))
    }

    /// What a step is waiting for, if the log is longer than its `limit` and cannot start over now.
    pub fn reason_to_wait(&self, limit: u64) -> Result<Option<String>, Fault> {
        if !self.locks.path_with("-wal").metadata().is_ok_and(|file| file.len() > limit) {
            return Ok(None);
        }
        // The file keeps its length when another process starts the log over.
        let checkpointed_before = lock(&self.log).checkpointed;
        self.run_checkpoint("PASSIVE")?;
        let log = lock(&self.log);
        let are_readers_moving = log.checkpointed != checkpointed_before;
        let is_over_limit = log.bytes > limit;
        let wait = if are_readers_moving && is_over_limit { log.restart_wait } else { SHORTEST_RESTART_WAIT };
        let is_worth_trying = is_over_limit || self.locks.reader(JournalMode::Wal).is_none();
        drop(log);
        if !is_worth_trying || self.start_over("TRUNCATE", wait)? || !is_over_limit {
            return Ok(None);
        }
        if are_readers_moving {
            lock(&self.log).restart_wait = (wait * 2).min(LONGEST_RESTART_WAIT);
        }
        Ok(Some(format!("the WAL to shrink below {} KB, which a read by {} prevents", limit >> 10, self.reader())))
    }

    /// Empties the log and gives its space back, unless a reader stays in the way for long.
    pub fn truncate(&self) -> Result<(), Fault> {
        for _ in 0..5 {
            if self.start_over("TRUNCATE", SHORTEST_RESTART_WAIT)? {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn reader(&self) -> String {
        self.locks.reader(JournalMode::Wal).map_or("another connection".to_owned(), |reader| reader.to_string())
    }

    /// Says whether the log now starts over. It takes the write lock as a batch does.
    fn start_over(&self, mode: &str, wait_for_readers: Duration) -> Result<bool, Fault> {
        // The bulk is copied and synced with no lock held. A checkpoint that is not complete leaves the sync out.
        self.run_checkpoint("PASSIVE")?;
        if let Some(file) = self.locks.database() {
            let _ = file.sync_data();
        }
        let Ok(mut turn) = self.write_lock.take_turn(JournalMode::Wal, Duration::from_secs(1)) else {
            return Ok(false);
        };
        turn.sleep_until_end_of_gap();
        handle::set_busy_timeout(&mut lock(&self.db), wait_for_readers)?;
        turn.note_locked();
        let has_started_over = self.run_checkpoint(mode)?;
        if has_started_over {
            lock(&self.log).set_size(0);
        }
        Ok(has_started_over)
    }

    /// Says whether it did all that its mode asks.
    fn run_checkpoint(&self, mode: &str) -> Result<bool, Fault> {
        let result = checkpoint(&lock(&self.db), mode)?;
        if let Some(pages) = result.pages {
            let mut log = lock(&self.log);
            log.set_size(pages.in_use * self.page_bytes);
            log.checkpointed = pages.checkpointed * self.page_bytes;
        }
        Ok(result.is_complete)
    }
}

impl LogState {
    fn set_size(&mut self, bytes: u64) {
        let has_started_over = bytes < self.bytes;
        if has_started_over {
            self.restart_at = RESTART_EVERY;
            self.checkpointed = 0;
        }
        self.bytes = bytes;
    }

    fn is_restart_due(&self) -> bool {
        self.bytes >= self.restart_at
    }

    fn pinned(&self) -> u64 {
        self.bytes.saturating_sub(self.checkpointed)
    }
}

impl Drop for WalCheckpointer {
    fn drop(&mut self) {
        if let Some(Background { wake, thread }) = self.background.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}
