//! Lets the workers of a step commit in the order of their chunks, so that the result does not depend on the degree.

use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::base::mutex::lock;

/// It holds the indexes of the chunks that workers are on.
#[derive(Default)]
pub struct CommitQueue {
    chunks: Mutex<BTreeSet<usize>>,
    has_shrunk: Condvar,
}

impl CommitQueue {
    pub fn join(&self, chunk: usize) {
        lock(&self.chunks).insert(chunk);
    }

    pub fn leave(&self, chunk: usize) {
        lock(&self.chunks).remove(&chunk);
        self.has_shrunk.notify_all();
    }

    pub fn is_first(&self, chunk: usize) -> bool {
        !has_earlier(&lock(&self.chunks), chunk)
    }

    /// Says whether the chunk has become the first before the timeout.
    pub fn wait_until_first(&self, chunk: usize, timeout: Duration) -> bool {
        let waited =
            self.has_shrunk.wait_timeout_while(lock(&self.chunks), timeout, |chunks| has_earlier(chunks, chunk));
        let (chunks, _) = waited.unwrap_or_else(PoisonError::into_inner);
        !has_earlier(&chunks, chunk)
    }
}

fn has_earlier(chunks: &BTreeSet<usize>, chunk: usize) -> bool {
    chunks.first().is_some_and(|first| *first < chunk)
}
