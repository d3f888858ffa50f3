//! How a connection is set up for its purpose.

use std::time::Duration;

use crate::engine::{Purpose, Reading, Setup};

/// For all the connections of a step's batches together. More was measured to be slower. Whatever may sort many rows
/// keeps SQLite's small default, since the cache's size is also that of a sort's runs, and big runs take twice as long.
const CACHE_KB: usize = 64 << 10;

pub fn pragmas(setup: &Setup, is_wal: bool) -> Vec<String> {
    let mut pragmas = vec![format!("foreign_keys = {}", setup.foreign_keys)];
    if let Purpose::Batches { workers, reading: Reading::Little | Reading::Scans } = setup.purpose {
        pragmas.push(format!("cache_size = -{}", (CACHE_KB / workers).max(512)));
        pragmas.push("temp_store = MEMORY".to_owned());
    }
    if let Purpose::Query | Purpose::Batches { reading: Reading::Scans | Reading::Sorts, .. } = setup.purpose {
        pragmas.push(format!("mmap_size = {}", i32::MAX));
    }
    // In WAL mode a power cut can then lose the last batches, whole and with their checkpoints, but cannot corrupt the
    // file. A move between files needs each commit to last.
    if matches!(setup.purpose, Purpose::Batches { .. }) && is_wal && setup.destination.is_none() {
        pragmas.push("synchronous = NORMAL".to_owned());
    }
    pragmas
}

/// In a rollback journal a commit that waits for readers keeps new ones out, so a batch soon gives way.
pub fn patience(purpose: Purpose) -> Duration {
    Duration::from_millis(if matches!(purpose, Purpose::Whole | Purpose::Query) { 5_000 } else { 250 })
}
