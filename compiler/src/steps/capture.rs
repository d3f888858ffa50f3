//! What a step of an `undoable` job saves, once all that it changes is known.

use std::collections::BTreeSet;

use crate::analyse::Context;
use crate::catalog::key::Key;
use crate::catalog::{self, Catalog, Column, MAIN, Table};
use crate::effects::{TableChanges, Via};
use crate::generate::undo::{Capture, CapturedTable, ConflictCheck, LoggedTable};
use crate::job::StepAction;
use crate::job::setting::Setting;
use crate::job::undo::{LoggedColumn, UndoLog, undo_name};
use crate::rules::irreversible;
use crate::sql::TableName;
use crate::sql::ddl::{self, StatementKind};

/// Absent if the step saves nothing.
pub(crate) fn compile(context: &Context) -> Option<Capture> {
    let catalog = &*context.catalog;
    if !context.job().undoable || irreversible::change_of_schema(context.step()).is_some() {
        return None;
    }
    let mut changed = context.changes.by_table(catalog);
    changed.retain(|changes| {
        let is_in_other_file = context.dialect().schemas_are_files() && changes.table.schema != MAIN;
        !is_in_other_file && irreversible::cannot_be_written(context.step(), changes).is_none()
    });
    let mut tables = Vec::new();
    for changes in &changed {
        let logged = LoggedTable::new(&log(context, changes), &changes.table, tables.len() + 1)
            .expect("a log fits the table that it is made from");
        let mut relations = vec![changes.table.clone()];
        if !changes.table.partitioned_by.is_empty() {
            relations.extend(catalog.tables().into_iter().filter(|other| other.is_below(&changes.table)));
        }
        tables.push(CapturedTable {
            logged,
            names: relations.iter().flat_map(|table| names(catalog, table)).collect(),
            relations: relations.iter().map(|table| table.sql()).collect(),
            may_repeat: may_repeat(context, changes),
        });
    }
    tables.first()?;
    let mut capture = Capture { tables, ..Capture::default() };
    capture.is_divisible =
        matches!(&capture.tables[..], [only] if !only.may_repeat && has_independent_entries(catalog, &only.logged));
    // Only SQLite has foreign keys that rows may have broken all along.
    if context.dialect().can_disable_foreign_keys() {
        let logged: Vec<_> = capture.tables.iter().map(|table| table.logged.clone()).collect();
        capture.note_broken_references =
            ConflictCheck::of_foreign_keys(catalog, &logged).iter().map(|check| check.exempt(&logged)).collect();
    }
    Some(capture)
}

/// A table's name with its schema, and without that if it reaches the same table.
fn names(catalog: &dyn Catalog, table: &Table) -> Vec<TableName> {
    let bare = TableName::bare(&table.name);
    let mut names = vec![TableName { schema: Some(table.schema.clone()), ..bare.clone() }];
    if catalog.table(&bare).is_some_and(|found| *found == *table) {
        names.push(bare);
    }
    names
}

/// SQLite tells triggers of the rows that `REPLACE` deletes only under this setting, which changes nothing else where no
/// table has a trigger.
pub(crate) fn settings(context: &Context) -> Option<Setting> {
    let writes = &context.changes.writes;
    let needs_it = context.job().undoable
        && writes.iter().any(|write| write.via == Via::Replace)
        && writes.iter().all(|write| write.table.triggers.is_empty());
    if needs_it { Some(Setting { name: "recursive_triggers".to_owned(), value: "on".to_owned() }) } else { None }
}

fn log(context: &Context, changes: &TableChanges) -> UndoLog {
    let table = &changes.table;
    let has_updates = changes.writes.iter().any(|write| write.is_update());
    let is_updated = |column: &Column| {
        changes.updates(&column.name) || (has_updates && context.changes.may_set_any_column && !column.is_sequential)
    };
    let key = Key::of_saved_changes(table);
    let key_columns: Vec<_> = key.iter().flat_map(Key::names).map(str::to_owned).collect();
    let is_whole = changes.inserts() || changes.deletes() || key.as_ref().is_none_or(Key::is_hidden_rowid);

    let mut needed: BTreeSet<_> = key_columns.iter().cloned().collect();
    if key.iter().flat_map(|key| &key.parts).any(|part| !part.column.not_null) {
        needed.extend(table.rowid.clone());
    }
    for columns in columns_of_foreign_keys(context.catalog, changes) {
        if is_whole || columns.iter().any(|name| table.column(name).is_some_and(is_updated)) {
            needed.extend(columns);
        }
    }
    let is_saved = |column: &&Column| {
        needed.contains(&column.name) || (column.generated_from.is_none() && (is_whole || is_updated(column)))
    };
    let saved = table.columns.iter().filter(is_saved);
    let triggers =
        table.triggers.iter().map(|trigger| &trigger.name).chain(table.routines.iter().map(|routine| &routine.name));
    let mut log = UndoLog {
        name: String::new(),
        schema: table.schema.clone(),
        table: table.name.clone(),
        columns: saved.map(|column| LoggedColumn::of(table.dialect, column, is_updated(column))).collect(),
        key: key_columns,
        has_inserts: changes.inserts(),
        has_updates,
        has_deletes: changes.deletes(),
        triggers: triggers.chain(&table.idle_triggers).cloned().collect(),
    };
    log.has_updates &= log.columns.iter().any(|column| column.is_updated);
    log.name = undo_name(&format!("{} {log:?}", context.job().name));
    log
}

/// For each foreign key that leads to or from the table, its columns there.
fn columns_of_foreign_keys(catalog: &dyn Catalog, changes: &TableChanges) -> Vec<Vec<String>> {
    let table = &changes.table;
    let own = table.foreign_keys.iter().map(|key| key.columns.iter().map(|name| table.spelling(name)).collect());
    let children = catalog::children(catalog, table);
    let referred =
        children.iter().map(|child| child.key.pairs(&child.child, table).into_iter().map(|pair| pair.parent).collect());
    own.chain(referred).collect()
}

fn may_repeat(context: &Context, changes: &TableChanges) -> bool {
    let step = context.step();
    match changes.writes[..] {
        _ if changes.writes.iter().all(|write| write.is_insert())
            || changes.writes.iter().all(|write| write.is_delete()) =>
        {
            false
        }
        [update] if update.is_direct() && step.pipe_write().is_none() => {
            match &step.action {
                // A `DO` block may run one statement many times.
                StepAction::Once(block) => {
                    block.statements().iter().any(|sql| matches!(ddl::classify(sql), StatementKind::Code))
                }
                _ => !update.lineage.is_source_row(),
            }
        }
        _ => true,
    }
}

/// Whether entries for different rows can be put back in any order.
pub(super) fn has_independent_entries(catalog: &dyn Catalog, logged: &LoggedTable) -> bool {
    let (log, table) = (&logged.log, &logged.table);
    let unique =
        table.indexes.iter().filter(|index| index.unique || index.deferrable).flat_map(|index| &index.depends_on);
    let unique: Vec<_> = unique.chain(&table.rowid).collect();
    let kinds = [log.has_inserts, log.has_updates, log.has_deletes];
    let refers_to_itself = catalog::children(catalog, table).iter().any(|child| child.child.overlaps(table));
    kinds.iter().filter(|has_any| **has_any).count() == 1
        && !log.columns.iter().any(|column| column.is_updated && unique.contains(&&column.name))
        && (log.has_updates || !refers_to_itself)
}

#[cfg(test)]
mod tests {
    use crate::test_job::TestJob;

    #[test]
    fn an_update_saves_its_key_and_what_it_sets_and_a_delete_the_whole_row() {
        for (statement, saved) in
            [("UPDATE orders SET cents = 0", "orders (id, cents)"), ("DELETE FROM orders", "orders (whole rows)")]
        {
            for program in TestJob::new().clause("undoable").each("orders", statement).assert_accepted() {
                let capture = program.steps[0].capture.as_ref().unwrap();
                assert!(capture.tables[0].logged.summary().ends_with(saved) && capture.is_divisible, "{statement}");
            }
        }
    }
}
