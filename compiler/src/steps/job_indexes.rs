//! Gives a step the indexes without which each of its batches would read the whole of a table, and warns of such reads
//! that no index would spare it.

use std::sync::Arc;

use super::online;
use crate::analyse::Context;
use crate::analyse::repeated_scans::{self, RepeatedScan};
use crate::catalog::{Column, Table, TableKind};
use crate::dialect::Dialect;
use crate::effects::Effects;
use crate::generate::{ChunkedStep, JobIndex};
use crate::judge::Judge;
use crate::rewrite::push_down::Pushed;

pub(super) fn add(
    context: &mut Context,
    judge: &mut Judge,
    step: &mut ChunkedStep,
    effects: &Effects,
    pushed: &[Pushed],
) {
    let mut scans = repeated_scans::of_step(context, step, effects);
    // A subquery that has been narrowed to the batch lists the batch's own rows of the source.
    let is_of_batch = |scan: &RepeatedScan| scan.fills_in_list && *scan.table == step.keyed.table;
    scans.retain(|scan| pushed.iter().all(|pushed| pushed.table != scan.table && !is_of_batch(scan)));
    for Pushed { table, searched_columns, .. } in pushed {
        let unindexed = searched_columns.iter().filter(|column| !table.is_indexed_by(column));
        let span = context.step().name.span;
        scans.extend(unindexed.map(|column| RepeatedScan {
            table: table.clone(),
            columns: vec![column.clone()],
            fills_in_list: false,
            span,
        }));
    }
    for scan in scans {
        match index_for(context, &scan) {
            Some(index) if step.job_indexes.iter().any(|known| known.object == index.object) => {}
            Some(index) => step.job_indexes.push(Arc::new(index)),
            None => judge.repeated_scan(context, &scan),
        }
    }
}

/// Absent if an index would not help, or cannot be built while the application writes.
fn index_for(context: &mut Context, scan: &RepeatedScan) -> Option<JobIndex> {
    let table: &Table = &scan.table;
    let is_plain = table.kind == TableKind::Ordinary
        && table.partitioned_by.is_empty()
        && table.unsafe_to_write.is_none()
        && !table.has_child_tables
        && !table.is_distributed()
        && !table.name.starts_with("rowmill_");
    if !is_plain || scan.fills_in_list || scan.is_indexed() || !context.catalog.is_complete() {
        return None;
    }
    let mut columns: Vec<&Column> = Vec::new();
    for column in scan.columns.iter().filter_map(|name| table.column(name)) {
        if column.generated_from.is_none() && !column.hidden && columns.iter().all(|known| known.name != column.name) {
            columns.push(column);
        }
    }
    columns.first()?;
    let (object, definition) = JobIndex::plain(table, &columns);
    match table.dialect {
        Dialect::Postgres => Some(JobIndex::concurrent(table, object, definition)),
        Dialect::Sqlite => {
            let change = online::sqlite_index(context, &definition, scan.span)?;
            Some(JobIndex::new(object, definition, change))
        }
    }
}
