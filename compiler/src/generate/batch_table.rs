//! The temporary table behind `{{ chunk }}`: a batch's rows, as they were when the batch began.

use std::collections::BTreeSet;

use super::pushed_bounds::PushedBounds;
use super::{BoundedSql, KeyedSource, RowsTable};
use crate::job::template::BATCH;

#[derive(Clone, Debug)]
pub struct BatchTable {
    pub rows: RowsTable,
    pub fill: BoundedSql,
    /// Whether other writers must be kept off its rows.
    pub locks_rows: bool,
}

impl BatchTable {
    /// With the source's key and those of its columns that are `wanted`. `lock` keeps other writers off the rows.
    pub(crate) fn new(
        keyed: &KeyedSource,
        wanted: &BTreeSet<String>,
        filter: Option<&str>,
        pushed: &[PushedBounds],
        lock: bool,
    ) -> Self {
        let rows = RowsTable::new(BATCH, &keyed.table, &keyed.row_key, wanted);
        let mut fill = BoundedSql::text(format!("{}SELECT {} FROM ", rows.insert(), rows.columns("")))
            .then(keyed.rows_that_pass_within(filter, pushed));
        if lock {
            fill = fill.push(keyed.table.row_lock());
        }
        Self { rows, fill, locks_rows: lock }
    }
}
