//! Finds the tables that every batch of a step would read in full.

use std::rc::Rc;

use super::Context;
use crate::base::span::Span;
use crate::catalog::{self, Catalog, Table, TableKind, TableScan};
use crate::effects::{Effects, Read, ReadKind};
use crate::generate::{BatchRows, ChunkedStep};
use crate::job::template::BATCH;

/// A table that every batch reads in full.
pub(crate) struct RepeatedScan {
    pub table: Rc<Table>,
    /// The columns by which the batch's rows are looked for in it.
    pub columns: Vec<String>,
    /// Whether the scan makes the list for an `IN (SELECT …)`.
    pub fills_in_list: bool,
    pub span: Span,
}

pub(crate) fn of_step(context: &Context, step: &ChunkedStep, effects: &Effects) -> Vec<RepeatedScan> {
    let mut scans = scans_of_reads(context, step, effects);
    if context.has_foreign_keys() {
        scans.extend(scans_of_foreign_keys(context.catalog, effects));
    }
    scans
}

fn scans_of_reads(context: &Context, step: &ChunkedStep, effects: &Effects) -> Vec<RepeatedScan> {
    let dialect = context.dialect();
    let statements = step.statements(BatchRows::Review);
    let planned: Vec<_> = statements.iter().flat_map(|sql| context.catalog.scans(sql)).collect();
    let searches_full_text = statements.iter().any(|sql| dialect.tokens(sql).any(|token| token.is("MATCH")));
    let mut scans = Vec::new();
    for read in effects.reads.iter().filter(|read| matches!(read.kind, ReadKind::Snapshot | ReadKind::Target)) {
        // Where the plan depends on the data, this goes by the indexes alone.
        if !dialect.plan_follows_text() && is_unindexed_join(read) {
            scans.push(RepeatedScan::of_read(read));
        }
        if let Some(scan) = planned.iter().find(|scan| scan.label.eq_ignore_ascii_case(&read.label))
            && goes_beyond_batch(read, scan)
            && (read.table.kind == TableKind::Ordinary || searches_full_text)
        {
            scans.push(RepeatedScan { fills_in_list: scan.is_listed, ..RepeatedScan::of_read(read) });
        }
    }
    scans
}

fn is_unindexed_join(read: &Read) -> bool {
    !read.lineage.is_source_row() && !read.joined_on.is_empty() && !is_indexed(&read.table, &read.joined_on)
}

/// Whether a scan in the plan is of a stored table, and of more than the batch's own rows.
fn goes_beyond_batch(read: &Read, scan: &TableScan) -> bool {
    !read.table.schema.is_empty() && read.label != BATCH && (scan.is_listed || !read.lineage.is_source_row())
}

/// For each row that is deleted, the engine looks for the rows that refer to it.
fn scans_of_foreign_keys(catalog: &dyn Catalog, effects: &Effects) -> Vec<RepeatedScan> {
    let mut scans = Vec::new();
    for delete in effects.writes.iter().filter(|write| write.is_delete()) {
        for catalog::ChildKey { child, key } in catalog::children(catalog, &delete.table) {
            if !is_indexed(&child, &key.columns) {
                scans.push(RepeatedScan {
                    table: child,
                    columns: key.columns,
                    fills_in_list: false,
                    span: delete.span,
                });
            }
        }
    }
    scans
}

impl RepeatedScan {
    fn of_read(read: &Read) -> Self {
        Self { table: read.table.clone(), columns: read.joined_on.clone(), fills_in_list: false, span: read.span }
    }

    pub fn is_indexed(&self) -> bool {
        is_indexed(&self.table, &self.columns)
    }
}

fn is_indexed(table: &Table, columns: &[String]) -> bool {
    columns.iter().any(|column| table.is_indexed_by(column))
}
