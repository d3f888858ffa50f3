//! The temporary table behind `{{ chunk }}`: a batch's rows, as they were when the batch began.

use std::collections::BTreeSet;

use super::{BoundedSql, KeyedSource, TempTable};
use crate::catalog::Column;
use crate::job::template::BATCH;

#[derive(Clone, Debug)]
pub struct BatchTable {
    pub table: TempTable,
    pub fill: BoundedSql,
    /// Whether other writers must be kept off its rows.
    pub locks_rows: bool,
}

impl BatchTable {
    /// With the source's key and those of its columns that are `wanted`. `lock` keeps other writers off the rows.
    pub(crate) fn new(keyed: &KeyedSource, wanted: &BTreeSet<String>, filter: Option<&str>, lock: bool) -> Self {
        let dialect = keyed.key.dialect;
        let is_wanted =
            |column: &&Column| wanted.contains(&column.name) || keyed.row_key.names().any(|name| name == column.name);
        let columns: Vec<_> = keyed.table.columns.iter().filter(is_wanted).collect();
        let names: Vec<_> = columns.iter().map(|column| dialect.ident(&column.name)).collect();
        let names = names.join(", ");
        let mut fill = BoundedSql::text(format!("INSERT INTO {BATCH} ({names})\n")).then(keyed.select(&names, filter));
        if lock {
            fill = fill.push(keyed.table.row_lock());
        }
        Self { table: table_for(keyed, &columns), fill, locks_rows: lock }
    }
}

fn table_for(keyed: &KeyedSource, columns: &[&Column]) -> TempTable {
    let dialect = keyed.key.dialect;
    let visible = columns.iter().filter(|column| !column.hidden);
    let definitions: Vec<_> = visible.map(|column| column.definition_as(dialect, &column.name)).collect();
    // A hidden rowid must stay hidden from `SELECT *`.
    let has_hidden_rowid = keyed.row_key.index.is_none() && keyed.row_key.parts[0].column.hidden;
    if has_hidden_rowid && !definitions.is_empty() {
        TempTable::new(dialect, BATCH, &definitions.join(", "), "")
    } else {
        TempTable::keyed(BATCH, &keyed.row_key, columns.iter().copied())
    }
}
