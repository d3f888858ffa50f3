//! Lets the workers of a step commit in the order of their chunks, so that the result does not depend on the degree.

use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::base::mutex::lock;

#[derive(Default)]
pub struct Line {
    chunks: Mutex<BTreeSet<usize>>,
    moved: Condvar,
}

impl Line {
    pub fn join(&self, chunk: usize) {
        lock(&self.chunks).insert(chunk);
    }

    pub fn leave(&self, chunk: usize) {
        lock(&self.chunks).remove(&chunk);
        self.moved.notify_all();
    }

    /// Whether it is a chunk's turn, or becomes so within some time.
    pub fn is_first(&self, chunk: usize, within: Duration) -> bool {
        let is_behind = |chunks: &mut BTreeSet<usize>| chunks.first().is_some_and(|first| *first < chunk);
        self.moved
            .wait_timeout_while(lock(&self.chunks), within, is_behind)
            .is_ok_and(|(mut chunks, _)| !is_behind(&mut chunks))
    }
}
