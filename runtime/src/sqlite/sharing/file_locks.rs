//! The locks on a database's files: SQLite's own, which show what other processes are doing, and rowmill's.
//!
//! The offsets are those of <https://www.sqlite.org/walformat.html#locks> and of the lock-byte page.

#![expect(unsafe_code, reason = "the standard library has no locks on ranges of a file")]

use std::fmt;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use libc::{c_int, off_t};

use crate::base::mutex::lock;

/// In the `-shm` file.
const WAL_WRITE: Bytes = Bytes::one(120);
const WAL_READS: Bytes = Bytes { start: 123, length: 5 };
/// Every process with the database open in WAL mode has a shared lock on it.
const WAL_CONNECTED: Bytes = Bytes::one(128);
const WAL_COMMIT_COUNTER: u64 = 8;

/// In the database file.
const RESERVED: Bytes = Bytes::one(0x4000_0001);
const SHARED: Bytes = Bytes { start: 0x4000_0002, length: 510 };
const COMMIT_COUNTER: u64 = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum JournalMode {
    Wal,
    Rollback,
}

/// The locks by which rowmill's processes take turns. Each is a byte of the database file that SQLite does not lock.
/// Every version of rowmill must use the same ones.
#[derive(Clone, Copy)]
pub enum TurnLock {
    /// Shared by all that have written.
    Present = 0x4000_1000,
    /// Held while waiting for `Current`, so that the process which has just had it cannot take it again first.
    Next = 0x4000_1001,
    Current = 0x4000_1002,
}

#[derive(Clone, Copy)]
struct Bytes {
    start: off_t,
    length: off_t,
}

/// Another process that holds a lock.
pub struct Holder {
    /// Not positive if it is in another container.
    process: libc::pid_t,
    is_shared: bool,
}

pub struct FileLocks {
    path: PathBuf,
    database: OnceLock<File>,
    shared_memory: Mutex<Option<File>>,
}

impl Bytes {
    const fn one(start: off_t) -> Self {
        Self { start, length: 1 }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.process <= 0 {
            return f.write_str("another process");
        }
        match std::fs::read_to_string(format!("/proc/{}/comm", self.process)) {
            Ok(name) => write!(f, "process {} ({})", self.process, name.trim_end()),
            Err(_) => write!(f, "process {}", self.process),
        }
    }
}

impl FileLocks {
    pub fn new(database: &Path) -> Self {
        Self { path: database.to_owned(), database: OnceLock::new(), shared_memory: Mutex::default() }
    }

    /// The path of one of SQLite's files beside the database, such as `-wal`.
    pub fn path_with(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(suffix);
        name.into()
    }

    /// Absent if it cannot be opened for writing.
    pub fn database(&self) -> Option<&File> {
        // Two threads must not both open it, since one would close it again.
        static OPENING: Mutex<()> = Mutex::new(());
        if self.database.get().is_none() {
            let _opening = lock(&OPENING);
            if self.database.get().is_none() {
                let _ = self.database.set(File::options().read(true).write(true).open(&self.path).ok()?);
            }
        }
        self.database.get()
    }

    fn with_shared_memory<T>(&self, work: impl FnOnce(&File) -> Option<T>) -> Option<T> {
        let mut file = lock(&self.shared_memory);
        if file.is_none() {
            *file = File::open(self.path_with("-shm")).ok();
        }
        work(file.as_ref()?)
    }

    /// Only for when no connection is open, since this drops SQLite's own locks on the file.
    pub fn close_shared_memory(&self) {
        *lock(&self.shared_memory) = None;
    }

    /// In WAL mode, whether another process has the database open. If that cannot be seen, it may.
    pub fn is_other_process_connected(&self) -> bool {
        self.with_shared_memory(|file| Some(holder(file, libc::F_GETLK, WAL_CONNECTED).is_some())).unwrap_or(true)
    }

    /// Another process that is in a transaction.
    pub fn reader(&self, mode: JournalMode) -> Option<Holder> {
        let found = match mode {
            JournalMode::Wal => self.with_shared_memory(|file| holder(file, libc::F_GETLK, WAL_READS)),
            JournalMode::Rollback => holder(self.database()?, libc::F_GETLK, SHARED),
        };
        found.filter(|holder| holder.is_shared)
    }

    /// Another process that has the write lock.
    pub fn writer(&self, mode: JournalMode) -> Option<Holder> {
        match mode {
            JournalMode::Wal => self.with_shared_memory(|file| holder(file, libc::F_GETLK, WAL_WRITE)),
            JournalMode::Rollback => holder(self.database()?, libc::F_GETLK, RESERVED),
        }
    }

    /// Bytes that change with every commit.
    pub fn commit_counter(&self, mode: JournalMode) -> Option<[u8; 4]> {
        let read = |file: &File, offset| {
            let mut counter = [0; 4];
            file.read_exact_at(&mut counter, offset).ok().map(|()| counter)
        };
        match mode {
            JournalMode::Wal => self.with_shared_memory(|file| read(file, WAL_COMMIT_COUNTER)),
            JournalMode::Rollback => read(self.database()?, COMMIT_COUNTER),
        }
    }

    /// False if another rowmill process has it. Where the file system has no such locks, nobody has.
    pub fn try_lock(&self, which: TurnLock) -> bool {
        let kind = if matches!(which, TurnLock::Present) { libc::F_RDLCK } else { libc::F_WRLCK };
        let Some(file) = self.database() else { return true };
        match control(file, libc::F_OFD_SETLK, kind, Bytes::one(which as off_t)) {
            Ok(_) => true,
            Err(error) => error.kind() != std::io::ErrorKind::WouldBlock,
        }
    }

    pub fn unlock(&self, which: TurnLock) {
        if let Some(file) = self.database() {
            let _ = control(file, libc::F_OFD_SETLK, libc::F_UNLCK, Bytes::one(which as off_t));
        }
    }

    pub fn is_other_rowmill_present(&self) -> bool {
        let present = Bytes::one(TurnLock::Present as off_t);
        self.database().is_some_and(|file| holder(file, libc::F_OFD_GETLK, present).is_some())
    }
}

fn holder(file: &File, command: c_int, bytes: Bytes) -> Option<Holder> {
    let found = control(file, command, libc::F_WRLCK, bytes).ok()?;
    match c_int::from(found.l_type) {
        libc::F_UNLCK => None,
        kind => Some(Holder { process: found.l_pid, is_shared: kind == libc::F_RDLCK }),
    }
}

fn control(file: &File, command: c_int, kind: c_int, bytes: Bytes) -> std::io::Result<libc::flock> {
    // SAFETY: all zeroes are a valid `flock`.
    let mut range: libc::flock = unsafe { std::mem::zeroed() };
    range.l_type = kind as _;
    range.l_whence = libc::SEEK_SET as _;
    range.l_start = bytes.start;
    range.l_len = bytes.length;
    // SAFETY: the descriptor is open, and these commands only touch the `flock` that they are given.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut range) } {
        0 => Ok(range),
        _ => Err(std::io::Error::last_os_error()),
    }
}
