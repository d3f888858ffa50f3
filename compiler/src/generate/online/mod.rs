//! The SQL that changes a table while the application uses it.
//!
//! Every such change has three parts. It is *prepared* under rowmill's own names, where the application does not see it
//! and where it can be given up at any time. One short transaction then *switches* to it. What that leaves is *cleaned
//! up* by the register of the step's objects alone, since the job can no longer be compiled against the new schema.

mod change_log;
mod copied_rows;
mod own_objects;
pub(crate) mod postgres;
pub mod sqlite;

pub(crate) use self::change_log::stored_key;
pub use self::change_log::{ChangeLog, RowCheck};
pub use self::copied_rows::RowMapping;
pub(crate) use self::copied_rows::{CheckedKey, CopiedColumn, Locator};
pub(crate) use self::own_objects::OwnNames;
pub use self::own_objects::{ObjectKind, OwnObject};
use self::sqlite::IndexTree;
use super::{BatchRows, ChunkedStep};
use crate::catalog::Table;
use crate::catalog::key::Segment;

pub struct OnlineChange {
    /// As it is before the change.
    pub table: Table,
    /// A sentence that says which way the change goes.
    pub way: &'static str,
    /// Gives a row if another job is changing the table.
    pub conflict_query: String,
    /// All that the preparation makes.
    pub objects: Vec<OwnObject>,
    /// Makes rowmill's own tables.
    pub create: Vec<String>,
    /// Adds triggers or unchecked constraints to the table, in the same transaction.
    pub attach: Vec<String>,
    /// Gives a value that changes if writes may have escaped the triggers, or rows have been given other keys.
    pub version_query: Option<String>,
    pub copy: Option<TableCopy>,
    /// They follow the copy, in order. Each can be done again after a crash.
    pub builds: Vec<Build>,
    pub switch: Switch,
}

/// The part of a rebuild that fills the new table and keeps it up to date.
pub struct TableCopy {
    pub step: ChunkedStep,
    pub mapping: RowMapping,
    pub log: ChangeLog,
    /// The tables that hold its rows beside the new table itself, by schema and name.
    pub partitions: Vec<(String, String)>,
}

pub enum Build {
    /// Indexes of PostgreSQL's on the new table, which may be built side by side.
    Indexes(Vec<NewIndex>),
    /// An index of PostgreSQL's on a table that is in use, which no transaction can hold.
    ConcurrentIndex { name: String, table: String, sql: String },
    /// A statement that reads a whole table, and keeps no writer out.
    Scan(String),
    /// An index of SQLite's. It has a log if its table is in use.
    Tree(Box<IndexTree>, Option<Box<ChangeLog>>),
}

pub struct NewIndex {
    /// Ready for SQL.
    pub name: String,
    pub statements: Vec<String>,
}

/// The transaction after which the application sees the change.
#[derive(Default)]
pub struct Switch {
    /// Locks that the application never asks for.
    pub own_locks: Vec<String>,
    /// Those that it does, in any order.
    pub locks: Vec<String>,
    /// The [text](crate::catalog::description::TableDescription::text) from which the statements were made.
    pub description: Option<String>,
    pub statements: Vec<String>,
    /// What is to be cleaned up afterwards. All other objects are dropped with the switch.
    pub leftovers: Vec<OwnObject>,
}

impl OnlineChange {
    /// The statements on which the meaning of what has been prepared rests.
    pub fn preparation(&self) -> Vec<String> {
        let mut statements = [self.create.clone(), self.attach.clone()].concat();
        statements.extend(self.copy.iter().flat_map(|copy| copy.step.statements(BatchRows::Review)));
        statements.extend(self.builds.iter().flat_map(Build::statements));
        statements
    }

    /// On PostgreSQL, the whole change with no rows. What fails here would fail at the switch.
    pub fn rehearsal(&self) -> Vec<String> {
        let Some(copy) = &self.copy else { return self.attach.clone() };
        let mut statements = self.create.clone();
        let all_rows = Segment::default();
        let about_rows = [copy.step.statements(BatchRows::Range(&all_rows)), copy.mapping.mismatches(&all_rows)];
        statements.extend(about_rows.concat().iter().map(|sql| format!("EXPLAIN {sql}")));
        statements.extend(self.builds.iter().flat_map(Build::statements));
        [statements, self.switch.locks.clone(), self.switch.statements.clone()].concat()
    }

    /// An error of the engine's, with the table's own name for those that rowmill fills.
    pub fn with_table_name(&self, message: &str) -> String {
        let names = OwnNames::of(&self.table);
        ["new", "map"]
            .iter()
            .fold(message.to_owned(), |message, role| message.replace(&names.name(role), &self.table.name))
    }
}

impl Build {
    pub fn statements(&self) -> Vec<String> {
        match self {
            Self::Indexes(indexes) => indexes.iter().flat_map(|index| index.statements.clone()).collect(),
            Self::ConcurrentIndex { sql, .. } | Self::Scan(sql) => vec![sql.clone()],
            Self::Tree(tree, _) => vec![tree.sort(), tree.fill(), tree.definition(Some("1"))],
        }
    }
}
