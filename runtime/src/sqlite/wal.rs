//! Checkpoints the write-ahead log on a thread of its own, and keeps it from growing without bound.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rusqlite::Connection;

use super::handle;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};

/// Past this size the thread checkpoints after every commit.
const CHECKPOINT_AT: u64 = 2 << 20;
/// Beside a writer the checkpoints never catch up by themselves, so past this size the writer stops for them.
const RESTART_AT: u64 = 32 << 20;
/// Past this size no batch starts until the log has started over.
const WAIT_AT: u64 = 40 << 20;
/// A restart holds the write lock while it waits for readers.
const BUSY_TIMEOUT: Duration = Duration::from_millis(8);

pub struct WalCheckpointer {
    db: Arc<Mutex<Connection>>,
    page_bytes: u64,
    /// The part of the log that is in use.
    log_bytes: AtomicU64,
    /// Only absent while this is being dropped.
    background: Option<Background>,
}

struct Background {
    /// Asks for a checkpoint. Dropping it ends the thread.
    wake: SyncSender<()>,
    thread: JoinHandle<()>,
}

struct CheckpointResult {
    /// Whether it did all that its mode asks.
    is_complete: bool,
    log_pages: u64,
}

fn checkpoint(db: &Connection, mode: &str) -> Result<CheckpointResult, Fault> {
    let mut statement = db.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
    let read = |row: &rusqlite::Row| {
        let is_busy: bool = row.get(0)?;
        let log_pages: i64 = row.get(1)?;
        Ok(CheckpointResult { is_complete: !is_busy, log_pages: log_pages.max(0) as u64 })
    };
    Ok(statement.query_row([], read)?)
}

impl WalCheckpointer {
    pub fn start(path: &Path) -> Result<Self, Fault> {
        let mut db = handle::open(path, "rw", Duration::from_secs(1))?;
        db.execute_batch("PRAGMA synchronous = NORMAL")?;
        let page_bytes = db.query_row("PRAGMA page_size", [], |row| row.get::<_, u32>(0))?.into();
        handle::set_busy_timeout(&mut db, BUSY_TIMEOUT)?;
        let db = Arc::new(Mutex::new(db));
        let (wake, wakes) = mpsc::sync_channel(1);
        let thread_db = db.clone();
        let thread = std::thread::spawn(move || {
            for () in wakes {
                // A fault here is met again, and reported, when the log has to start over.
                let _ = checkpoint(&lock(&thread_db), "PASSIVE");
            }
        });
        Ok(Self { db, page_bytes, log_bytes: AtomicU64::new(0), background: Some(Background { wake, thread }) })
    }

    /// Notes that a commit has left so many pages in the log, and gives about the number that it wrote.
    pub fn note_commit(&self, log_pages: u64) -> u64 {
        let log_bytes = log_pages * self.page_bytes;
        let pages_before = self.log_bytes.swap(log_bytes, Relaxed) / self.page_bytes;
        if log_bytes >= CHECKPOINT_AT
            && let Some(background) = &self.background
        {
            let _ = background.wake.try_send(());
        }
        // The log may have started over in between.
        log_pages.checked_sub(pages_before).unwrap_or(log_pages)
    }

    /// Before a batch. It has the batch wait if the log is too long, and cannot start over.
    pub fn make_room(&self) -> Result<(), Fault> {
        if self.log_bytes.load(Relaxed) < RESTART_AT || self.start_over("RESTART")? {
            return Ok(());
        }
        if self.log_bytes.load(Relaxed) < WAIT_AT {
            return Ok(());
        }
        std::thread::sleep(BUSY_TIMEOUT * 4);
        Err(FaultKind::Waiting.fault("a long read by another connection to end, so that the WAL can start over"))
    }

    /// Says whether the log is now empty.
    pub fn truncate(&self) -> Result<bool, Fault> {
        self.start_over("TRUNCATE")
    }

    /// Says whether the log now starts over.
    fn start_over(&self, mode: &str) -> Result<bool, Fault> {
        let db = lock(&self.db);
        // The bulk is copied with no lock held.
        checkpoint(&db, "PASSIVE")?;
        let result = checkpoint(&db, mode)?;
        if result.is_complete {
            self.log_bytes.store(0, Relaxed);
        } else if result.log_pages > 0 {
            self.log_bytes.store(result.log_pages * self.page_bytes, Relaxed);
        }
        Ok(result.is_complete)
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
