//! Lets programs start a few at a time.
//!
//! Starting an interpreter keeps a CPU busy. Forty that start together are all late, end together, and are late again
//! with their next batches. One after another, they stay out of each other's way from then on.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::streams::StdinWriter;
use crate::base::cpus;
use crate::base::mutex::lock;

/// A program that takes longer than this to read its first row is waiting for something other than a CPU.
const LONGEST_START: Duration = Duration::from_millis(150);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// The number of programs that hold a permit.
static STARTING: Mutex<usize> = Mutex::new(0);
static STARTED: Condvar = Condvar::new();

/// Allows one program to start. There is one permit for each CPU, and dropping a permit frees it.
pub struct StartPermit(());

impl StartPermit {
    /// Waits for a free permit, but only so long.
    pub fn acquire() -> Self {
        let permits = cpus();
        let waited = STARTED.wait_timeout_while(lock(&STARTING), LONGEST_WAIT, |starting| *starting >= permits);
        let (mut starting, _) = waited.unwrap_or_else(PoisonError::into_inner);
        *starting += 1;
        Self(())
    }

    /// Frees the permit when the program has read any of the `sent` bytes.
    pub fn release_at_first_read(self, stdin: &StdinWriter, sent: usize) {
        let began = Instant::now();
        while began.elapsed() < LONGEST_START && stdin.unread_bytes().is_ok_and(|unread| unread == sent) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for StartPermit {
    fn drop(&mut self) {
        *lock(&STARTING) -= 1;
        STARTED.notify_one();
    }
}
