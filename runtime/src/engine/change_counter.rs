//! Counts the rows that a transaction changes, by whatever way: directly, through triggers or through cascades.

use crate::base::Fault;
use crate::db::Connection;

pub trait ChangeCounter {
    /// The changes since counting began. A table that has none may be left out.
    fn read(&self, connection: &mut dyn Connection) -> Result<Vec<TableChanges>, Fault>;
}

pub struct TableChanges {
    pub table: String,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}
