//! The table of keys that a step saves before its first change.

use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::{ChangeCheck, ChunkedStep, KeyedSource, SavedKeysTable};

use crate::base::Fault;
use crate::chunking::seek;
use crate::db::{Connection, params};
use crate::records::objects::StepTable;
use crate::records::steps::{self, StepRecord};
use crate::records::{RecordStore, StepId};

pub struct SavedRows<'a> {
    step: StepId,
    table: SavedKeysTable<'a>,
    digested_columns: Vec<String>,
    /// See [`StepRecord::has_exact_digests`].
    has_exact_digests: bool,
}

impl<'a> SavedRows<'a> {
    /// For keys that are yet to be saved. Absent if the step saves none.
    pub fn to_save(chunked: &'a ChunkedStep, step: StepId) -> Option<Self> {
        let columns = chunked.saved_keys.as_ref()?.digested_columns(&chunked.keyed);
        // A copy of the rows, from which exact digests could be made, would not have their places.
        Self::new(chunked, step, columns, !chunked.keyed.row_key.is_by_storage())
    }

    /// For keys that have been saved, perhaps before the source had all its present columns.
    pub fn as_stored(chunked: &'a ChunkedStep, record: &StepRecord) -> Option<Self> {
        Self::new(chunked, record.id, record.digested_columns.clone(), record.has_exact_digests)
    }

    fn new(
        chunked: &'a ChunkedStep,
        step: StepId,
        digested_columns: Vec<String>,
        has_exact_digests: bool,
    ) -> Option<Self> {
        let saved_keys = chunked.saved_keys.as_ref()?;
        let name = StepTable::SavedKeys.name(step);
        let check =
            if chunked.locks_saved_rows() { ChangeCheck::Digest(digested_columns.clone()) } else { ChangeCheck::None };
        let table = saved_keys.table(&chunked.keyed, &name, check);
        Some(Self { step, table, digested_columns, has_exact_digests })
    }

    /// The table of saved keys, which batches are cut from.
    pub fn keyed(&self) -> &KeyedSource {
        &self.table.keyed
    }

    /// Makes the table anew, and empty.
    pub fn create(&self, store: &dyn RecordStore, connection: &mut dyn Connection) -> Result<(), Fault> {
        StepTable::SavedKeys.create(store, connection, self.step, &self.table.definitions())?;
        connection.execute(&self.table.create_index(), params![])?;
        steps::set_digested_columns(connection, self.step, &self.digested_columns, self.has_exact_digests)
    }

    /// Saves all the rows that pass a filter, from one snapshot.
    pub fn save_all(&self, connection: &mut dyn Connection, filter: &str) -> Result<(), Fault> {
        if !(self.table.has_digests() && self.has_exact_digests) || connection.has_exact_output()? {
            return connection.execute_all([self.table.save_all(filter)]);
        }
        // The filter needs the session's output formats, and the digests the exact ones.
        let [copy, save] = self.table.save_all_through_copy(filter);
        connection.execute_all([copy])?;
        connection.with_exact_output(|connection| connection.execute_all([save]))
    }

    /// Lists all the rows that pass a filter in a temporary table of the connection, with no write lock.
    pub fn take_snapshot(&self, connection: &mut dyn Connection, filter: &str) -> Result<(), Fault> {
        connection.reset_temp_table(&self.table.snapshot_table())?;
        connection.execute_all([self.table.fill_snapshot(filter)])
    }

    /// Saves at most `rows` rows of that snapshot, after its first `skipped`, and gives their number.
    pub fn save_from_snapshot(&self, connection: &mut dyn Connection, skipped: u64, rows: u64) -> Result<u64, Fault> {
        connection.execute(&self.table.save_from_snapshot(), params![skipped, rows])
    }

    /// The source, in the order of [`save_range`](Self::save_range).
    pub fn source(&self) -> KeyedSource {
        self.table.source_in_saving_order()
    }

    /// Saves the rows in a range of the source that pass a filter.
    pub fn save_range(
        &self,
        connection: &mut dyn Connection,
        range: &KeyRange,
        filter: Option<&str>,
    ) -> Result<(), Fault> {
        for segment in seek::segments(connection, &self.source().key, range)? {
            connection.execute(&self.table.save_segment(&segment, filter), range)?;
        }
        Ok(())
    }

    /// After the last rows are saved.
    pub fn analyze(&self, connection: &mut dyn Connection) -> Result<(), Fault> {
        connection.analyze(self.table.name())
    }

    /// Lists for a batch the saved rows of a range that have not changed, and gives their number.
    pub fn list_unchanged(&self, connection: &mut dyn Connection, range: &KeyRange) -> Result<u64, Fault> {
        let segments = seek::segments(connection, &self.keyed().key, range)?;
        let list = |connection: &mut dyn Connection| {
            let mut listed = 0;
            for segment in &segments {
                listed += connection.execute(&self.table.list_unchanged(segment), range)?;
            }
            Ok(listed)
        };
        if self.table.has_digests() && self.has_exact_digests {
            connection.with_exact_output(list)
        } else {
            list(connection)
        }
    }

    /// Removes the saved keys of a batch, so that no big table is left to drop at the end. Gives their number.
    pub fn remove(&self, connection: &mut dyn Connection, range: &KeyRange) -> Result<u64, Fault> {
        let mut removed = 0;
        for segment in seek::segments(connection, &self.keyed().key, range)? {
            removed += connection.execute(&self.table.delete(&segment), range)?;
        }
        Ok(removed)
    }
}
