//! Where `move to` puts its rows: in the same database, or in another file.

use rowmill_compiler::generate::{Move, MovedTable};

use crate::base::{Fault, FaultKind};
use crate::db::Connection;
use crate::records::chunks;
use crate::records::steps::{StepRecord, StepState};

/// It belongs to one step. `source` is always a connection to the job's own database.
pub trait MoveDestination: Send + Sync {
    /// Makes the tables that are missing, no more readable than their sources. `source` has no open transaction.
    fn open(&self, source: &mut dyn Connection, action: &Move, step: &MovingStep) -> Result<(), Fault>;

    /// Copies and deletes the rows of the batch table, in the batch's transaction, and gives their number.
    fn move_rows(&self, source: &mut dyn Connection, action: &Move) -> Result<u64, Fault>;

    /// Takes back the copies of a batch whose deletes never committed, if copies commit by themselves.
    fn undo_uncommitted_copies(&self, _source: &mut dyn Connection) -> Result<(), Fault> {
        Ok(())
    }

    /// Does the same in the transaction that ends the step, and removes what was kept for that.
    fn close(&self, _source: &mut dyn Connection) -> Result<(), Fault> {
        Ok(())
    }
}

/// The step that is about to move rows.
pub struct MovingStep<'a> {
    pub job: &'a str,
    pub record: &'a StepRecord,
    /// Whether it allows other databases to use its archive.
    pub may_share: bool,
    pub has_moved_rows: bool,
}

impl<'a> MovingStep<'a> {
    pub fn new(
        connection: &mut dyn Connection,
        job: &'a str,
        record: &'a StepRecord,
        may_share: bool,
    ) -> Result<Self, Fault> {
        let has_moved_rows = record.state == StepState::Started && chunks::totals(connection, record.id)?.changed > 0;
        Ok(Self { job, record, may_share, has_moved_rows })
    }

    /// The destinations that are to be made. One that has gone missing halfway took rows with it, which is an error.
    /// One that an amendment adds has had none.
    pub fn missing_destinations<'m>(
        &self,
        action: &'m Move,
        mut exists: impl FnMut(&MovedTable) -> Result<bool, Fault>,
    ) -> Result<Vec<&'m MovedTable>, Fault> {
        let mut missing: Vec<&MovedTable> = Vec::new();
        for table in &action.tables {
            if exists(table)? || missing.iter().any(|earlier| earlier.to == table.to) {
                continue;
            }
            let was_there = self.record.types.is_empty() || self.record.types.contains_key(&destination_label(table));
            if self.has_moved_rows && was_there {
                return Err(FaultKind::Fatal.fault(format!(
                    "the destination `{}` is gone, with the rows that were moved there (put it back; or make it again \
                     yourself, to go on without them)",
                    table.to.sql()
                )));
            }
            missing.push(table);
        }
        Ok(missing)
    }
}

/// Names a moved table's destination among the [`StepRecord::types`].
pub fn destination_label(table: &MovedTable) -> String {
    format!("the destination of `{}`", table.from.sql())
}

/// A row that the destination ignores, or that a trigger keeps in the source, must never be counted as moved.
pub fn check_moved_rows(table: &MovedTable, copied: u64, deleted: u64) -> Result<(), Fault> {
    if copied == deleted {
        return Ok(());
    }
    Err(FaultKind::Data.fault(format!(
        "`{}` took {copied} rows and `{}` gave up {deleted}, so none were moved; look for a trigger that ignores rows",
        table.to.sql(),
        table.from.sql()
    )))
}
