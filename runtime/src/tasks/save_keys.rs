//! Saves a step's keys before it is planned, in transactions as short as its batches.

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{ChunkedStep, RowSearch};
use rowmill_compiler::job::pacing::OnError;

use crate::base::{Fault, FaultKind};
use crate::chunking::approach::Approach;
use crate::chunking::seek;
use crate::context::{StepConnection, StepTransaction};
use crate::db::Connection;
use crate::engine::FEW_PAGES;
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

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// With many writers, one statement saves all the rows from one snapshot.
    AllAtOnce,
    /// With a single writer that statement would hold the write lock. The rows are listed in a temporary table, and
    /// copied from there. If the connection is lost, so is that table, and it starts over.
    ThroughSnapshot,
    /// Where no snapshot is needed, the source is read range by range, from where the records say.
    RangeByRange,
}

pub struct KeySaver<'a> {
    chunked: &'a ChunkedStep,
    rows: SavedRows<'a>,
    method: Method,
    /// That of the rows to save.
    filter: Option<String>,
    /// The search which that filter is made from, if any.
    narrowing_search: Option<&'a RowSearch>,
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
    pub fn new(connection: &StepConnection<'a>, record: &StepRecord, approach: &Approach) -> Option<Self> {
        let step = connection.step.step;
        let chunked = step.chunked()?;
        let rows = SavedRows::to_save(chunked, connection.step.id)?;
        let keyed = &chunked.keyed;
        // An index is quick enough for one statement. Saving that is under way goes on as it began.
        let is_by_index =
            record.narrowed_by.is_some() || (record.saved_up_to.is_none() && approach.index_search.is_some());
        let needs_snapshot = chunked.saved_keys.as_ref()?.needs_snapshot(keyed);
        let search = chunked.search.as_ref().filter(|search| search.has_condition);
        let narrowing_search = match search {
            Some(_)
                if chunked.filter_once().is_some()
                    || chunked.groups().is_some()
                    || chunked.saved_result().is_some() =>
            {
                None
            }
            _ if is_by_index || needs_snapshot => search,
            _ => None,
        };
        let filter = match narrowing_search {
            Some(search) => Some(search.as_filter(keyed)),
            None if chunked.filter_once().is_some() => chunked.filter_once().map(str::to_owned),
            None if chunked.groups().is_some() => chunked.filter.clone(),
            // All the rows of a small table are left to their batches, and so is one on which the filter may fail.
            None if search.is_some() && approach.pages >= FEW_PAGES && step.pacing.on_error == OnError::Stop => {
                chunked.filter.clone()
            }
            None => None,
        };
        let method = if !needs_snapshot && narrowing_search.is_none() {
            Method::RangeByRange
        } else if connection.run.engine.writers().is_single() {
            Method::ThroughSnapshot
        } else {
            Method::AllAtOnce
        };
        Some(Self { chunked, rows, method, filter, narrowing_search, pacer: Pacer::new(256), copied: None })
    }

    fn filter_or_all(&self) -> &str {
        self.filter.as_deref().unwrap_or("1 = 1")
    }

    /// Saves some more keys, in one transaction.
    pub fn save_more(&mut self, connection: &mut StepConnection) -> Result<SaveProgress, Fault> {
        let run = connection.run;
        if self.method == Method::ThroughSnapshot && self.copied.is_none() {
            self.rows.take_snapshot(connection.sql(), self.filter_or_all())?;
        }
        let size = self.pacer.size();
        let step = connection.step;
        // Citus runs a statement's subqueries first, each in a snapshot of its own. A row that changed after they had picked
        // it would be saved with the digest of its new values.
        if self.method == Method::AllAtOnce && connection.sql().cluster()?.is_some() {
            connection.sql().use_one_snapshot();
        }
        let mut transaction = connection.begin()?;
        let hold = step.lock_share.start_hold();
        let Some(record) = transaction.lock_step()? else { return Ok(SaveProgress::LockedElsewhere) };
        if record.state != StepState::Pending || (record.has_saved_all && !run.engine.writers().is_single()) {
            return Ok(SaveProgress::All);
        }
        let is_first = match self.method {
            Method::AllAtOnce => true,
            Method::ThroughSnapshot => self.copied.is_none(),
            Method::RangeByRange => record.saved_up_to.is_none(),
        };
        if is_first {
            self.rows.create(run.engine, transaction.connection())?;
            if let Some(search) = self.narrowing_search {
                steps::set_narrowed_by(transaction.connection(), record.id, &search.statement_terms)?;
            }
        } else {
            transaction.verify_keys(&self.chunked.keyed)?;
        }
        let has_saved_all = match self.method {
            Method::AllAtOnce => self.save_all(transaction.connection(), &record)?,
            Method::ThroughSnapshot => self.copy_from_snapshot(transaction.connection(), &record, size)?,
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
    fn save_all(&self, connection: &mut dyn Connection, record: &StepRecord) -> Result<bool, Fault> {
        self.rows.save_all(connection, self.filter_or_all())?;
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
        let source = &self.rows.source();
        let rest = KeyRange::new(record.saved_up_to.clone(), None);
        let end_of_full_range = seek::nth(connection, source, None, &rest, size)?;
        let has_saved_all = end_of_full_range.is_none();
        let hi = if has_saved_all { seek::last(connection, source, &rest)? } else { end_of_full_range };
        let range = KeyRange { hi, ..rest };
        if range.hi.is_some() {
            self.rows.save_range(connection, &range, self.filter.as_deref())?;
        }
        steps::set_saved_up_to(connection, record.id, range.hi.or(range.lo).as_ref(), has_saved_all)?;
        Ok(has_saved_all)
    }
}
