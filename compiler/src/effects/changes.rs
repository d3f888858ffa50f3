//! All that the statements of one step change, table by table, for an `undoable` job to save.

use std::rc::Rc;

use super::{Effects, Impact, Write};
use crate::base::span::Span;
use crate::catalog::{Catalog, Table, TableKind};

#[derive(Default)]
pub(crate) struct Changes {
    /// Each has the number of its statement among all those of the step.
    pub writes: Vec<Write>,
    pub truncations: Vec<Span>,
    pub large_object_changes: Vec<Span>,
    /// The name and the place of the first piece of code that may write more than is known.
    pub opaque_writer: Option<(String, Span)>,
    /// Whether any code may set columns that it does not name.
    pub may_set_any_column: bool,
    statements: usize,
}

/// The writes to one ordinary table and its partitions.
pub(crate) struct TableChanges<'a> {
    pub table: Rc<Table>,
    /// There is at least one.
    pub writes: Vec<&'a Write>,
}

impl Changes {
    pub fn add(&mut self, effects: &Effects) {
        let is_of_session =
            |table: &Table| table.name.starts_with("sqlite_") || ["temp", "pg_temp", ""].contains(&&*table.schema);
        let first = self.statements;
        for write in effects.writes.iter().filter(|write| !is_of_session(&write.table)) {
            self.statements = self.statements.max(first + write.statement + 1);
            self.writes.push(Write { statement: first + write.statement, ..write.clone() });
        }
        self.truncations.extend(&effects.truncations);
        self.large_object_changes.extend(&effects.large_object_changes);
        if let Some(code) = effects.first_opaque(Impact::ChangesNamedTables) {
            self.opaque_writer.get_or_insert((code.description.clone(), code.span));
        }
        self.may_set_any_column |= effects.first_opaque(Impact::ChangesOwnRow).is_some();
    }

    pub fn by_table(&self, catalog: &dyn Catalog) -> Vec<TableChanges<'_>> {
        let mut all: Vec<TableChanges> = Vec::new();
        for write in self.writes.iter().filter(|write| write.table.kind == TableKind::Ordinary) {
            let table = partition_root(catalog, &write.table);
            match all.iter_mut().find(|known| known.table == table) {
                Some(known) => known.writes.push(write),
                None => all.push(TableChanges { table, writes: vec![write] }),
            }
        }
        all
    }
}

fn partition_root(catalog: &dyn Catalog, table: &Rc<Table>) -> Rc<Table> {
    if table.ancestors.is_empty() {
        return table.clone();
    }
    let is_root = |other: &Rc<Table>| table.is_below(other) && other.ancestors.is_empty() && !other.has_child_tables;
    catalog.tables().into_iter().find(is_root).unwrap_or_else(|| table.clone())
}

impl TableChanges<'_> {
    pub fn inserts(&self) -> bool {
        self.writes.iter().any(|write| write.is_insert())
    }

    pub fn deletes(&self) -> bool {
        self.writes.iter().any(|write| write.is_delete())
    }

    pub fn updates(&self, column: &str) -> bool {
        self.writes.iter().any(|write| write.updates(column))
    }

    /// Whether a write changes a value that must be unique after each row.
    pub fn changes_unique_value(&self, write: &Write) -> bool {
        let unique = self.table.indexes.iter().filter(|index| index.unique && !index.deferrable);
        unique.flat_map(|index| &index.depends_on).chain(&self.table.rowid).any(|column| write.updates(column))
    }
}
