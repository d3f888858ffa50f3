//! Lets the process be suspended, as by Ctrl-Z, only while it holds no lock that the application may be waiting for.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::mutex::lock;
use super::{Fault, FaultKind};

static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
/// The number of [`LockGuard`]s. It stays locked for as long as the process is suspended.
static GUARDS: Mutex<usize> = Mutex::new(0);
static GUARD_DROPPED: Condvar = Condvar::new();

/// While it lives, the process is not suspended. Whoever has one should give up its work when that is requested.
pub struct LockGuard(());

impl LockGuard {
    pub fn new() -> Self {
        *lock(&GUARDS) += 1;
        Self(())
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        *lock(&GUARDS) -= 1;
        if is_requested() {
            GUARD_DROPPED.notify_all();
        }
    }
}

/// Ends the statements that are running, waits until their locks are released, and calls `stop`.
pub fn suspend(stop: impl FnOnce()) {
    IS_REQUESTED.store(true, Relaxed);
    let guards = GUARD_DROPPED.wait_while(lock(&GUARDS), |guards| *guards > 0).unwrap_or_else(PoisonError::into_inner);
    stop();
    IS_REQUESTED.store(false, Relaxed);
    drop(guards);
}

pub fn is_requested() -> bool {
    IS_REQUESTED.load(Relaxed)
}

/// For a thread that has no guard, and is about to start more work.
pub fn wait_until_resumed() {
    while is_requested() {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// What a statement fails with when it is ended for a suspension. Its work is done again afterwards.
pub fn fault() -> Fault {
    FaultKind::Waiting.fault("the process to be resumed")
}
