//! A table of SQLite's as its file stores it: the text of its definitions, and what each index has in an entry.

use serde::Deserialize;

use super::key::Key;
use super::{Column, Index, KeyColumn, MAIN, Table};
use crate::dialect::Dialect;
use crate::generate::KeyedSource;

const BINARY: &str = "BINARY";

#[derive(Clone, Debug, Deserialize)]
pub struct StoredTable {
    pub name: String,
    pub definition: String,
    pub columns: Vec<StoredColumn>,
    /// The order of a `WITHOUT ROWID` table.
    pub clustered_key: Option<StoredIndex>,
    /// Those with b-trees of their own, oldest first.
    pub indexes: Vec<StoredIndex>,
    /// The `CREATE TRIGGER` of each.
    pub triggers: Vec<String>,
    /// The `INTEGER PRIMARY KEY`.
    pub integer_key: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct StoredColumn {
    pub name: String,
    pub not_null: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct StoredIndex {
    pub name: String,
    /// Absent for that of a constraint.
    pub definition: Option<String>,
    pub is_unique: bool,
    pub entry: Vec<EntryField>,
}

/// One value of an index's entries.
#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct EntryField {
    /// Absent for an expression, and for the rowid that ends an entry.
    pub column: Option<String>,
    pub descending: bool,
    pub collation: String,
    /// False for what SQLite appends in order to find the row.
    pub is_declared: bool,
}

impl StoredIndex {
    pub fn declared(&self) -> impl Iterator<Item = &EntryField> {
        self.entry.iter().filter(|field| field.is_declared)
    }
}

impl StoredTable {
    pub fn can_be_null(&self, column: &str) -> bool {
        self.integer_key.as_deref() != Some(column)
            && self.columns.iter().any(|own| own.name == column && !own.not_null)
    }

    /// The table in its own order. Absent if columns have taken all the names of its rowid.
    pub fn keyed(&self) -> Option<KeyedSource> {
        // A column's collation is not known here, so every comparison names that of the key.
        let collation = if self.clustered_key.is_some() { Some(String::new()) } else { None };
        let column = |stored: &StoredColumn| Column {
            name: stored.name.clone(),
            not_null: !self.can_be_null(&stored.name),
            collation: collation.clone(),
            ..Column::default()
        };
        let mut table = Table {
            dialect: Dialect::Sqlite,
            schema: MAIN.to_owned(),
            name: self.name.clone(),
            columns: self.columns.iter().map(column).collect(),
            rowid: self.integer_key.clone(),
            ..Table::default()
        };
        match &self.clustered_key {
            Some(key) => table.indexes.push(key.as_primary_key()),
            None if table.rowid.is_none() => table.add_hidden_rowid(),
            None => {}
        }
        let key = Key::of_rows(&table)?;
        Some(KeyedSource { table, row_key: key.clone(), key })
    }
}

impl StoredIndex {
    fn as_primary_key(&self) -> Index {
        let key_column = |field: &EntryField| {
            let collation = Some(field.collation.to_ascii_uppercase()).filter(|collation| collation != BINARY);
            Some(KeyColumn { name: field.column.clone()?, descending: field.descending, collation })
        };
        let columns: Vec<_> = self.declared().map(key_column).collect();
        Index {
            name: self.name.clone(),
            declared: columns.len(),
            columns,
            unique: true,
            primary: true,
            ..Index::default()
        }
    }
}
