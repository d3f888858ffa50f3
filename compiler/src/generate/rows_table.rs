//! A temporary table that lists some rows of a table, each with its key and some of its columns.

use std::collections::BTreeSet;

use super::TempTable;
use crate::catalog::key::{Key, is_among};
use crate::catalog::{Column, ForeignKey, Table};

#[derive(Clone, Debug)]
pub struct RowsTable {
    pub table: TempTable,
    /// The table whose rows it lists.
    pub(crate) of: Table,
    pub(crate) row_key: Key,
    columns: Vec<Column>,
}

/// A statement that adds rows to a temporary table.
#[derive(Clone)]
pub struct Listing {
    /// The name of that table.
    pub table: String,
    pub sql: String,
}

impl RowsTable {
    /// With the table's key, and those of its columns that are `wanted`.
    pub(crate) fn new(name: &str, of: &Table, row_key: &Key, wanted: &BTreeSet<String>) -> Self {
        let is_wanted =
            |column: &&Column| wanted.contains(&column.name) || row_key.names().any(|name| name == column.name);
        let columns: Vec<_> = of.columns.iter().filter(is_wanted).cloned().collect();
        Self { table: temp_table(name, row_key, &columns), of: of.clone(), row_key: row_key.clone(), columns }
    }

    /// Its columns as the listed table names them, each after a prefix.
    pub(super) fn columns(&self, prefix: &str) -> String {
        self.list(|column| format!("{prefix}{}", self.of.dialect.ident(&column.name)))
    }

    /// Its columns under their own names.
    pub(super) fn stored_columns(&self) -> String {
        let dialect = self.of.dialect;
        self.list(|column| dialect.ident(&column.stored_name(dialect)))
    }

    fn list(&self, write: impl Fn(&Column) -> String) -> String {
        self.columns.iter().map(write).collect::<Vec<_>>().join(", ")
    }

    /// What comes before a query for its rows.
    pub(super) fn insert(&self) -> String {
        format!("INSERT INTO {} ({})\n", self.table.name, self.stored_columns())
    }

    /// Lists and locks the rows of which a condition is true. A `LIMIT` may follow that.
    pub(super) fn listing(&self, condition: &str) -> Listing {
        let query = format!("SELECT {} FROM {}\nWHERE {condition}", self.columns(""), self.of.sql());
        Listing { table: self.table.name.clone(), sql: self.insert() + &query + self.of.row_lock() }
    }

    /// True of the rows that it lists.
    pub(super) fn contains_row(&self) -> String {
        self.row_key.is_in("", &self.table.name, &self.row_key.as_stored())
    }

    /// True of the rows that it does not list yet.
    pub(super) fn lacks_row(&self) -> String {
        // Citus takes no correlated subquery on a local table.
        if self.of.is_distributed() {
            return format!("NOT ({})", self.contains_row());
        }
        let own = |part: usize| format!("{}.{}", self.of.sql(), self.row_key.parts[part].sql());
        let is_same = self.row_key.as_stored().equals("listed.", own);
        format!("NOT EXISTS (SELECT 1 FROM {} AS listed WHERE {is_same})", self.table.name)
    }
}

fn temp_table(name: &str, row_key: &Key, columns: &[Column]) -> TempTable {
    let dialect = row_key.dialect;
    let visible = columns.iter().filter(|column| !column.hidden);
    let definitions: Vec<_> = visible.map(|column| column.definition_as(dialect, &column.name)).collect();
    // A hidden rowid must stay hidden from `SELECT *`.
    if row_key.is_hidden_rowid() && !definitions.is_empty() {
        TempTable::new(dialect, name, &definitions.join(", "), "")
    } else {
        TempTable::keyed(name, row_key, columns.iter())
    }
}

/// True of the rows of `child` whose foreign key refers to one of `parent_rows`, which is a `FROM` clause.
pub(crate) fn refers_to(child: &Table, key: &ForeignKey, parent: &Table, parent_rows: &str) -> String {
    let dialect = child.dialect;
    let mut values = Vec::new();
    let mut parent_names = Vec::new();
    let mut parent_columns = Vec::new();
    for pair in key.pairs(child, parent) {
        let mut value = dialect.ident(&pair.child);
        if let (Some(own), Some(theirs)) = (child.column(&pair.child), parent.column(&pair.parent))
            && own.collation != theirs.collation
            && dialect.foreign_keys_use_parent_collation()
        {
            value += &format!(" COLLATE {}", theirs.collation.as_deref().unwrap_or("BINARY"));
        }
        values.push(value);
        parent_names.push(dialect.ident(&pair.parent));
        parent_columns.extend(parent.column(&pair.parent));
    }
    is_among(&values, &parent_columns, &format!("SELECT {} FROM {parent_rows}", parent_names.join(", ")))
}
