//! Copies the write-ahead log back on a thread of its own, and keeps it from growing without bound.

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

/// Past this the thread copies after every commit.
const COPY_AT: u64 = 2 << 20;
/// Beside a writer the copying never catches up by itself, so past this the writer stops for it.
const RESTART_AT: u64 = 32 << 20;
/// Past this no batch starts until the log has started over.
const WAIT_AT: u64 = 40 << 20;
/// A restart holds the write lock while it waits for readers.
const PATIENCE: Duration = Duration::from_millis(8);

pub struct WalCheckpointer {
    db: Arc<Mutex<Connection>>,
    page_bytes: u64,
    /// The part of the log that is in use.
    bytes: AtomicU64,
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

/// Says whether it did all that the mode asks, and gives the pages in the log.
fn checkpoint(db: &Connection, mode: &str) -> Result<(bool, u64), Fault> {
    let (busy, pages): (bool, i64) = db
        .prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?
        .query_row([], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok((!busy, pages.max(0) as u64))
}

impl WalCheckpointer {
    pub fn start(path: &Path) -> Result<Self, Fault> {
        let mut db = handle::open(path, "rw", Duration::from_secs(1))?;
        db.execute_batch("PRAGMA synchronous = NORMAL")?;
        let page_bytes = db.query_row("PRAGMA page_size", [], |row| row.get::<_, u32>(0))?.into();
        handle::set_patience(&mut db, PATIENCE)?;
        let db = Arc::new(Mutex::new(db));
        let (nudge, nudges) = mpsc::sync_channel(1);
        let theirs = db.clone();
        // A fault here is met again, and reported, when the log has to start over.
        let thread =
            std::thread::spawn(move || nudges.iter().for_each(|()| drop(checkpoint(&lock(&theirs), "PASSIVE"))));
        Ok(Self { db, page_bytes, bytes: AtomicU64::new(0), thread: Some((nudge, thread)) })
    }

    /// A commit has left so many pages in the log. Gives about the number that it wrote.
    pub fn committed(&self, pages: u64) -> u64 {
        let before = self.bytes.swap(pages * self.page_bytes, Relaxed) / self.page_bytes;
        if let Some((nudge, _)) = self.thread.as_ref().filter(|_| pages * self.page_bytes >= COPY_AT) {
            let _ = nudge.try_send(());
        }
        pages.checked_sub(before).unwrap_or(pages)
    }

    /// Before a batch.
    pub fn make_room(&self) -> Result<(), Fault> {
        if self.bytes.load(Relaxed) < RESTART_AT || self.start_over("RESTART")? || self.bytes.load(Relaxed) < WAIT_AT {
            return Ok(());
        }
        std::thread::sleep(PATIENCE * 4);
        Err(FaultKind::Waiting.fault("a long read by another connection to end, so that the WAL can start over"))
    }

    /// Says whether the log now starts over.
    pub fn start_over(&self, mode: &str) -> Result<bool, Fault> {
        let db = lock(&self.db);
        // The bulk is copied with no lock held.
        checkpoint(&db, "PASSIVE")?;
        let (is_done, pages) = checkpoint(&db, mode)?;
        if is_done || pages > 0 {
            self.bytes.store(if is_done { 0 } else { pages * self.page_bytes }, Relaxed);
        }
        Ok(is_done)
    }
}

impl Drop for WalCheckpointer {
    fn drop(&mut self) {
        if let Some((nudge, thread)) = self.thread.take() {
            drop(nudge);
            let _ = thread.join();
        }
    }
}
