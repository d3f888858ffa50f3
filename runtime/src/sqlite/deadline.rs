//! Ends a running statement from SQLite's progress handler: on an interrupt, at its time limit, or for another process.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::database_file::DatabaseFile;
use crate::base::Fault;
use crate::base::mutex::lock;

/// SQLite calls the handler after about so many instructions of its virtual machine.
const INSTRUCTIONS: i32 = 4_000;
const LOOK_FOR_OTHERS_EVERY: Duration = Duration::from_millis(5);

pub struct Deadline {
    pub ends_at: Instant,
    /// For a transaction that is only long because nobody else is there: when next to look for another process.
    pub next_look: Option<Instant>,
}

/// The deadline of one connection's statements, if they have one.
#[derive(Clone, Default)]
pub struct SharedDeadline(Arc<Mutex<Option<Deadline>>>);

impl SharedDeadline {
    pub fn install(
        db: &mut rusqlite::Connection,
        file: Arc<DatabaseFile>,
        interrupt: Arc<AtomicBool>,
    ) -> Result<Self, Fault> {
        let shared = Self::default();
        let deadline = shared.clone();
        let must_stop = move || {
            interrupt.load(Relaxed) || lock(&deadline.0).as_mut().is_some_and(|deadline| deadline.has_passed(&file))
        };
        db.progress_handler(INSTRUCTIONS, Some(must_stop))?;
        Ok(shared)
    }

    pub fn set(&self, deadline: Option<Deadline>) {
        *lock(&self.0) = deadline;
    }
}

impl Deadline {
    fn has_passed(&mut self, file: &DatabaseFile) -> bool {
        let now = Instant::now();
        if self.ends_at < now {
            return true;
        }
        if self.next_look.is_none_or(|next_look| now <= next_look) {
            return false;
        }
        self.next_look = Some(now + LOOK_FOR_OTHERS_EVERY);
        file.look_for_other_process()
    }
}
