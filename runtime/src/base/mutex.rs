//! Locks a mutex whether or not it is poisoned.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What a mutex guards here stays sound even if a thread has panicked with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
