//! How rowmill shares a database file with the application, and with other rowmill processes.
//!
//! SQLite has one write lock and no queue for it. So each transaction is short, and is followed by a gap in which the
//! application can get in. None waits for anything while it has the lock.

mod database_file;
mod deferred_writers;
mod file_locks;
mod wal;
mod write_lock;

pub use self::database_file::{DatabaseFile, Registration};
pub use self::file_locks::JournalMode;
pub use self::write_lock::{HOLD_BESIDE_OTHERS, WriteTurn};
