//! The statements that take a family apart: a source row, and the rows that go when it goes. They are for a family that
//! is too big for one batch.
//!
//! `:key1`, `:key2` and so on are the key of the row whose children are going, and `:rows` is how many go at a time.

use std::sync::Arc;

use super::{BoundedSql, DeleteTree, Listing, Move, RowsTable, TempTable};
use crate::catalog::Table;
use crate::catalog::key::Key;

#[derive(Clone)]
pub struct Family {
    /// The source.
    pub parent: Member,
    /// The tables below it that have children of their own.
    pub members: Vec<Member>,
    /// Gives a row if the step acts on the one row of a batch.
    pub match_query: BoundedSql,
    /// Each counts the parent's descendants along one path, up to `:rows`. Absent if paths can be of any length.
    pub size_queries: Option<Vec<String>>,
    /// Each gives a row if a foreign key would forbid the delete of the parent, or of one of its descendants.
    pub forbidding_queries: Vec<String>,
}

/// A table of a family.
#[derive(Clone)]
pub struct Member {
    pub table: String,
    /// Gives a digest of one of its rows, and keeps that row from being deleted.
    pub digest_query: String,
    /// Removes one of its rows, with whatever children that still has, and whether or not it passes a filter.
    pub removal: Removal,
    /// In the order in which they are emptied.
    pub links: Vec<Link>,
}

/// One way from a row to its children.
#[derive(Clone)]
pub struct Link {
    /// Removes some of those, each with its own children, or sets their reference to NULL.
    pub removal: Removal,
    /// Whether they count as rows that the step has changed. Those that a foreign key would change do not.
    pub is_counted: bool,
    /// Present if they have children of their own.
    pub child: Option<ChildMember>,
    /// Gives the `digest` of each. Where the removal is a statement of the user's, it runs after its listing.
    pub digests_query: String,
}

#[derive(Clone)]
pub struct ChildMember {
    /// A position in [`Family::members`].
    pub member: usize,
    /// The key of the child that would go first. It runs after the listing of the link's removal.
    pub key_query: String,
}

#[derive(Clone)]
pub struct Removal {
    /// They must be there, and empty.
    pub tables: Vec<TempTable>,
    pub listing: Option<Listing>,
    pub work: RemovalWork,
}

#[derive(Clone)]
pub enum RemovalWork {
    Statements(Vec<String>),
    Move(Move),
    DeleteWithChildren(Arc<DeleteTree>),
}

impl Family {
    /// The member of a table below the source.
    pub fn member(&self, table: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.table == table)
    }

    /// The links of the source, and then those of each table below it.
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        std::iter::once(&self.parent).chain(&self.members).flat_map(|member| &member.links)
    }
}

/// True of the one row that has the key in the parameters.
pub(crate) fn has_key(row_key: &Key) -> String {
    row_key.equals("", |part| format!(":key{}", part + 1))
}

/// See [`Member::digest_query`].
pub(crate) fn digest_query(table: &Table, row_key: &Key) -> String {
    let lock = if table.row_lock().is_empty() { "" } else { " FOR KEY SHARE" };
    format!("SELECT {} FROM {} WHERE {}{lock}", digest(table), table.sql(), has_key(row_key))
}

/// See [`Link::digests_query`]. `rows` follows the `FROM` of a query for the children.
pub(crate) fn digests_query(table: &Table, rows: &str) -> String {
    format!("SELECT {} AS digest FROM {rows}", digest(table))
}

fn digest(table: &Table) -> String {
    let stored = table.visible_columns().filter(|column| column.generated_from.is_none());
    let columns: Vec<_> = stored.map(|column| table.dialect.ident(&column.name)).collect();
    format!("CAST({} AS text)", table.dialect.digest(&columns))
}

/// The rows of a table that a statement is for.
#[derive(Clone, Copy)]
pub(crate) enum FamilyRows<'a> {
    /// The one whose values of this key are in the parameters.
    ByKey(&'a Key),
    /// Some of those of which this is true.
    SomeOf(&'a str),
}

impl FamilyRows<'_> {
    /// The end of a query for them.
    fn condition_and_limit(self) -> String {
        match self {
            Self::ByKey(key) => has_key(key),
            Self::SomeOf(condition) => format!("{condition}\nLIMIT :rows"),
        }
    }

    /// The condition of a statement that changes them.
    fn condition(self, table: &Table, row_key: &Key) -> String {
        let Self::SomeOf(condition) = self else { return self.condition_and_limit() };
        let some = some_of(table, row_key, "", &format!("{}\nWHERE {condition}", table.sql()));
        if table.dialect.has_row_positions() { format!("{some}\n  AND {condition}") } else { some }
    }
}

/// True of the first few rows of a table that a query finds, whose `FROM` is followed by `rows`, and knows the table by
/// `prefix`. Where rows have positions it goes by those, and the query's own condition must then be tested beside it:
/// another writer may have changed the row, and another partition may have one in the same place.
fn some_of(table: &Table, row_key: &Key, prefix: &str, rows: &str) -> String {
    let key = if table.dialect.has_row_positions() { &Key::of_storage(table) } else { row_key };
    let results: Vec<_> = key.parts.iter().map(|part| format!("{prefix}{0} AS {0}", part.sql())).collect();
    let first_rows = format!("(\nSELECT {} FROM {rows}\nLIMIT :rows\n) AS first_rows", results.join(", "));
    key.is_in(if table.dialect.has_row_positions() { prefix } else { "" }, &first_rows, key)
}

impl Removal {
    fn of_statement(sql: String) -> Self {
        Self { tables: Vec::new(), listing: None, work: RemovalWork::Statements(vec![sql]) }
    }

    /// A plain delete, which leaves the rows' children to their foreign keys.
    pub(crate) fn delete(table: &Table, row_key: &Key, rows: FamilyRows) -> Self {
        Self::of_statement(format!("DELETE FROM {}\nWHERE {}", table.sql(), rows.condition(table, row_key)))
    }

    pub(crate) fn set_null(table: &Table, row_key: &Key, column: &str, rows: FamilyRows) -> Self {
        let column = table.dialect.ident(column);
        Self::of_statement(format!(
            "UPDATE {} SET {column} = NULL\nWHERE {}",
            table.sql(),
            rows.condition(table, row_key)
        ))
    }

    /// The part of a move that starts from some rows of the table that `listed` is for.
    pub(crate) fn moving(action: &Move, listed: &RowsTable, rows: FamilyRows) -> Self {
        Self {
            tables: vec![listed.table.clone()],
            listing: Some(listed.listing(&rows.condition_and_limit())),
            work: RemovalWork::Move(action.starting_from(&listed.of, &listed.table.name, &listed.row_key)),
        }
    }

    /// `delete with children`, from some rows of one of its tables.
    pub(crate) fn with_children(tree: &Arc<DeleteTree>, table: &Table, row_key: &Key, rows: FamilyRows) -> Self {
        let Some(listed) = tree.rows_tables.iter().find(|listed| listed.of == *table) else {
            return Self::delete(table, row_key, rows);
        };
        Self {
            tables: tree.rows_tables.iter().map(|listed| listed.table.clone()).collect(),
            listing: Some(listed.listing(&rows.condition_and_limit())),
            work: RemovalWork::DeleteWithChildren(tree.clone()),
        }
    }

    /// Some of the user's statements, with the one row of the parameters in the batch table.
    pub(crate) fn for_batch(batch: &RowsTable, statements: Vec<String>) -> Self {
        Self {
            tables: vec![batch.table.clone()],
            listing: Some(batch.listing(&has_key(&batch.row_key))),
            work: RemovalWork::Statements(statements),
        }
    }

    /// One statement that stands for it in the compiled SQL.
    pub(crate) fn first_statement(&self) -> &str {
        match (&self.work, &self.listing) {
            (RemovalWork::Statements(statements), _) => &statements[0],
            (_, listing) => listing.as_ref().map_or("", |listing| &listing.sql),
        }
    }
}

/// A `DELETE` of the user's, for the first few of its rows. `rows` follows the `FROM` of a query for all of them, and
/// knows the table by `prefix`.
pub(crate) fn limited_delete(statement: &str, table: &Table, row_key: &Key, prefix: &str, rows: &str) -> String {
    let some = some_of(table, row_key, prefix, rows);
    if table.dialect.has_row_positions() {
        format!("{statement}\n  AND {some}")
    } else {
        format!("DELETE FROM {}\nWHERE {some}", table.sql())
    }
}
