//! Ends a running statement from SQLite's progress handler: on an interrupt, for a suspension, at the limits of its
//! batch, or for another process.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::Thread;
use std::time::{Duration, Instant};

use super::sharing::{DatabaseFile, JournalMode};
use super::statistics::WriteCounter;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind, suspension};
use crate::db::BATCH_BYTES;

/// SQLite calls the handler after about so many instructions of its virtual machine.
const INSTRUCTIONS: i32 = 4_000;
/// One instruction may copy a row of any size, so under a deadline it is called for about every row.
const INSTRUCTIONS_UNDER_DEADLINE: i32 = 12;
const TICK: Duration = Duration::from_micros(500);

/// Reading the clock for every row would cost a tenth of the time. So a thread counts ticks while there is a deadline.
static TICKS: AtomicU64 = AtomicU64::new(0);
static DEADLINES: AtomicUsize = AtomicUsize::new(0);
static TICKER: LazyLock<Thread> = LazyLock::new(|| std::thread::spawn(count_ticks).thread().clone());

pub struct Deadline {
    pub ends_at: Instant,
    /// For a batch that is only long because nobody else is there: from when it ends if another process connects.
    pub ends_for_others_at: Option<Instant>,
    /// Whether it ends when another process begins to read, in this mode.
    pub ends_for_readers: Option<JournalMode>,
    pub file: Arc<DatabaseFile>,
    pub written: WriteCounter,
}

/// It belongs to one connection.
pub struct ProgressHandler {
    /// Absent on a connection that runs none of a job's SQL.
    interrupt: Option<Arc<AtomicBool>>,
    /// Why it has last ended a statement.
    reason: Arc<Mutex<Option<Fault>>>,
    has_deadline: bool,
}

/// Keeps the ticks coming.
struct TickSubscription {
    last_seen: u64,
}

fn count_ticks() {
    loop {
        if DEADLINES.load(Relaxed) == 0 {
            std::thread::park();
        }
        std::thread::sleep(TICK);
        TICKS.fetch_add(1, Relaxed);
    }
}

impl TickSubscription {
    fn new() -> Self {
        DEADLINES.fetch_add(1, Relaxed);
        TICKER.unpark();
        Self { last_seen: TICKS.load(Relaxed) }
    }

    fn has_ticked(&mut self) -> bool {
        let now = TICKS.load(Relaxed);
        std::mem::replace(&mut self.last_seen, now) != now
    }
}

impl Drop for TickSubscription {
    fn drop(&mut self) {
        DEADLINES.fetch_sub(1, Relaxed);
    }
}

impl ProgressHandler {
    pub fn install(db: &mut rusqlite::Connection, interrupt: Option<Arc<AtomicBool>>) -> Result<Self, Fault> {
        let mut handler = Self { interrupt, reason: Arc::default(), has_deadline: true };
        handler.set_deadline(db, None)?;
        Ok(handler)
    }

    pub fn set_deadline(&mut self, db: &mut rusqlite::Connection, deadline: Option<Deadline>) -> Result<(), Fault> {
        if deadline.is_none() && !self.has_deadline {
            return Ok(());
        }
        self.has_deadline = deadline.is_some();
        let instructions = if self.has_deadline { INSTRUCTIONS_UNDER_DEADLINE } else { INSTRUCTIONS };
        let mut ticks = if self.has_deadline { Some(TickSubscription::new()) } else { None };
        let interrupt = self.interrupt.clone();
        let reason = self.reason.clone();
        let must_stop = move || {
            if ticks.as_mut().is_some_and(|ticks| !ticks.has_ticked()) {
                return false;
            }
            let Some(fault) = reason_to_stop(interrupt.as_deref(), deadline.as_ref()) else { return false };
            *lock(&reason) = Some(fault);
            true
        };
        Ok(db.progress_handler(instructions, Some(must_stop))?)
    }

    /// Replaces SQLite's word for a statement that was ended with the reason.
    pub fn explain(&self, fault: Fault) -> Fault {
        lock(&self.reason).take().unwrap_or(fault)
    }
}

fn reason_to_stop(interrupt: Option<&AtomicBool>, deadline: Option<&Deadline>) -> Option<Fault> {
    if let Some(interrupt) = interrupt {
        if interrupt.load(Relaxed) {
            return Some(Fault::stopped());
        }
        if suspension::is_requested() {
            return Some(suspension::fault());
        }
    }
    if deadline?.has_passed() { Some(FaultKind::TooLong.fault("the batch was too big")) } else { None }
}

impl Deadline {
    fn has_passed(&self) -> bool {
        let now = Instant::now();
        now > self.ends_at
            || self.written.bytes() > BATCH_BYTES
            || self.ends_for_others_at.is_some_and(|from| now > from && self.file.write_lock.look_for_other_process())
            || self.ends_for_readers.is_some_and(|mode| self.file.locks.reader(mode).is_some())
    }
}
