//! Picks the key that names a table's rows, and the index by which a step goes through them.

use std::cmp::Reverse;

use super::{Key, KeyPart};
use crate::base::diagnostic::{Diagnostic, listed};
use crate::catalog::{Index, KeyColumn, Table};
use crate::job::OrderColumn;

impl Key {
    /// The key that identifies a row: the rowid, else the primary key, else some unique key without NULLs.
    pub fn of_rows(table: &Table) -> Option<Self> {
        if let Some(column) = table.rowid.as_ref().and_then(|rowid| table.column(rowid)) {
            return Some(Self::of_columns(table, &[column]));
        }
        let mut indexes: Vec<_> = table.indexes.iter().filter(|index| index.unique && !index.partial).collect();
        indexes.sort_by_key(|index| !index.primary);
        let mut keys = indexes.into_iter().filter_map(|index| Self::of_index(table, index, index.declared));
        keys.find(|key| key.parts.iter().all(|part| part.column.not_null))
    }

    /// A key that a `VACUUM` leaves as it is, for a table that others refer to. It may hold NULLs.
    pub(crate) fn of_referred_rows(table: &Table) -> Option<Self> {
        let mut indexes: Vec<_> = table.indexes.iter().filter(|index| index.unique && !index.partial).collect();
        indexes.sort_by_key(|index| !index.primary);
        let declared = || indexes.iter().find_map(|index| Self::of_index(table, index, index.declared));
        Self::of_rows(table).filter(|key| !key.is_hidden_rowid()).or_else(declared)
    }

    /// The key that still names a row after a `VACUUM`, or once it has been deleted and put back. Only a table with no such
    /// key goes by SQLite's hidden rowid. A primary key of SQLite's may hold NULLs.
    pub(crate) fn of_saved_changes(table: &Table) -> Option<Self> {
        let is_complete = |key: &Self| {
            key.names().eq(table.primary_key().iter().map(String::as_str))
                || key.parts.iter().all(|part| part.column.not_null)
        };
        Self::of_referred_rows(table).filter(is_complete).or_else(|| Self::of_rows(table))
    }

    /// The same as [`of_rows`](Self::of_rows), or else the place where a row is stored, if that can name it. The table may gain columns for that.
    pub(crate) fn of_rows_or_storage(table: &mut Table) -> Option<Self> {
        let has_own_storage = table.dialect.has_row_positions() && table.unsafe_to_write.is_none();
        match Self::of_rows(table) {
            None if has_own_storage => Some(Self::of_stored_rows(table)),
            key => key,
        }
    }

    /// The first `length` columns of an index. Absent if one of them is an expression.
    pub(super) fn of_index(table: &Table, index: &Index, length: usize) -> Option<Self> {
        let parts = index.columns[..length].iter().map(|column| KeyPart::of_index(table, column.as_ref()?));
        Some(Self { dialect: table.dialect, parts: parts.collect::<Option<_>>()?, index: Some(index.name.clone()) })
    }

    /// The order for a source with no `by`.
    pub(crate) fn of_table_order(table: &Table, row_key: &Key) -> Self {
        if row_key.is_by_storage() { Self::of_storage(table) } else { row_key.clone() }
    }

    /// The order for `source TABLE by …`: that of the narrowest index that starts with those columns. If one of them is
    /// to descend, the index must have their directions, or all the opposite ones.
    pub(crate) fn of_source(table: &Table, row_key: &Key, by: &[OrderColumn]) -> Result<Self, Diagnostic> {
        let Some(last) = by.last() else { return Ok(Self::of_table_order(table, row_key)) };
        let written: Vec<_> = by.iter().map(|column| column.name.clone()).collect();
        let names: Vec<_> = table.named_columns(&written)?.into_iter().map(|column| column.name.as_str()).collect();
        let has_directions =
            |key: &Key| key.parts.iter().zip(by).all(|(part, column)| part.descending == column.descending);
        let as_asked = |key: Key| {
            if !key.names().take(by.len()).eq(names.iter().copied()) || key.is_by_storage() {
                None
            } else if has_directions(&key) || by.iter().all(|column| !column.descending) {
                Some(key)
            } else {
                Some(key.reversed()).filter(has_directions)
            }
        };
        if let Some(key) = as_asked(row_key.clone()) {
            return Ok(key);
        }
        let indexes = table.indexes.iter().filter(|index| !index.partial);
        let keys = indexes.filter_map(|index| Self::of_index(table, index, index.columns.len()));
        let narrowest = keys.filter_map(as_asked).min_by_key(|key| (key.parts.len(), key.index.clone()));
        narrowest.ok_or_else(|| missing_index(table, &names, by).at(by[0].name.span.to(last.name.span)))
    }

    /// An order for a table with no key: as many columns as possible from the start of one index, none of which
    /// `is_changed`. `stored_in` are the tables that hold its rows, and each of them needs such an index.
    pub(crate) fn of_unchanged_columns(
        table: &Table,
        stored_in: &[&Table],
        is_changed: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let is_usable = |column: &&Option<KeyColumn>| {
            column.as_ref().is_some_and(|column| table.column(&column.name).is_some() && !is_changed(&column.name))
        };
        let mut candidates = Vec::new();
        for index in stored_in.first()?.indexes.iter().filter(|index| !index.partial) {
            let length = index.columns[..index.declared].iter().take_while(is_usable).count();
            let Some(key) = Self::of_index(table, index, length).filter(|_| length > 0) else { continue };
            let first = &key.parts[0].column.name;
            if stored_in.iter().all(|other| other.indexes.iter().any(|index| index.starts_with(first))) {
                candidates.push((index.unique && length == index.declared, key));
            }
        }
        // The fewer rows share a value, the smaller a batch can be.
        let best = candidates.into_iter().min_by_key(|(is_unique, key)| (!is_unique, Reverse(key.parts.len())));
        best.map(|(_, key)| key)
    }

    pub(crate) fn reversed(mut self) -> Self {
        for part in &mut self.parts {
            part.descending = !part.descending;
        }
        self
    }
}

fn missing_index(table: &Table, names: &[&str], by: &[OrderColumn]) -> Diagnostic {
    let index = table.dialect.ident(&format!("{}_{}", table.name, names.join("_")));
    let is_mixed = by.iter().any(|column| column.descending != by[0].descending);
    let mut columns = Vec::new();
    for (name, column) in names.iter().zip(by) {
        columns.push(table.dialect.ident(name) + if is_mixed && column.descending { " DESC" } else { "" });
    }
    let directions =
        if by.len() > 1 && by.iter().any(|column| column.descending) { ", in these directions" } else { "" };
    Diagnostic::error(format!("no index of `{}` starts with {}{directions}", table.name, listed(names)))
        .label("every batch would have to read the whole table")
        .help(format!("leave `by` out, or first run: CREATE INDEX {index} ON {}({});", table.sql(), columns.join(", ")))
}
