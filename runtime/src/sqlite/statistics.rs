//! What SQLite counts for a connection: the pages that it has written, and the references that it has broken.

#![expect(unsafe_code, reason = "rusqlite does not wrap `sqlite3_db_status`")]

use rusqlite::ffi;

/// It must not be used after its connection is closed, nor on another thread while that runs a statement.
#[derive(Clone, Copy)]
pub struct WriteCounter {
    handle: *mut ffi::sqlite3,
    page_bytes: u64,
}

// SAFETY: it is only kept by its connection, and by that connection's progress handler.
unsafe impl Send for WriteCounter {}

impl WriteCounter {
    pub fn of(db: &rusqlite::Connection) -> rusqlite::Result<Self> {
        let page_bytes = db.query_row("PRAGMA page_size", [], |row| row.get::<_, u32>(0))?.into();
        // SAFETY: the handle is only used to read counters.
        Ok(Self { handle: unsafe { db.handle() }, page_bytes })
    }

    pub fn reset(self) {
        self.read(true);
    }

    /// Since the last reset. Until a commit, only what has not fitted in the cache counts.
    pub fn bytes(self) -> u64 {
        self.read(false)
    }

    fn read(self, resets: bool) -> u64 {
        // SAFETY: the connection is open.
        let pages = unsafe { status(self.handle, ffi::SQLITE_DBSTATUS_CACHE_WRITE, resets) };
        u64::from(pages) * self.page_bytes
    }
}

/// Whether a foreign key would keep the open transaction from committing.
pub fn has_broken_references(db: &rusqlite::Connection) -> bool {
    // SAFETY: the connection is open.
    unsafe { status(db.handle(), ffi::SQLITE_DBSTATUS_DEFERRED_FKS, false) > 0 }
}

/// `handle` must be that of an open connection.
unsafe fn status(handle: *mut ffi::sqlite3, counter: i32, resets: bool) -> u32 {
    let mut value = 0;
    let mut unused = 0;
    // SAFETY: the call only writes the two numbers.
    unsafe { ffi::sqlite3_db_status(handle, counter, &mut value, &mut unused, resets.into()) };
    value as u32
}
