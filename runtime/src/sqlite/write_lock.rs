//! Lets this process's connections write one at a time, and leaves the application a gap after each transaction.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::files::FileId;
use super::wal::WalCheckpointer;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::pace::pacer;

/// A rollback journal shows another writer only once it has got in. So every transaction gets its gap for a while
/// after one was seen, and at the start; otherwise there is one gap for each stretch of this length.
const UNSEEN_STRETCH: Duration = Duration::from_secs(1);
const SEEN_FOR: Duration = Duration::from_secs(600);
const FIRST_LOOK: Duration = Duration::from_millis(250);

pub struct Gate {
    pub path: PathBuf,
    /// The file that had the path when it was first opened.
    file: OnceLock<Option<FileId>>,
    turn: Mutex<Turn>,
    freed: Condvar,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Turn {
    is_taken: bool,
    free_at: Option<Instant>,
    /// Counts this process's transactions, to tell them from others'.
    transactions: u64,
    /// The time for which the lock has been held since the last gap.
    stretch: Duration,
    expects_company_until: Option<Instant>,
}

/// Closing the `-shm` file drops SQLite's own locks on it, so it stays open until the last connection has closed.
#[derive(Default)]
struct Files {
    connections: usize,
    keeper: Option<Arc<WalCheckpointer>>,
    shared_memory: Option<File>,
}

/// Must be made before a connection is opened, and dropped after it is closed.
pub struct Visitor(pub Arc<Gate>);

impl Drop for Visitor {
    fn drop(&mut self) {
        let mut files = lock(&self.0.files);
        files.connections -= 1;
        if files.connections == 0 {
            files.keeper = None;
            files.shared_memory = None;
        }
    }
}

impl Gate {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: OnceLock::new(), turn: Mutex::default(), freed: Condvar::new(), files: Mutex::default() }
    }

    /// Commits to a file that has lost its name would be seen by nobody.
    pub fn check_same_file(&self) -> Result<(), Fault> {
        let now = FileId::of(&self.path);
        if *self.file.get_or_init(|| now) == now {
            return Ok(());
        }
        Err(FaultKind::Fatal.fault(format!("{} has been moved, or replaced by another file", self.path.display())))
    }

    pub fn visit(self: &Arc<Self>) -> Visitor {
        lock(&self.files).connections += 1;
        Visitor(self.clone())
    }

    pub fn beside(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(suffix);
        name.into()
    }

    pub fn keeper(&self) -> Result<Arc<WalCheckpointer>, Fault> {
        let mut files = lock(&self.files);
        let keeper = files.keeper.take().map_or_else(|| WalCheckpointer::start(&self.path).map(Arc::new), Ok)?;
        Ok(files.keeper.insert(keeper).clone())
    }

    /// Waits for this connection's turn. It must then [`leave`](Self::leave).
    pub fn enter(&self, patience: Duration) -> Result<(), Fault> {
        let (mut turn, _) = self
            .freed
            .wait_timeout_while(lock(&self.turn), patience, |turn| turn.is_taken)
            .unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(&mut turn.is_taken, true) {
            return Err(FaultKind::Waiting.fault("another step of this job to let go of the write lock"));
        }
        Ok(())
    }

    pub fn wait_out_gap(&self) {
        let free_at = lock(&self.turn).free_at.take();
        std::thread::sleep(free_at.map_or(Duration::ZERO, |free_at| free_at.saturating_duration_since(Instant::now())));
    }

    pub fn transactions(&self) -> u64 {
        lock(&self.turn).transactions
    }

    pub fn saw_company(&self) {
        lock(&self.turn).expects_company_until = Some(Instant::now() + SEEN_FOR);
    }

    /// In WAL mode.
    pub fn has_company(&self) -> bool {
        let is_connected = self.another_process_is_connected();
        if is_connected {
            self.saw_company();
        }
        is_connected
    }

    /// In WAL mode, whether no other process has been seen lately.
    pub fn has_been_alone(&self) -> bool {
        lock(&self.turn).expects_company_until.is_none_or(|until| until < Instant::now())
    }

    /// `held` is how long the write lock was held, if it was had at all.
    pub fn leave(&self, held: Option<Duration>, is_wal: bool) {
        let is_connected = held.is_some() && is_wal && self.has_company();
        let (mut turn, now) = (lock(&self.turn), Instant::now());
        if let Some(held) = held {
            turn.transactions += 1;
            turn.stretch += held;
            let is_expected = !is_wal
                && (now < *turn.expects_company_until.get_or_insert(now + FIRST_LOOK)
                    || turn.stretch >= UNSEEN_STRETCH);
            turn.free_at = (is_connected || is_expected).then(|| now + pacer::gap(turn.stretch));
            if is_wal || is_expected {
                turn.stretch = Duration::ZERO;
            }
        }
        turn.is_taken = false;
        self.freed.notify_one();
    }

    /// Every process with the database open in WAL mode has a shared lock on one byte of the `-shm` file.
    fn another_process_is_connected(&self) -> bool {
        const DEAD_MAN_SWITCH: libc::off_t = 128;
        let mut files = lock(&self.files);
        if files.shared_memory.is_none() {
            files.shared_memory = File::open(self.beside("-shm")).ok();
        }
        let Some(file) = &files.shared_memory else { return true };
        // SAFETY: all zeroes are a valid `flock`, and F_GETLK only writes to the one that it is given.
        unsafe {
            let mut probe: libc::flock = std::mem::zeroed();
            (probe.l_type, probe.l_whence, probe.l_start, probe.l_len) =
                (libc::F_WRLCK as _, libc::SEEK_SET as _, DEAD_MAN_SWITCH, 1);
            libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &mut probe) != 0
                || probe.l_type != libc::F_UNLCK as libc::c_short
        }
    }
}
