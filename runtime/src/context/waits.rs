//! What each worker is waiting for, so that `status` and the progress display can say so.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use crate::base::mutex::lock;

#[derive(Clone)]
pub struct Wait {
    /// It follows "waiting for".
    pub reason: String,
    /// Whether the user has asked for it, with a throttle or a window.
    pub is_throttle: bool,
}

/// Each method but [`most_notable`](Self::most_notable) is about the thread that calls it.
#[derive(Default)]
pub struct Waits(Mutex<HashMap<ThreadId, Wait>>);

impl Waits {
    pub fn wait_for(&self, reason: impl Into<String>) {
        lock(&self.0).insert(thread::current().id(), Wait { reason: reason.into(), is_throttle: false });
    }

    pub fn wait_for_throttle(&self, reason: String) {
        lock(&self.0).insert(thread::current().id(), Wait { reason, is_throttle: true });
    }

    pub fn end(&self) {
        self.end_if(|_| true);
    }

    pub fn end_if(&self, has_ended: impl Fn(&Wait) -> bool) {
        let worker = thread::current().id();
        let mut waits = lock(&self.0);
        if waits.get(&worker).is_some_and(has_ended) {
            waits.remove(&worker);
        }
    }

    /// A throttle comes before any other wait.
    pub fn most_notable(&self) -> Option<Wait> {
        lock(&self.0).values().max_by_key(|wait| wait.is_throttle).cloned()
    }
}
