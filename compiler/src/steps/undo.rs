//! The one step of a job that takes a run back. Its source is the list of that run's batches, last first.

use std::sync::Arc;

use super::capture;
use crate::analyse::{Checked, Context};
use crate::base::diagnostic::Diagnostic;
use crate::catalog::key::Key;
use crate::catalog::{Affinity, Column, Table, TableKind, upkeep};
use crate::dialect::Dialect;
use crate::generate::undo::{ConflictCheck, LoggedTable, Undo};
use crate::generate::{ChunkAction, ChunkedStep, KeyedSource};
use crate::job::setting::Setting;
use crate::job::undo::{SavedChanges, UndoLog, batches_table};
use crate::sql::TableName;

pub(crate) fn compile(context: &mut Context, saved: &SavedChanges) -> Checked<ChunkedStep> {
    let mut tables: Vec<LoggedTable> = Vec::new();
    let mut upkeep = Vec::new();
    for log in &saved.logs {
        let logged = fit(context, log, tables.len() + 1).map_err(|why| {
            Diagnostic::error(format!("the saved rows of `{}` no longer fit it: {why}", log.table))
                .help("put the schema back as it was, and run the same command")
        })?;
        context.footprint.write(&logged.table, "undo");
        for own in upkeep::reversible(context.catalog, &logged.table) {
            let name = context.dialect().ident(&format!("rowmill_{}", own.trigger));
            upkeep.push(format!("CREATE TEMP TRIGGER IF NOT EXISTS {name} {}", own.definition));
        }
        tables.push(logged);
    }
    let mut checks = ConflictCheck::of_left_entries(&tables);
    checks.extend(ConflictCheck::of_foreign_keys(context.catalog, &tables));
    let has_free_order = matches!(&tables[..], [only] if saved.is_from_one_pass
        && only.table.routines.is_empty()
        && !only.log.key.is_empty()
        && capture::has_independent_entries(context.catalog, only));
    let order_reason = if has_free_order { None } else { Some("takes the last batch back first".to_owned()) };
    let action = ChunkAction::Undo(Arc::new(Undo { tables, checks, upkeep }));
    Ok(ChunkedStep { order_reason, ..ChunkedStep::new(batches(context, saved), action) })
}

/// A log has no statistics that would keep PostgreSQL's planner from reading a whole table for each batch.
pub(crate) fn settings(dialect: Dialect) -> Vec<Setting> {
    let off = |name: &str| Setting { name: name.to_owned(), value: "off".to_owned() };
    match dialect {
        Dialect::Sqlite => Vec::new(),
        Dialect::Postgres => vec![off("enable_seqscan"), off("enable_mergejoin")],
    }
}

/// The error says why the log's entries cannot be put back.
fn fit(context: &Context, log: &UndoLog, number: usize) -> Result<LoggedTable, String> {
    let name = TableName { schema: Some(log.schema.clone()), ..TableName::bare(&log.table) };
    let table =
        context.catalog.table(&name).filter(|table| table.kind == TableKind::Ordinary).ok_or("the table is gone")?;
    let logged = LoggedTable::new(log, &table, number)?;
    let is_required = |column: &&Column| {
        column.not_null && !column.has_default && !column.is_sequential && column.generated_from.is_none()
    };
    let is_new = |column: &&Column| log.columns.iter().all(|saved| saved.name != column.name);
    if let Some(column) = table.visible_columns().filter(is_required).find(is_new).filter(|_| log.has_deletes) {
        return Err(format!("its new column `{}` needs a value", column.name));
    }
    let mut triggers =
        table.triggers.iter().map(|trigger| &trigger.name).chain(table.routines.iter().map(|routine| &routine.name));
    if let Some(trigger) = triggers.find(|name| !log.triggers.contains(name)) {
        return Err(format!("it has gained the trigger `{trigger}`, which would miss the rows that go back"));
    }
    if table.is_beyond_undo {
        return Err("this role does not own it, and may not do all that an undo needs".to_owned());
    }
    if table.has_child_tables {
        return Err("other tables have come to inherit from it".to_owned());
    }
    Ok(logged)
}

fn batches(context: &Context, saved: &SavedChanges) -> KeyedSource {
    let dialect = context.dialect();
    let position = Column {
        name: "position".to_owned(),
        declared_type: "bigint".to_owned(),
        affinity: Affinity::Integer,
        not_null: true,
        ..Column::default()
    };
    let schema = dialect.implied_schema().unwrap_or(&saved.schema).to_owned();
    let table = Table { dialect, schema, name: batches_table(&context.job().name), ..Table::default() };
    let row_key = Key::of_columns(&table, &[&position]);
    KeyedSource { table: Table { columns: vec![position], ..table }, key: row_key.clone().reversed(), row_key }
}
