//! rusqlite's connections and errors in rowmill's terms.

pub mod extensions;
#[cfg(not(feature = "bundled-sqlite"))]
mod missing_symbols;
pub mod version;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Once;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};

use crate::base::{Fault, FaultKind};

/// SQLite's own words, which name neither a table nor a row.
pub const FOREIGN_KEY_FAILED: &str = "FOREIGN KEY constraint failed";
const FULL_DISK_HINT: &str =
    " (the database's disk may be full, or that of SQLITE_TMPDIR, or a limit on file size reached)";

/// Opens a connection with rowmill's functions and the user's extensions. `mode` is that of a SQLite URI: `rw`, `rwc` or `memory`.
pub fn open(path: &Path, mode: &str, busy_timeout: Duration) -> Result<Connection, Fault> {
    disable_memory_statistics();
    let mut db = Connection::open_with_flags(uri(path, mode), OpenFlags::default())?;
    // The bundled SQLite starts with them on, and most others do not.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
    set_busy_timeout(&mut db, busy_timeout)?;
    db.set_prepared_statement_cache_capacity(64);
    super::functions::register(&db)?;
    extensions::load_into(&db)?;
    Ok(db)
}

/// Counting allocations takes one mutex for all threads, which costs all that parallel readers gain.
#[expect(unsafe_code, reason = "rusqlite does not wrap `sqlite3_config`")]
fn disable_memory_statistics() {
    static DISABLED: Once = Once::new();
    DISABLED.call_once(|| {
        // SAFETY: it only sets a flag, and is refused harmlessly if SQLite is already in use.
        unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0) };
    });
}

/// Sets how long a connection waits for a lock. It tries far more often than SQLite's own busy handler, since the lock
/// goes to whoever asks first.
pub fn set_busy_timeout(db: &mut Connection, busy_timeout: Duration) -> Result<(), Fault> {
    let mut since = Instant::now();
    Ok(db.busy_handler(Some(move |tries| {
        if tries == 0 {
            since = Instant::now();
        }
        std::thread::sleep(Duration::from_micros(500));
        since.elapsed() < busy_timeout
    }))?)
}

pub fn uri(path: &Path, mode: &str) -> String {
    let mut escaped = String::new();
    for &byte in path.as_os_str().as_bytes() {
        if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
            escaped.push(char::from(byte));
        } else {
            escaped += &format!("%{byte:02x}");
        }
    }
    format!("file:{escaped}?mode={mode}")
}

/// SQLite's own words, without the statement that rusqlite appends.
pub fn message(error: &rusqlite::Error) -> String {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } | rusqlite::Error::SqliteFailure(_, Some(msg)) => msg.clone(),
        other => other.to_string(),
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        let (kind, hint) = match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked) => (FaultKind::Busy, ""),
            Some(OperationInterrupted) => (FaultKind::TooLong, ""),
            Some(SystemIoFailure | DiskFull) => (FaultKind::Transient, FULL_DISK_HINT),
            Some(CannotOpen | OutOfMemory | FileLockingProtocolFailed) => (FaultKind::Transient, ""),
            Some(ConstraintViolation | TypeMismatch | TooBig | Unknown) => (FaultKind::Data, ""),
            _ => (FaultKind::Fatal, ""),
        };
        kind.fault(message(&error) + hint)
    }
}

pub fn may_be_full_disk(fault: &Fault) -> bool {
    fault.message.ends_with(FULL_DISK_HINT)
}

/// The fault for a statement that does not compile. That is wrong for every row, so no row can be skipped for it.
pub fn prepare_fault(error: rusqlite::Error) -> Fault {
    let fault = Fault::from(error);
    if fault.kind == FaultKind::Data { Fault { kind: FaultKind::Fatal, ..fault } } else { fault }
}
