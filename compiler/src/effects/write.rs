//! One write to a table, and whether its order among other reads and writes can show in the result.

use std::rc::Rc;

use super::join_path::Lineage;
use super::read::Read;
use super::via::Via;
use crate::base::span::Span;
use crate::catalog::{Routine, Table, TableKind};

#[derive(Clone)]
pub(crate) struct Write {
    pub table: Rc<Table>,
    pub kind: WriteKind,
    pub lineage: Lineage,
    pub via: Via,
    /// The position of the statement in its step.
    pub statement: usize,
    pub span: Span,
    /// Whether it fires one of SQLite's triggers.
    pub fires_trigger: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum WriteKind {
    Insert {
        /// The columns that are given a value other than NULL.
        columns: Vec<String>,
    },
    Update(Vec<ColumnChange>),
    Delete,
}

/// What an update does to one column.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ColumnChange {
    pub column: String,
    pub value: NewValue,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NewValue {
    Null,
    /// The same for every row. The text is its SQL.
    Constant(String),
    /// The old value, plus or minus something.
    Incremented,
    Unknown,
}

impl ColumnChange {
    /// A change to a value about which nothing is known.
    pub fn unknown(column: &str) -> Self {
        Self { column: column.to_owned(), value: NewValue::Unknown }
    }

    /// Whether the two leave a row the same in either order.
    fn commutes(&self, other: &Self) -> bool {
        self.column != other.column || (self.value == other.value && self.value != NewValue::Unknown)
    }
}

impl WriteKind {
    /// An update of these columns, and of the generated columns that change along with them.
    pub fn update(table: &Table, mut changes: Vec<ColumnChange>) -> Self {
        loop {
            let is_changed = |name: &String| changes.iter().any(|change| change.column.eq_ignore_ascii_case(name));
            let mut unchanged = table.columns.iter().filter(|column| !is_changed(&column.name));
            match unchanged.find(|column| column.generated_from.iter().flatten().any(is_changed)) {
                Some(generated) => changes.push(ColumnChange::unknown(&generated.name)),
                None => return Self::Update(changes),
            }
        }
    }

    /// What an update does to its columns. An insert or a delete has no such changes.
    pub fn changes(&self) -> &[ColumnChange] {
        match self {
            Self::Update(changes) => changes,
            Self::Insert { .. } | Self::Delete => &[],
        }
    }

    pub fn updates(&self, column: &str) -> bool {
        self.changes().iter().any(|change| change.column == column)
    }

    /// Whether such a write to a table runs one of its PostgreSQL triggers or rules.
    pub fn fires(&self, routine: &Routine, table: &Table) -> bool {
        match self {
            Self::Insert { .. } => routine.on_insert,
            Self::Delete => routine.on_delete,
            Self::Update(_) => {
                let updates_any = |columns: &[String]| columns.iter().any(|column| self.updates(column));
                // A row that changes its partition is deleted from one and inserted into the other.
                let changes_partition = !routine.is_per_statement && updates_any(&table.partitioned_by);
                (routine.on_update && (routine.update_of.is_empty() || updates_any(&routine.update_of)))
                    || (changes_partition && (routine.on_insert || routine.on_delete))
            }
        }
    }
}

impl Write {
    pub fn is_insert(&self) -> bool {
        matches!(self.kind, WriteKind::Insert { .. })
    }

    pub fn is_update(&self) -> bool {
        matches!(self.kind, WriteKind::Update(_))
    }

    pub fn is_delete(&self) -> bool {
        self.kind == WriteKind::Delete
    }

    /// Whether the statement makes this write itself, and not through a trigger, a foreign key or the like.
    pub fn is_direct(&self) -> bool {
        self.via == Via::Direct
    }

    pub fn updates(&self, column: &str) -> bool {
        self.kind.updates(column)
    }

    /// Whether it makes rows whose ids the database picks, in the order in which they come.
    pub fn generates_ids(&self) -> bool {
        let WriteKind::Insert { columns } = &self.kind else { return false };
        let sequential = self.table.columns.iter().filter(|column| column.is_sequential);
        sequential.chain(self.table.integer_key()).any(|id| !columns.contains(&id.name))
    }

    /// Whether a read may give another answer for one source row after this write for another.
    pub fn affects(&self, read: &Read) -> bool {
        let columns_overlap = match &self.kind {
            WriteKind::Update(changes) if self.table.kind == TableKind::Ordinary => {
                changes.iter().any(|change| read.columns.contains(&change.column))
            }
            _ => true,
        };
        self.table.overlaps(&read.table)
            && columns_overlap
            && (!self.lineage.shares_path(&read.lineage) || (read.depends_on_nulls && self.may_add_nulls(read)))
    }

    /// Whether it may leave a NULL in a column on which the read is joined.
    fn may_add_nulls(&self, read: &Read) -> bool {
        match &self.kind {
            WriteKind::Insert { .. } => read.joined_on.iter().any(|column| self.lineage.may_be_null(column)),
            WriteKind::Update(_) => read.joined_on.iter().any(|column| self.updates(column)),
            WriteKind::Delete => false,
        }
    }

    /// Whether the two leave the same result in either order, when they are for different source rows.
    pub fn commutes(&self, other: &Write) -> bool {
        if !self.table.overlaps(&other.table) || matches!(self.table.kind, TableKind::View(_)) {
            return true;
        }
        if self.ids_depend_on(other) || other.ids_depend_on(self) {
            return false;
        }
        if self.lineage.shares_path(&other.lineage) {
            return true;
        }
        match (&self.kind, &other.kind) {
            (WriteKind::Insert { .. }, WriteKind::Insert { .. }) => {
                self.table.kind == TableKind::Ordinary || std::ptr::eq(self, other)
            }
            (WriteKind::Delete, WriteKind::Delete) => true,
            (WriteKind::Update(ours), WriteKind::Update(theirs)) => {
                ours.iter().all(|ours| theirs.iter().all(|theirs| ours.commutes(theirs)))
            }
            _ => false,
        }
    }

    /// Whether the ids that this write generates depend on whether another to the same table came first.
    fn ids_depend_on(&self, other: &Write) -> bool {
        self.generates_ids() && (other.is_insert() || (other.is_delete() && !self.table.autoincrement))
    }

    /// A phrase for messages, such as "deletes from `t` through trigger `tidy`".
    pub fn describe(&self) -> String {
        let verb = match self.kind {
            WriteKind::Insert { .. } => "inserts into",
            WriteKind::Update(_) => "updates",
            WriteKind::Delete => "deletes from",
        };
        format!("{verb} `{}`{}", self.table.sql(), self.via)
    }
}
