//! Lets programs start a few at a time.
//!
//! Starting an interpreter keeps a CPU busy. Forty that start together are all late, end together, and are late again
//! with their next batches. One after another, they stay out of each other's way from then on.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::streams::Feed;
use crate::base::cpus;
use crate::base::mutex::lock;

/// A program that takes longer than this to read its first row is waiting for something other than a CPU.
const LONGEST_START: Duration = Duration::from_millis(150);
const LONGEST_QUEUE: Duration = Duration::from_secs(1);

static STARTING: Mutex<usize> = Mutex::new(0);
static STARTED: Condvar = Condvar::new();

/// The turn of one program to start.
pub struct Launch(());

impl Launch {
    pub fn queue() -> Self {
        let places = cpus();
        let waited = STARTED.wait_timeout_while(lock(&STARTING), LONGEST_QUEUE, |starting| *starting >= places);
        *waited.unwrap_or_else(PoisonError::into_inner).0 += 1;
        Self(())
    }

    /// Ends the turn when the program has read any of the `sent` bytes.
    pub fn end_at_first_read(self, input: &Feed, sent: usize) {
        let began = Instant::now();
        while began.elapsed() < LONGEST_START && input.waiting().is_ok_and(|waiting| waiting == sent) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        *lock(&STARTING) -= 1;
        STARTED.notify_one();
    }
}
