//! Saves a step's keys before it is planned, in transactions as short as its batches.

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::ChunkedStep;

use crate::base::{Fault, FaultKind};
use crate::chunking::seek;
use crate::context::{StepConnection, StepTransaction};
use crate::db::Connection;
use crate::pace::{BatchSize, Pacer};
use crate::records::steps::{self, StepRecord, StepState};
use crate::steps::{SavedRows, stored_types};

/// How far a transaction has got.
#[derive(Clone, Copy, PartialEq)]
pub enum SaveProgress {
    Some,
    All,
    /// Another process is saving them.
    LockedElsewhere,
}

#[derive(Clone, Copy)]
enum Method<'a> {
    /// `filter once` with many writers: one statement saves all the rows.
    AllAtOnce { filter: &'a str },
    /// `filter once` with a single writer, where that statement would hold the write lock. The rows are listed in a
    /// temporary table, and copied from there. If the connection is lost, so is that table, and it starts over.
    ThroughSnapshot { filter: &'a str },
    /// A pipe's groups need no snapshot, so the source is read range by range, from where the records say.
    RangeByRange,
}

pub struct KeySaver<'a> {
    chunked: &'a ChunkedStep,
    rows: SavedRows<'a>,
    method: Method<'a>,
    pacer: Pacer,
    /// How many rows of the snapshot have been copied, once the first are committed.
    copied: Option<u64>,
}

/// Records what the values that a step stores mean, so that a resume can see whether they still mean the same.
pub fn record_key_meaning(
    transaction: &mut StepTransaction,
    record: &StepRecord,
    chunked: &ChunkedStep,
) -> Result<(), Fault> {
    steps::set_key_order(transaction.connection(), record.id, &chunked.order().to_string(), &stored_types(chunked))?;
    transaction.store_key_fingerprint(&chunked.keyed, None)
}

impl<'a> KeySaver<'a> {
    /// Absent if the connection's step saves no keys.
    pub fn new(connection: &StepConnection<'a>) -> Option<Self> {
        let chunked = connection.step.step.chunked()?;
        let method = match chunked.filter_once() {
            Some(filter) if connection.run.engine.writers().is_single() => Method::ThroughSnapshot { filter },
            Some(filter) => Method::AllAtOnce { filter },
            None => Method::RangeByRange,
        };
        let rows = SavedRows::to_save(chunked, connection.step.id)?;
        Some(Self { chunked, rows, method, pacer: Pacer::new(256), copied: None })
    }

    /// Saves some more keys, in one transaction.
    pub fn save_more(&mut self, connection: &mut StepConnection) -> Result<SaveProgress, Fault> {
        let run = connection.run;
        if let Method::ThroughSnapshot { filter } = self.method
            && self.copied.is_none()
        {
            self.rows.take_snapshot(connection.sql(), filter)?;
        }
        let size = self.pacer.size();
        let step = connection.step;
        let mut transaction = connection.begin()?;
        let hold = step.lock_share.start_hold();
        let Some(record) = transaction.lock_step()? else { return Ok(SaveProgress::LockedElsewhere) };
        if record.state != StepState::Pending || (record.has_saved_all && !run.engine.writers().is_single()) {
            return Ok(SaveProgress::All);
        }
        let is_first = match self.method {
            Method::AllAtOnce { .. } => true,
            Method::ThroughSnapshot { .. } => self.copied.is_none(),
            Method::RangeByRange => record.saved_up_to.is_none(),
        };
        if is_first {
            self.rows.create(run.engine, transaction.connection())?;
        } else {
            transaction.verify_keys(&self.chunked.keyed)?;
        }
        let has_saved_all = match self.method {
            Method::AllAtOnce { filter } => self.save_all(transaction.connection(), &record, filter)?,
            Method::ThroughSnapshot { .. } => self.copy_from_snapshot(transaction.connection(), &record, size)?,
            Method::RangeByRange => self.save_next_range(transaction.connection(), &record, size)?,
        };
        record_key_meaning(&mut transaction, &record, self.chunked)?;
        if has_saved_all {
            self.rows.analyze(transaction.connection())?;
        }
        transaction.commit()?;
        let target = run.hold(step, connection.sql());
        self.pacer.observe(BatchSize { rows: size, is_full: !has_saved_all }, hold.end(), target);
        self.copied = Some(self.copied.unwrap_or(0) + size);
        Ok(if has_saved_all { SaveProgress::All } else { SaveProgress::Some })
    }

    /// This and the next two say whether all the keys are now saved.
    fn save_all(&self, connection: &mut dyn Connection, record: &StepRecord, filter: &str) -> Result<bool, Fault> {
        self.rows.save_all(connection, filter)?;
        steps::set_saved_up_to(connection, record.id, None, true)?;
        Ok(true)
    }

    fn copy_from_snapshot(
        &self,
        connection: &mut dyn Connection,
        record: &StepRecord,
        size: u64,
    ) -> Result<bool, Fault> {
        let as_stored = |rows: u64| Bound(vec![rows.into()]);
        if self.copied.is_some_and(|copied| record.saved_up_to != Some(as_stored(copied))) {
            return Err(FaultKind::Outdated.fault("some of the saved rows have been lost"));
        }
        let copied = self.copied.unwrap_or(0);
        let has_saved_all = self.rows.save_from_snapshot(connection, copied, size)? < size;
        steps::set_saved_up_to(connection, record.id, Some(&as_stored(copied + size)), has_saved_all)?;
        Ok(has_saved_all)
    }

    fn save_next_range(&self, connection: &mut dyn Connection, record: &StepRecord, size: u64) -> Result<bool, Fault> {
        let source = &self.chunked.keyed;
        let rest = KeyRange { lo: record.saved_up_to.clone(), hi: None };
        let end_of_full_range = seek::nth(connection, source, None, &rest, size)?;
        let has_saved_all = end_of_full_range.is_none();
        let hi = if has_saved_all { seek::last(connection, source, &rest)? } else { end_of_full_range };
        let range = KeyRange { hi, ..rest };
        if range.hi.is_some() {
            self.rows.save_range(connection, &range)?;
        }
        steps::set_saved_up_to(connection, record.id, range.hi.or(range.lo).as_ref(), has_saved_all)?;
        Ok(has_saved_all)
    }
}
