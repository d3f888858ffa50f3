//! A table or a view, with all that the catalog knows about it.

use super::column::{Affinity, Column};
use super::distribution::Distribution;
use super::foreign_key::ForeignKey;
use super::index::{Index, KeyColumn};
use super::trigger::{Routine, Trigger};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Spanned;
use crate::dialect::Dialect;
use crate::sql::{OnConflict, TableName};

/// The schema of SQLite's main file.
pub const MAIN: &str = "main";

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub dialect: Dialect,
    pub schema: String,
    pub name: String,
    pub kind: TableKind,
    /// On SQLite, its `CREATE` statement.
    pub definition: String,
    pub columns: Vec<Column>,
    /// The column that is SQLite's rowid: an `INTEGER PRIMARY KEY`, or else a hidden one under a name that is free.
    pub rowid: Option<String>,
    pub autoincrement: bool,
    /// On SQLite, what its own constraints do about a duplicate key.
    pub on_conflict: Option<OnConflict>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The constraints that are `NOT VALID`, and so hold for new values though old rows may break them.
    pub unvalidated_constraints: Vec<UnvalidatedConstraint>,
    /// Its triggers, on SQLite.
    pub triggers: Vec<Trigger>,
    /// Its triggers and rules, on PostgreSQL. Those of its partitions and child tables count too.
    pub routines: Vec<Routine>,
    /// The names of those that would only fire under another `session_replication_role`.
    pub idle_triggers: Vec<String>,
    /// The tables that show this one's rows as their own: those that it is a partition or a child table of.
    pub ancestors: Vec<String>,
    /// The columns that decide which partition a row is in.
    pub partitioned_by: Vec<String>,
    /// Whether it has a default partition beside ranges of several columns. PostgreSQL can then leave that partition out
    /// of a statement with a bound on those columns, and miss its rows.
    pub has_faulty_pruning: bool,
    /// For a materialized view, the query that fills it.
    pub refreshed_by: Option<String>,
    /// Whether row security is enabled on it, for any role.
    pub has_row_security: bool,
    /// Present if its row security applies to the role.
    pub row_security: Option<RowSecurity>,
    /// If a write to it would not commit with the checkpoint, what kind of table it is, such as "an unlogged table".
    pub unsafe_to_write: Option<&'static str>,
    /// Whether the role may delete its rows and update none. It may then lock the whole table, but no row.
    pub is_delete_only: bool,
    /// Whether the role lacks what it takes to save changes to its rows and to put them back with no trigger firing.
    pub is_beyond_undo: bool,
    /// Whether it is a view with a check option, a security barrier or the caller's rights.
    pub has_view_options: bool,
    /// Whether other tables inherit from it, so that none of its keys is unique among all its rows.
    pub has_child_tables: bool,
    /// Present if Citus keeps its rows.
    pub distribution: Option<Distribution>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum TableKind {
    #[default]
    Ordinary,
    /// A view, with its `CREATE VIEW`.
    View(String),
    /// A virtual table, with the table whose rows it shows, or one of its shadow tables, with its owner.
    Virtual(Option<String>),
}

#[derive(Clone, Debug, serde::Deserialize)]
pub struct UnvalidatedConstraint {
    pub name: String,
    pub columns: Vec<String>,
}

/// How row security limits the role that the job runs as.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct RowSecurity {
    /// The `USING` conditions of the role's policies.
    pub conditions: Vec<String>,
    /// Whether `FOR UPDATE` may leave out rows that the role can read.
    pub locks_hide_rows: bool,
}

/// Two descriptions are equal if they are of the same table, whatever has changed in it.
impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.dialect.is_same_name(&self.name, &other.name) && self.dialect.is_same_name(&self.schema, &other.schema)
    }
}

impl Table {
    /// What ends a query whose rows must stay as they are, unless the whole table is locked for that.
    pub(crate) fn row_lock(&self) -> &'static str {
        if self.is_delete_only { "" } else { self.dialect.row_lock() }
    }

    /// The names that reach SQLite's rowid, unless a column has taken them.
    pub const ROWID_NAMES: [&str; 3] = ["rowid", "_rowid_", "oid"];

    /// A placeholder for a table that there is no schema for.
    pub(crate) fn assumed(name: &TableName) -> Self {
        let rowid = Column { name: "rowid".to_owned(), hidden: true, not_null: true, ..Column::default() };
        Self {
            schema: name.schema.clone().unwrap_or(MAIN.to_owned()),
            name: name.name.clone(),
            rowid: Some(rowid.name.clone()),
            columns: vec![rowid],
            ..Self::default()
        }
    }

    /// Adds SQLite's rowid as a hidden column, under the first of its names that no column has taken.
    pub fn add_hidden_rowid(&mut self) {
        let Some(name) = Self::ROWID_NAMES.into_iter().find(|name| self.column(name).is_none()) else { return };
        self.columns.push(Column {
            name: name.to_owned(),
            declared_type: "INTEGER".to_owned(),
            affinity: Affinity::Integer,
            hidden: true,
            not_null: true,
            ..Column::default()
        });
        self.rowid = Some(name.to_owned());
    }

    /// The column that a name reaches, in any letter case and through any alias of the rowid.
    pub fn column(&self, name: &str) -> Option<&Column> {
        if let Some(column) = self.column_in_any_case(name) {
            return Some(column);
        }
        let is_rowid_name = Self::ROWID_NAMES.iter().any(|alias| alias.eq_ignore_ascii_case(name));
        if is_rowid_name { self.column_in_any_case(self.rowid.as_ref()?) } else { None }
    }

    /// An exact match comes first, since two columns on PostgreSQL can differ only in case.
    fn column_in_any_case(&self, name: &str) -> Option<&Column> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)))
    }

    /// The columns that a clause of the job names.
    pub(crate) fn named_columns(&self, names: &[Spanned<String>]) -> Result<Vec<&Column>, Diagnostic> {
        let unknown = |name: &Spanned<String>| {
            let error = Diagnostic::error(format!("`{}` has no column `{}`", self.name, name.value)).at(name.span);
            error.suggest(&name.value, self.visible_columns().map(|column| &column.name))
        };
        names.iter().map(|name| self.column(&name.value).ok_or_else(|| unknown(name))).collect()
    }

    /// The column's name as the schema spells it.
    pub(crate) fn spelling(&self, name: &str) -> String {
        self.column(name).map_or(name, |column| &column.name).to_owned()
    }

    /// Whether the rowid or an index leads from a column's value to the rows.
    pub(crate) fn is_indexed_by(&self, column: &str) -> bool {
        let name = self.spelling(column);
        self.rowid.as_ref() == Some(&name) || self.indexes.iter().any(|index| index.starts_with(&name))
    }

    pub fn visible_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.hidden)
    }

    /// The `INTEGER PRIMARY KEY` column.
    pub fn integer_key(&self) -> Option<&Column> {
        self.column(self.rowid.as_ref()?).filter(|column| !column.hidden)
    }

    /// The columns of the declared primary key. There are none if the table has no such key.
    pub fn primary_key(&self) -> Vec<String> {
        if let Some(column) = self.integer_key() {
            return vec![column.name.clone()];
        }
        let columns = self.indexes.iter().find(|index| index.primary).and_then(Index::plain_columns);
        columns.unwrap_or_default().iter().map(|column| column.name.clone()).collect()
    }

    /// The sets of columns in which no two rows are equal, as `=` compares them. They may hold NULLs.
    pub(crate) fn unique_keys(&self) -> Vec<Vec<String>> {
        let mut keys = Vec::new();
        if let Some(rowid) = &self.rowid {
            keys.push(vec![rowid.clone()]);
        }
        for index in self.indexes.iter().filter(|index| index.unique && !index.partial) {
            if let Some(columns) = index.plain_columns()
                && columns.iter().all(|column| self.equal_values_are_duplicates(column))
            {
                keys.push(columns.iter().map(|column| column.name.clone()).collect());
            }
        }
        keys
    }

    /// Whether an index takes any two values for duplicates that the column's own `=` finds equal. A binary index on a
    /// `NOCASE` column does not.
    fn equal_values_are_duplicates(&self, indexed: &KeyColumn) -> bool {
        let Some(column) = self.column(&indexed.name) else { return false };
        column.collation.is_none() || column.collation == indexed.collation
    }

    /// The name for SQL and for messages: with its schema unless it is in SQLite's main file.
    pub fn sql(&self) -> String {
        let name = self.dialect.ident(&self.name);
        if self.schema.is_empty() || self.dialect.implied_schema() == Some(&self.schema) {
            name
        } else {
            format!("{}.{name}", self.dialect.ident(&self.schema))
        }
    }

    /// Whether a row of one can be a row of the other.
    pub(crate) fn overlaps(&self, other: &Table) -> bool {
        self == other || self.is_below(other) || other.is_below(self)
    }

    /// Whether it is a partition or a child table of the other, at any depth.
    pub(crate) fn is_below(&self, other: &Table) -> bool {
        !self.ancestors.is_empty() && self.ancestors.contains(&other.sql())
    }

    /// The name of another table of the same file.
    pub(crate) fn sibling(&self, name: &str) -> TableName {
        TableName { schema: Some(self.schema.clone()), ..TableName::bare(name) }
    }
}
