//! What all of this process's connections to one database file share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::deferred_writers::DeferredWriters;
use super::file_locks::FileLocks;
use super::wal::WalCheckpointer;
use super::write_lock::WriteLock;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::sqlite::files::FileId;
use crate::sqlite::handle;

pub struct DatabaseFile {
    pub path: PathBuf,
    pub locks: Arc<FileLocks>,
    pub write_lock: Arc<WriteLock>,
    pub deferred_writers: DeferredWriters,
    /// The file that had the path when it was first opened.
    first_file: OnceLock<Option<FileId>>,
    open: Mutex<OpenHandles>,
}

#[derive(Default)]
struct OpenHandles {
    connections: usize,
    wal_checkpointer: Option<Arc<WalCheckpointer>>,
}

/// Counts as one connection. It must be made before the connection is opened, and dropped after that is closed.
pub struct Registration(pub Arc<DatabaseFile>);

impl Drop for Registration {
    fn drop(&mut self) {
        let mut open = lock(&self.0.open);
        open.connections -= 1;
        if open.connections == 0 {
            open.wal_checkpointer = None;
            self.0.locks.close_shared_memory();
        }
    }
}

impl DatabaseFile {
    pub fn new(path: PathBuf) -> Self {
        let locks = Arc::new(FileLocks::new(&path));
        Self {
            path,
            write_lock: Arc::new(WriteLock::new(locks.clone())),
            locks,
            deferred_writers: DeferredWriters::new(),
            first_file: OnceLock::new(),
            open: Mutex::default(),
        }
    }

    /// Commits to a file that has lost its name would be seen by nobody.
    pub fn check_same_file(&self) -> Result<(), Fault> {
        let now = FileId::of(&self.path);
        if *self.first_file.get_or_init(|| now) == now {
            return Ok(());
        }
        Err(FaultKind::Fatal.fault(format!("{} has been moved, or replaced by another file", self.path.display())))
    }

    pub fn register_connection(self: &Arc<Self>) -> Registration {
        lock(&self.open).connections += 1;
        Registration(self.clone())
    }

    /// It is started when it is first needed.
    pub fn wal_checkpointer(&self) -> Result<Arc<WalCheckpointer>, Fault> {
        let mut open = lock(&self.open);
        if let Some(started) = &open.wal_checkpointer {
            return Ok(started.clone());
        }
        let db = handle::open(&self.path, "rw", Duration::from_secs(1))?;
        let started = Arc::new(WalCheckpointer::start(db, self.locks.clone(), self.write_lock.clone())?);
        open.wal_checkpointer = Some(started.clone());
        Ok(started)
    }
}
