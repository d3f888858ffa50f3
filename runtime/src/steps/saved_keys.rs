//! The table of keys that a step saves before its first change.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange, Segment};
use rowmill_compiler::generate::{ChunkedStep, KeyedSource, SavedKeysTable};

use super::route;
use crate::base::Fault;
use crate::chunking::seek;
use crate::db::{Connection, params};
use crate::records::objects::StepTable;
use crate::records::steps::{self, StepRecord};
use crate::records::{RecordStore, StepId};

const ROW_HAS_CHANGED: &str =
    "the row has changed since the step saved it, in a column that picked it or gave it its values";

pub struct SavedRows<'a> {
    step: StepId,
    table: SavedKeysTable<'a>,
    digested_columns: Vec<String>,
    /// See [`StepRecord::has_exact_digests`].
    has_exact_digests: bool,
}

/// The saved rows of a batch that it does not act on.
#[derive(Clone, Default)]
pub struct LeftAlone {
    /// How many the source no longer has.
    pub gone: u64,
    /// In the order of their positions.
    pub changed: Vec<ChangedRow>,
}

#[derive(Clone)]
pub struct ChangedRow {
    pub position: Bound,
    pub row_key: Bound,
    /// Where a step has rows of several tables, this starts with the table and a colon.
    pub error: String,
}

impl LeftAlone {
    pub fn add(&mut self, more: Self) {
        self.gone += more.gone;
        self.changed.extend(more.changed);
    }
}

impl<'a> SavedRows<'a> {
    /// For keys that are yet to be saved. Absent if the step saves none.
    pub fn to_save(chunked: &'a ChunkedStep, step: StepId) -> Option<Self> {
        let columns = chunked.saved_keys.as_ref()?.digested_columns(&chunked.keyed);
        // A copy of the rows, from which exact digests could be made, would have neither their places nor a result.
        let has_exact_digests = !chunked.keyed.row_key.is_by_storage() && chunked.saved_result().is_none();
        Self::new(chunked, step, columns, has_exact_digests)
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
        let table = chunked.saved_table(&StepTable::SavedKeys.name(step), digested_columns.clone())?;
        Some(Self { step, table, digested_columns, has_exact_digests })
    }

    /// The table of saved keys, which batches are cut from.
    pub fn keyed(&self) -> &KeyedSource {
        &self.table.keyed
    }

    /// Makes the table anew, and empty.
    pub fn create(&self, store: &dyn RecordStore, connection: &mut dyn Connection) -> Result<(), Fault> {
        StepTable::SavedKeys.create(store, connection, self.step, &self.table.definitions())?;
        connection.execute_all(self.table.create_indexes())?;
        steps::set_digested_columns(connection, self.step, &self.digested_columns, self.has_exact_digests)
    }

    /// Saves all the rows that pass a filter, from one snapshot.
    pub fn save_all(&self, connection: &mut dyn Connection, filter: &str) -> Result<(), Fault> {
        // A sort or a join cannot be cut into statements that would each fit a time limit.
        if let Some(session) = connection.server_session() {
            session.lift_time_limit();
        }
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

    /// Lists for a batch the saved rows of a range that have not changed, and gives the others.
    pub fn list_unchanged(
        &self,
        connection: &mut dyn Connection,
        chunked: &ChunkedStep,
        range: &KeyRange,
    ) -> Result<LeftAlone, Fault> {
        let segments = seek::segments(connection, &self.keyed().key, range)?;
        for sql in segments.iter().filter_map(|segment| self.table.pull_linked(segment)) {
            connection.execute(&sql, range)?;
        }
        route::set(connection, chunked, range, |connection| {
            let mut values = Vec::new();
            for query in segments.iter().filter_map(|segment| self.table.distribution_values(segment)) {
                values.extend(connection.rows(&query, range)?.concat());
            }
            Ok(values.into())
        })?;
        let list = |connection: &mut dyn Connection| {
            self.copy_current_rows(connection, &segments, range)?;
            let mut listed = 0;
            for segment in &segments {
                listed += connection.execute(&self.table.list_unchanged(segment), range)?;
            }
            Ok::<_, Fault>(listed)
        };
        let needs_exact_output = self.table.has_digests() && self.has_exact_digests;
        let listed = if needs_exact_output { connection.with_exact_output(list)? } else { list(connection)? };
        if !self.table.checks_rows() {
            return Ok(LeftAlone::default());
        }
        let missing = seek::count(connection, self.keyed(), None, range)?.saturating_sub(listed);
        let mut changed = Vec::new();
        for segment in segments.iter().filter(|_| missing > 0) {
            let query = self.table.find_changed(segment);
            for mut position in connection.with_exact_output(|connection| connection.rows(&query, range))? {
                let row_key = Bound(position.split_off(self.keyed().key.parts.len()));
                changed.push(ChangedRow { position: Bound(position), row_key, error: ROW_HAS_CHANGED.to_owned() });
            }
        }
        Ok(LeftAlone { gone: missing.saturating_sub(changed.len() as u64), changed })
    }

    /// See [`SavedKeysTable::current_rows_table`].
    fn copy_current_rows(
        &self,
        connection: &mut dyn Connection,
        segments: &[Segment],
        range: &KeyRange,
    ) -> Result<(), Fault> {
        let Some(table) = self.table.current_rows_table() else { return Ok(()) };
        connection.reset_temp_table(&table)?;
        for segment in segments {
            let copy = self.table.copy_current_rows(segment);
            connection.in_each_shard(|connection| connection.execute(&copy, range))?;
        }
        connection.analyze(&table.name)
    }

    /// Removes the saved keys of a batch, so that no big table is left to drop at the end. Those of the `changed` rows stay,
    /// for `--retry-skipped`.
    pub fn remove(
        &self,
        connection: &mut dyn Connection,
        range: &KeyRange,
        changed: &[ChangedRow],
    ) -> Result<(), Fault> {
        if !changed.is_empty() {
            let table = self.table.changed_table();
            let keys: Vec<_> = changed.iter().map(|row| row.row_key.0.clone()).collect();
            connection.reset_temp_table(&table)?;
            connection.insert(&table.name, &keys)?;
        }
        for segment in seek::segments(connection, &self.keyed().key, range)? {
            let sql =
                if changed.is_empty() { self.table.delete(&segment) } else { self.table.delete_unchanged(&segment) };
            connection.execute(&sql, range)?;
        }
        Ok(())
    }

    /// For `rowmill try`: the number of rows in the snapshot, and the first so many as a batch would list them.
    pub fn read_snapshot(&self, connection: &mut dyn Connection, most: usize) -> Result<(u64, Vec<Vec<Value>>), Fault> {
        let count = connection.value(&self.table.count_snapshot(), params![])?;
        let query = connection.dialect().first_rows(&self.table.read_snapshot(), most);
        Ok((count, connection.with_exact_output(|connection| connection.first_rows(&query, params![], most))?))
    }
}
