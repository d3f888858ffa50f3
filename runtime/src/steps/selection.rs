//! Which rows a batch is for, and how its statements reach them.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange, Segment};
use rowmill_compiler::generate::{BatchRows, BoundedSql, ChunkedStep, KEYS};

use super::{LeftAlone, SavedRows};
use crate::base::Fault;
use crate::chunking::seek;
use crate::db::{Connection, Params, RangeAndKeys};

pub struct RowSelection<'a> {
    pub chunked: &'a ChunkedStep,
    pub range: KeyRange,
    pub source: RowSource<'a>,
    /// Whether a batch that is too big would be tried again with fewer rows.
    pub can_shrink: bool,
}

pub enum RowSource<'a> {
    /// All the rows in the range.
    Range,
    /// The rows with these keys, which were found beforehand. The statements test them again.
    Keys(Vec<Bound>),
    /// The rows whose saved keys are in the range, and that have not changed since.
    Saved(Box<SavedRows<'a>>),
    /// These rows of a saved result, for a trial.
    Sample(Vec<Vec<Value>>),
}

/// The rows of a batch, once the temporary tables that list them are filled. It holds for one transaction.
pub struct SelectedRows<'s> {
    selection: &'s RowSelection<'s>,
    /// Absent if the rows are listed.
    segments: Option<Vec<Segment>>,
    /// Where they are listed.
    listed: BatchRows<'static>,
    params: RangeAndKeys<'s>,
    pub left_alone: LeftAlone,
}

impl RowSelection<'_> {
    /// Fills the temporary tables that the step's statements go by, in the caller's transaction.
    pub fn select(&self, connection: &mut dyn Connection) -> Result<SelectedRows<'_>, Fault> {
        let keyed = &self.chunked.keyed;
        let params = RangeAndKeys::new(&self.range, &[]);
        let mut selected = SelectedRows {
            selection: self,
            segments: None,
            listed: BatchRows::Keys,
            params,
            left_alone: LeftAlone::default(),
        };
        connection.execute_all(self.chunked.table_lock())?;
        match &self.source {
            RowSource::Range => selected.segments = Some(seek::segments(connection, &keyed.key, &self.range)?),
            RowSource::Keys(keys) if matches!(keyed.listed_rows(), BatchRows::KeyArrays) => {
                selected.listed = BatchRows::KeyArrays;
                selected.params = RangeAndKeys::new(&self.range, keys);
            }
            RowSource::Keys(keys) => {
                let rows: Vec<_> = keys.iter().map(|key| key.0.clone()).collect();
                connection.reset_temp_table(&keyed.keys_table())?;
                connection.insert(KEYS, &rows)?;
                connection.analyze(KEYS)?;
            }
            RowSource::Sample(rows) => {
                connection.reset_temp_table(&self.chunked.keys_table())?;
                connection.insert(KEYS, rows)?;
                connection.analyze(KEYS)?;
            }
            RowSource::Saved(saved) => {
                connection.reset_temp_table(&self.chunked.keys_table())?;
                selected.left_alone = saved.list_unchanged(connection, &self.range)?;
                connection.analyze(KEYS)?;
            }
        }
        for table in self.chunked.batch_tables() {
            connection.reset_temp_table(table)?;
        }
        if let Some(batch) = &self.chunked.batch {
            selected.execute(connection, &batch.fill)?;
            connection.analyze(&batch.rows.table.name)?;
            selected.segments = None;
        }
        Ok(selected)
    }
}

impl SelectedRows<'_> {
    /// The parameters of [`statements`](Self::statements).
    pub fn params(&self) -> &dyn Params {
        &self.params
    }

    /// A statement, bounded to these rows. A range takes one for each of its segments.
    pub fn statements(&self, sql: &BoundedSql) -> Vec<String> {
        let keyed = &self.selection.chunked.keyed;
        match &self.segments {
            Some(segments) => segments.iter().map(|segment| keyed.fill(sql, BatchRows::Range(segment))).collect(),
            None => vec![keyed.fill(sql, self.listed)],
        }
    }

    /// Gives the number of rows changed.
    pub fn execute(&self, connection: &mut dyn Connection, sql: &BoundedSql) -> Result<u64, Fault> {
        let mut changed = 0;
        for statement in self.statements(sql) {
            changed += connection.execute(&statement, self.params())?;
        }
        Ok(changed)
    }

    pub fn for_each_row(
        &self,
        connection: &mut dyn Connection,
        query: &BoundedSql,
        mut on_row: impl FnMut(&[Value]),
    ) -> Result<(), Fault> {
        for statement in self.statements(query) {
            connection.for_each_row(&statement, self.params(), &mut on_row)?;
        }
        Ok(())
    }
}
