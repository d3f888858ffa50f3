//! The SQL that saves the changes of an `undoable` job, and the SQL that puts them back.
//!
//! Triggers that only act for rowmill's own transactions add an entry to a table's log for each change. At the end of a
//! transaction each row is left with one entry at most, and the entries are listed as one batch. An undo takes the batches
//! back from the last to the first, each as a whole but for the entries that it must *leave*.

mod capture;
mod conflicts;
mod log;
mod restore;
mod returning;

pub use self::capture::{Capture, CapturedTable, LAST_ENTRY, MERGED, SAVING_STEP};
pub use self::conflicts::ConflictCheck;
pub use self::log::LoggedTable;
pub use self::restore::Undo;
pub(crate) use self::returning::plain_change;
pub use self::returning::{HAS_UNSAVED_ROW, SavingStatements, saving_statements};
