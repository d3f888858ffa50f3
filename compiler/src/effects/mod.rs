//! What a step reads and writes, through views, functions, triggers, cascades and full-text tables.
//!
//! This module only gathers facts; the [`rules`](crate::rules) judge them. Every fact errs on one side: a read or
//! write may be listed that never happens, but none that happens is missing, and a row is tied to a source row
//! only where that is certain.

mod body;
mod change;
mod clock;
mod comparison;
mod consequences;
mod equality;
mod expression;
mod footprint;
mod from;
mod function;
mod new_row;
mod query;
mod routine;
mod scope;
mod shape;
mod text;
mod tie;
mod walker;

use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

pub(crate) use self::expression::RANDOM;
pub use self::footprint::Footprint;
pub(crate) use self::tie::Lineage;
use self::tie::PathFinder;
use self::walker::Visitor;
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{Catalog, Table, TableKind};
use crate::sql::Sql;
use crate::sql::tree::{Expr, Statement};

#[derive(Default)]
pub(crate) struct Effects {
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    /// One for each statement.
    pub batch_accesses: Vec<BatchAccess>,
    /// The source's columns that are read through `{{ chunk }}`.
    pub chunk_columns: BTreeSet<String>,
    /// Calls whose value is one for a whole statement, and would be another in each batch.
    pub volatile: Vec<Span>,
    pub comparisons: Vec<Comparison>,
    /// Uses of the real clock, or of the id of the transaction or the connection, other than to stamp a row.
    pub moments: Vec<TransactionValue>,
    /// The statement's own calls that give another value each time.
    pub random: Vec<Span>,
    /// The statement's own calls of functions that write.
    pub writing_calls: Vec<Span>,
    /// The conditions with such a call, where it is up to the planner how often that runs.
    pub uncounted_writes: Vec<Span>,
    pub uses_sequence: bool,
    /// The first place where one of PostgreSQL's settings is changed, and whether any is read.
    pub changes_setting: Option<Span>,
    pub reads_setting: bool,
    /// What `BEFORE` triggers change in rows that are being inserted.
    pub changed_inserts: Vec<Write>,
    /// The tables that are named in DDL.
    pub altered: Vec<Rc<Table>>,
    /// The code that may do more than its text shows.
    pub opaque: Vec<OpaqueCode>,
    /// What could not be followed, or cannot be what was meant.
    pub errors: Vec<Diagnostic>,
}

#[derive(Clone)]
pub(crate) struct TransactionValue {
    /// Such as "the clock".
    pub name: String,
    pub via: Via,
    pub span: Span,
    /// Whether it is compared or computed with, and not only stored.
    pub decides: bool,
}

/// Code that cannot be read: dynamic SQL, another language, or a statement of an unknown kind.
pub(crate) struct OpaqueCode {
    /// Such as "function `f`".
    pub what: String,
    pub reach: Impact,
    /// The tables that it names in a way that suggests a write.
    pub written: Vec<Rc<Table>>,
    /// The columns that follow a `SET` in its text, of whichever table.
    pub assigned: Vec<String>,
    pub span: Span,
}

/// The most that such code can do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Impact {
    /// It may read any table.
    ReadsAnyTable,
    /// It may change any column of the row that is being updated.
    ChangesOwnRow,
    /// It changes what it names, in ways that are not followed.
    ChangesNamedTables,
    Anything,
}

pub(crate) struct Read {
    pub table: Rc<Table>,
    pub columns: BTreeSet<String>,
    pub row: Lineage,
    pub kind: ReadKind,
    pub via: Via,
    /// Absent for a filter.
    pub statement: Option<usize>,
    pub span: Span,
    /// The name by which the statement knows the table.
    pub label: String,
    /// The columns that are compared for equality with another table's.
    pub joined_on: Vec<String>,
    /// Whether a NULL in a row that is tied to nothing can change the answer, as in `NOT IN`.
    pub depends_on_nulls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadKind {
    /// The row that an `UPDATE` or `DELETE` is about to change.
    Target,
    /// In one go, this sees the data as it was before the statement.
    Snapshot,
    /// That of `filter once`, which ends before the first change.
    Before,
    /// The check that a row which `filter once` saved is still as it was.
    Saved,
    /// A trigger's or a function's. In one go too, this sees what earlier rows have done.
    Running,
    /// The look-up behind a unique key. `settles` if a clash is ignored, replaced or upserted, and not an error.
    UniqueCheck { resolves_conflict: bool },
}

#[derive(Clone)]
pub(crate) struct Write {
    pub table: Rc<Table>,
    pub kind: WriteKind,
    pub row: Lineage,
    pub via: Via,
    pub statement: usize,
    pub span: Span,
    pub fires_trigger: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum WriteKind {
    Insert { columns: Vec<String> },
    Update(Vec<(String, NewValue)>),
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NewValue {
    Null,
    /// The same for every row; with its SQL.
    Constant(String),
    /// The old value, plus or minus something.
    Incremented,
    Other,
}

/// How a statement reaches a table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Via {
    Direct,
    View(String),
    Function(String),
    Trigger(String),
    /// The row security of a table.
    Policy(String),
    Cascade,
    Replace,
}

/// How one statement reaches the rows of the batch.
#[derive(Default)]
pub(crate) struct BatchAccess {
    pub head: Span,
    /// The queries from the statement's own down to the one that names the source or `{{ chunk }}`.
    pub query_blocks: Vec<QueryBlock>,
    /// The place of the source in the outermost `FROM`, where the target of an `UPDATE` or `DELETE` is the first.
    pub source_item: Option<usize>,
    /// Whether each row that it changes or inserts belongs to one source row.
    pub tied: bool,
    /// Whether changing a row twice is as good as once.
    pub idempotent: bool,
    /// Each `{{ chunk }}`, and whether it stands for the source row at hand alone.
    pub chunks: Vec<(Span, bool)>,
    /// A term of the outermost `WHERE` that is not about `{{ chunk }}`.
    pub own_condition: Option<Span>,
    /// For each item of the outermost `FROM` that is a table.
    pub items: Vec<Option<TableUse>>,
}

pub(crate) struct TableUse {
    pub table: Rc<Table>,
    /// The columns by which it is reached from the batch.
    pub joined_on: Vec<String>,
    /// The columns that a `WHERE` or `ON` mentions.
    pub tested: BTreeSet<String>,
}

/// What one query does to more than a row at a time. Whatever works within one source row is left out.
#[derive(Default)]
pub(crate) struct QueryBlock {
    pub operators: Vec<(Span, &'static str)>,
    /// Each term as a column of the source and whether it descends, if it is one.
    pub order_by: Vec<(Span, Option<(String, bool)>)>,
    /// The source, if an outer join can fill it with NULLs.
    pub nullable: Option<Span>,
}

/// A column, or with none an expression that gives a number, compared with a literal.
pub(crate) struct Comparison {
    pub column: Option<(Rc<Table>, String)>,
    pub literal: Span,
    pub span: Span,
}

/// The SQL of a chunked step.
pub(crate) struct StepSql<'a> {
    pub source: &'a Rc<Table>,
    pub filter: Option<(&'a Sql, &'a Expr)>,
    pub filter_once: Option<(&'a Sql, &'a Expr)>,
    pub statements: Vec<(&'a Sql, &'a Statement)>,
    pub foreign_keys: bool,
}

impl Effects {
    pub fn of_step(catalog: &dyn Catalog, subject: &StepSql) -> Self {
        // A column that the step changes ties nothing, and which those are is only known after a first pass.
        let first = Self::gather(catalog, subject, &PathFinder::default());
        Self::gather(catalog, subject, &PathFinder::without(&first.writes))
    }

    fn gather(catalog: &dyn Catalog, subject: &StepSql, ties: &PathFinder) -> Self {
        let mut gathered = walker::Accumulator::default();
        let context =
            walker::Context { catalog, ties, source: Some(subject.source), foreign_keys: subject.foreign_keys };
        if let Some((sql, filter)) = subject.filter_once {
            Visitor::new(&context, &mut gathered, sql, None).filter(subject.source, filter, true);
        }
        if let Some((sql, filter)) = subject.filter {
            Visitor::new(&context, &mut gathered, sql, None).filter(subject.source, filter, false);
        }
        for (index, (sql, statement)) in subject.statements.iter().enumerate() {
            let mut walker = Visitor::new(&context, &mut gathered, sql, Some(index));
            walker.statement(statement);
            let shape = walker.shape;
            gathered.effects.batch_accesses.push(shape);
        }
        if subject.source.dialect.is_postgres() {
            gathered.effects.find_running_reads(subject.source);
        }
        gathered.effects
    }

    /// On PostgreSQL an `AFTER` trigger sees all that its statement has done, so what a trigger or a function reads
    /// counts as the statement's own read. But a table that it alone writes goes through the same states in batches.
    fn find_running_reads(&mut self, source: &Table) {
        for read in self.reads.iter_mut().filter(|read| read.kind == ReadKind::Snapshot) {
            let mut writes = self.writes.iter().filter(|write| write.table.overlaps(&read.table)).peekable();
            if matches!(read.via, Via::Trigger(_) | Via::Function(_))
                && !read.table.overlaps(source)
                && writes.peek().is_some()
                && writes.all(|write| write.via == read.via && Some(write.statement) == read.statement)
            {
                read.kind = ReadKind::Running;
            }
        }
    }

    /// The effects of a statement of any kind that runs in one go.
    pub fn of_text(catalog: &dyn Catalog, sql: &Sql, foreign_keys: bool) -> Self {
        let mut gathered = walker::Accumulator::default();
        let context = walker::Context { catalog, ties: &PathFinder::default(), source: None, foreign_keys };
        Visitor::new(&context, &mut gathered, sql, Some(0)).statement_text();
        gathered.effects
    }

    /// The first piece of code that cannot be read, and may do at least this much.
    pub fn opaque(&self, least: Impact) -> Option<&OpaqueCode> {
        self.opaque.iter().find(|code| code.reach >= least)
    }
}

impl Write {
    pub fn updates(&self, column: &str) -> bool {
        matches!(&self.kind, WriteKind::Update(columns) if columns.iter().any(|(name, _)| name == column))
    }

    /// Whether it makes rows whose ids the database picks, in the order in which they come.
    pub fn generates_ids(&self) -> bool {
        let WriteKind::Insert { columns } = &self.kind else { return false };
        let counters = self.table.columns.iter().filter(|column| column.is_sequential);
        counters.chain(self.table.integer_key()).any(|counter| !columns.contains(&counter.name))
    }

    /// Whether a read may give another answer for one source row after this write for another.
    pub fn affects(&self, read: &Read) -> bool {
        let overlaps = match &self.kind {
            WriteKind::Update(columns) if self.table.kind == TableKind::Ordinary => {
                columns.iter().any(|(name, _)| read.columns.contains(name))
            }
            _ => true,
        };
        self.table.overlaps(&read.table)
            && overlaps
            && (!self.row.shares_path(&read.row) || (read.depends_on_nulls && self.makes_nulls(read)))
    }

    fn makes_nulls(&self, read: &Read) -> bool {
        match &self.kind {
            WriteKind::Insert { .. } => read.joined_on.iter().any(|column| self.row.may_be_null(column)),
            WriteKind::Update(_) => read.joined_on.iter().any(|column| self.updates(column)),
            WriteKind::Delete => false,
        }
    }

    /// Whether the two leave the same result in either order, when they are for different source rows.
    pub fn commutes(&self, other: &Write) -> bool {
        let renumbers = |one: &Write, two: &Write| {
            one.generates_ids()
                && (matches!(two.kind, WriteKind::Insert { .. })
                    || (two.kind == WriteKind::Delete && !one.table.autoincrement))
        };
        if !self.table.overlaps(&other.table) || matches!(self.table.kind, TableKind::View(_)) {
            return true;
        }
        if renumbers(self, other) || renumbers(other, self) {
            return false;
        }
        self.row.shares_path(&other.row)
            || match (&self.kind, &other.kind) {
                (WriteKind::Insert { .. }, WriteKind::Insert { .. }) => {
                    self.table.kind == TableKind::Ordinary || std::ptr::eq(self, other)
                }
                (WriteKind::Delete, WriteKind::Delete) => true,
                (WriteKind::Update(ours), WriteKind::Update(theirs)) => {
                    let agree = |(name, value): &(String, NewValue)| {
                        theirs
                            .iter()
                            .all(|(other, theirs)| name != other || (value == theirs && *value != NewValue::Other))
                    };
                    ours.iter().all(agree)
                }
                _ => false,
            }
    }

    /// Such as "deletes from `t` through trigger `tidy`".
    pub fn describe(&self) -> String {
        let verb = match self.kind {
            WriteKind::Insert { .. } => "inserts into",
            WriteKind::Update(_) => "updates",
            WriteKind::Delete => "deletes from",
        };
        format!("{verb} `{}`{}", self.table.sql(), self.via)
    }
}

impl Via {
    pub fn is_trigger_of(&self, table: &Table) -> bool {
        matches!(self, Self::Trigger(name) if table.triggers.iter().any(|trigger| trigger.name == *name))
    }
}

/// Nothing, or a space and a phrase.
impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Direct => Ok(()),
            Self::View(name) => write!(f, " through `{name}`"),
            Self::Function(name) => write!(f, " through `{name}()`"),
            Self::Trigger(name) => write!(f, " through trigger `{name}`"),
            Self::Policy(table) => write!(f, " through a policy of `{table}`"),
            Self::Cascade => f.write_str(" through a foreign key"),
            Self::Replace => f.write_str(" through REPLACE"),
        }
    }
}
