//! A foreign key. The table that has it is the child, and the table that it refers to is the parent.

use super::table::Table;

#[derive(Clone, Debug)]
pub struct ForeignKey {
    /// Empty on SQLite.
    pub name: String,
    pub columns: Vec<String>,
    pub parent_schema: String,
    pub parent: String,
    /// Empty means the parent's primary key.
    pub parent_columns: Vec<String>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
    /// The tables whose changes also reach the parent's rows: those that it is a partition or a child table of. It is
    /// empty where one of those has this same key.
    pub parent_ancestors: Vec<String>,
    /// False if the server neither checks it nor acts on it, as under `session_replication_role = replica`.
    pub is_enforced: bool,
}

/// A column of the child, and the column of the parent that it refers to.
pub struct ColumnPair {
    pub child: String,
    pub parent: String,
}

impl ForeignKey {
    pub fn pairs(&self, child: &Table, parent: &Table) -> Vec<ColumnPair> {
        let referred = if self.parent_columns.is_empty() { parent.primary_key() } else { self.parent_columns.clone() };
        let pair = |(own, theirs): (&String, String)| ColumnPair {
            child: child.spelling(own),
            parent: parent.spelling(&theirs),
        };
        self.columns.iter().zip(referred).map(pair).collect()
    }

    /// Whether this very table is its parent.
    pub(crate) fn refers(&self, parent: &Table) -> bool {
        parent.dialect.is_same_name(&self.parent, &parent.name) && self.parent_schema == parent.schema
    }

    /// Whether it binds every row that the two tables' names reach. It does not if it refers to one partition of the
    /// parent, and never binds the tables that inherit from either.
    pub(crate) fn holds_for_all_rows(&self, child: &Table, parent: &Table) -> bool {
        self.refers(parent) && !child.has_child_tables && !parent.has_child_tables
    }

    /// Whether a change to a table can meet this key: it refers to the table, or to a partition or a child table of it.
    pub(crate) fn applies_to(&self, table: &Table) -> bool {
        let is_below = !self.parent_ancestors.is_empty() && self.parent_ancestors.contains(&table.sql());
        self.is_enforced && (self.refers(table) || is_below)
    }
}

/// What happens to a child's rows when their parent row is deleted, or its key changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferentialAction {
    /// `NO ACTION` or `RESTRICT`.
    Forbid,
    Cascade,
    SetNull,
    SetDefault,
}

impl ReferentialAction {
    /// Whether a child cannot outlive its parent.
    pub(crate) fn removes_or_forbids(self) -> bool {
        matches!(self, Self::Forbid | Self::Cascade)
    }
}
