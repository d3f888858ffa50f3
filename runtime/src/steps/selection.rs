//! Which rows a batch is for, and how its statements reach them.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::distribution::SHARD_VALUES;
use rowmill_compiler::catalog::key::{Bound, KeyRange, Segment};
use rowmill_compiler::generate::{BatchRows, BoundedSql, ChunkedStep, KEYS};

use super::{LeftAlone, SavedRows, route};
use crate::base::Fault;
use crate::chunking::{seek, shards};
use crate::db::{Connection, Params, RangeAndKeys, array};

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
    /// The same in a shard, where they are known to have these distribution values.
    Routed(Vec<Value>),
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
        self.set_route(connection)?;
        match &self.source {
            // The route takes the place of the shard.
            RowSource::Range | RowSource::Routed(_) => {
                let range = KeyRange { shard: None, ..self.range.clone() };
                selected.segments = Some(seek::segments(connection, &keyed.key, &range)?);
            }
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
                selected.left_alone = saved.list_unchanged(connection, self.chunked, &self.range)?;
                connection.analyze(KEYS)?;
            }
        }
        for table in self.chunked.batch_tables() {
            connection.reset_temp_table(table)?;
        }
        if let Some(batch) = &self.chunked.batch {
            connection.in_each_shard(|connection| selected.execute(connection, &batch.fill))?;
            connection.analyze(&batch.rows.table.name)?;
            selected.segments = None;
        }
        Ok(selected)
    }

    /// Saved rows set their own, once they have been brought together.
    fn set_route(&self, connection: &mut dyn Connection) -> Result<(), Fault> {
        if matches!(self.source, RowSource::Saved(_)) {
            return Ok(());
        }
        let keyed = &self.chunked.keyed;
        let of_row_key = |row: &Vec<Value>| Some(row[keyed.row_key.distribution_part()?].clone());
        route::set(connection, self.chunked, &self.range, |connection| match &self.source {
            RowSource::Routed(values) => Ok(values.into()),
            RowSource::Keys(keys) => Ok(keys.iter().filter_map(|key| of_row_key(&key.0)).collect()),
            RowSource::Sample(rows) => Ok(rows.iter().filter_map(of_row_key).collect()),
            RowSource::Range | RowSource::Saved(_) => {
                Ok(shards::distribution_values(connection, keyed, &self.range)?.into())
            }
        })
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
            Some(segments) => segments.iter().map(|segment| self.for_segment(sql, segment)).collect(),
            None => vec![keyed.fill(sql, self.listed)],
        }
    }

    /// Citus takes time for each value of a route, so a segment with one distribution value is given no others.
    fn for_segment(&self, sql: &BoundedSql, segment: &Segment) -> String {
        let RowSelection { chunked, range, source, .. } = self.selection;
        let keyed = &chunked.keyed;
        let statement = keyed.fill(sql, BatchRows::Range(segment));
        let RowSource::Routed(values) = source else { return statement };
        let Some(only) = keyed.key.only_distribution_value(segment, range).filter(|_| !chunked.locks_rows()) else {
            return statement;
        };
        let route = keyed.key.dialect.literal(&array(values.iter().find(|value| *value == only).into_iter()));
        keyed
            .key
            .dialect
            .with_literals(&statement, |name| if name == SHARD_VALUES { Some(route.clone()) } else { None })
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
