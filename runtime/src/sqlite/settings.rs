//! How a connection is set up for its purpose.

use std::time::Duration;

use rowmill_compiler::dialect::Dialect;

use crate::db::{Purpose, ReadLoad, Setup};

/// For all the connections of a step's batches together. More was measured to be slower. Whatever may sort many rows
/// keeps SQLite's small default, since the cache's size is also that of a sort's runs, and big runs take twice as long.
const CACHE_KB: usize = 64 << 10;

/// Each commit outlasts a power cut. In a rollback journal that takes a sync of the folder too, which FULL leaves out.
pub const DURABLE: &str = "PRAGMA synchronous = EXTRA";

/// The statements that decide what the job's SQL does.
pub fn of_job(setup: &Setup) -> Vec<String> {
    let defaults = [format!("PRAGMA foreign_keys = {}", setup.foreign_keys), "PRAGMA secure_delete = on".to_owned()];
    defaults.into_iter().chain(setup.settings.iter().map(|setting| setting.statement(Dialect::Sqlite))).collect()
}

/// The statements that set a connection up.
pub fn pragmas(setup: &Setup, is_wal: bool) -> Vec<String> {
    let mut pragmas = of_job(setup);
    // With any limit, ANALYZE keeps no sample rows. Other builds never do, and the samples would outlive their rows.
    pragmas.push(format!("PRAGMA analysis_limit = {}", i32::MAX));
    if let Purpose::Batches { workers, reads: ReadLoad::Little | ReadLoad::Scans } = setup.purpose {
        pragmas.push(format!("PRAGMA cache_size = -{}", (CACHE_KB / workers).max(512)));
        pragmas.push("PRAGMA temp_store = MEMORY".to_owned());
    }
    if let Purpose::Query | Purpose::Batches { reads: ReadLoad::Scans | ReadLoad::Sorts, .. } = setup.purpose {
        pragmas.push(format!("PRAGMA mmap_size = {}", i32::MAX));
    }
    if let Purpose::Batches { workers, reads: ReadLoad::BigSorts } = setup.purpose {
        pragmas.push(format!("PRAGMA threads = {workers}"));
        pragmas.extend(["PRAGMA temp_store = FILE", "PRAGMA temp.secure_delete = off"].map(str::to_owned));
    }
    if setup.is_durable {
        pragmas.push(DURABLE.to_owned());
    } else if matches!(setup.purpose, Purpose::Batches { .. }) && is_wal {
        // A power cut can then lose the last batches, whole and with their checkpoints, but cannot corrupt the file.
        pragmas.push("PRAGMA synchronous = NORMAL".to_owned());
    }
    pragmas
}

pub fn defers_foreign_keys(setup: &Setup) -> bool {
    setup
        .settings
        .iter()
        .rfind(|setting| setting.name == "defer_foreign_keys")
        .is_some_and(|setting| setting.value == "on")
}

/// In a rollback journal a commit that waits for readers keeps new ones out, so a batch soon gives up.
pub fn busy_timeout(purpose: Purpose) -> Duration {
    match purpose {
        Purpose::General | Purpose::Query => Duration::from_secs(5),
        Purpose::Brief | Purpose::OutsideTransaction | Purpose::Batches { .. } => Duration::from_millis(250),
    }
}
