//! What all of this process's connections to one database file share.

#![expect(unsafe_code, reason = "the standard library cannot ask who holds a lock")]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use super::files::FileId;
use super::wal::WalCheckpointer;
use super::write_lock::WriteLock;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};

pub struct DatabaseFile {
    pub path: PathBuf,
    pub write_lock: WriteLock,
    /// The file that had the path when it was first opened.
    first_file: OnceLock<Option<FileId>>,
    open: Mutex<OpenHandles>,
}

/// Closing the `-shm` file drops SQLite's own locks on it, so it stays open until the last connection has closed.
#[derive(Default)]
struct OpenHandles {
    connections: usize,
    wal_checkpointer: Option<Arc<WalCheckpointer>>,
    shared_memory: Option<File>,
}

/// Counts as one connection. It must be made before the connection is opened, and dropped after that is closed.
pub struct Registration(pub Arc<DatabaseFile>);

impl Drop for Registration {
    fn drop(&mut self) {
        let mut open = lock(&self.0.open);
        open.connections -= 1;
        if open.connections == 0 {
            open.wal_checkpointer = None;
            open.shared_memory = None;
        }
    }
}

impl DatabaseFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, write_lock: WriteLock::default(), first_file: OnceLock::new(), open: Mutex::default() }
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

    /// The path of one of SQLite's files beside the database, such as `-wal`.
    pub fn path_with(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(suffix);
        name.into()
    }

    /// It is started when it is first needed.
    pub fn wal_checkpointer(&self) -> Result<Arc<WalCheckpointer>, Fault> {
        let mut open = lock(&self.open);
        if let Some(wal_checkpointer) = &open.wal_checkpointer {
            return Ok(wal_checkpointer.clone());
        }
        let wal_checkpointer = Arc::new(WalCheckpointer::start(&self.path)?);
        open.wal_checkpointer = Some(wal_checkpointer.clone());
        Ok(wal_checkpointer)
    }

    /// In WAL mode, whether another process has the database open. The write lock remembers that it has.
    pub fn look_for_other_process(&self) -> bool {
        let is_connected = self.is_shared_memory_locked();
        if is_connected {
            self.write_lock.note_other_process();
        }
        is_connected
    }

    /// Every process with the database open in WAL mode has a shared lock on one byte of the `-shm` file.
    fn is_shared_memory_locked(&self) -> bool {
        // SQLite's source calls this byte the "dead man switch".
        const LOCKED_BYTE: libc::off_t = 128;
        let mut open = lock(&self.open);
        if open.shared_memory.is_none() {
            open.shared_memory = File::open(self.path_with("-shm")).ok();
        }
        let Some(file) = &open.shared_memory else { return true };
        // SAFETY: all zeroes are a valid `flock`.
        let mut probe: libc::flock = unsafe { std::mem::zeroed() };
        probe.l_type = libc::F_WRLCK as _;
        probe.l_whence = libc::SEEK_SET as _;
        probe.l_start = LOCKED_BYTE;
        probe.l_len = 1;
        // SAFETY: the descriptor is open, and F_GETLK only writes to the `flock` that it is given.
        let has_failed = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &mut probe) } != 0;
        has_failed || probe.l_type != libc::F_UNLCK as libc::c_short
    }
}
