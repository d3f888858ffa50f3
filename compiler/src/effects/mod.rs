//! What a step reads and writes, through views, functions, triggers, cascades and full-text tables.
//!
//! This module only gathers facts; the [`rules`](crate::rules) judge them. Every fact errs on one side: a read or
//! write may be listed that never happens, but none that happens is missing, and a row is joined to a source row
//! only where that is certain.

mod batch_access;
mod changes;
mod footprint;
mod join_path;
mod opaque_code;
pub(crate) mod order;
mod read;
#[cfg(test)]
mod tests;
mod transaction_value;
mod via;
mod visitor;
mod write;

use std::collections::BTreeSet;
use std::rc::Rc;

pub(crate) use self::batch_access::{
    BatchAccess, ChunkUse, ColocatedTable, ConditionPlace, Operator, OperatorUse, OrderTerm, QueryBlock, ReturnedValue,
    TableUse,
};
pub(crate) use self::changes::{Changes, TableChanges};
pub use self::footprint::Footprint;
use self::join_path::PathFinder;
pub(crate) use self::join_path::{Lineage, TableColumn};
pub(crate) use self::opaque_code::{Impact, OpaqueCode};
pub(crate) use self::read::{Read, ReadKind};
pub(crate) use self::transaction_value::{TransactionValue, ValueOrigin};
pub(crate) use self::via::Via;
pub(crate) use self::visitor::is_random;
use self::visitor::{Accumulator, Environment, Visitor};
pub(crate) use self::write::{ColumnChange, NewValue, Write, WriteKind};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{Catalog, Table};
use crate::sql::Sql;
use crate::sql::tree::{Expr, Merge, Statement};

/// A statement with its outline.
#[derive(Clone)]
pub(crate) struct OutlinedStatement {
    pub sql: Sql,
    pub outline: Statement,
    /// Present if the text makes several changes. Each is then the outline of one statement, in turn.
    pub part: Option<Part>,
}

#[derive(Clone)]
pub(crate) struct Part {
    pub whole: Whole,
    pub is_first: bool,
}

#[derive(Clone)]
pub(crate) enum Whole {
    Merge(Rc<Merge>),
    /// A statement whose `WITH` changes rows.
    WritingWith {
        /// Those of the entries before this part.
        returned: Vec<ReturnedRows>,
        /// See [`BatchAccess::returned_values`].
        values: Vec<ReturnedValue>,
    },
}

/// What an entry of a `WITH` returns. Each of its rows comes from one source row of the batch.
#[derive(Clone)]
pub(crate) struct ReturnedRows {
    pub name: String,
    /// The entry's target, ready for SQL.
    pub table: String,
    pub columns: Vec<ReturnedColumn>,
}

#[derive(Clone)]
pub(crate) struct ReturnedColumn {
    pub name: String,
    /// The column of that source row which it equals, if any.
    pub source_column: Option<String>,
    /// The column of the entry's own target that it is, if any.
    pub own_column: Option<String>,
}

impl OutlinedStatement {
    /// False if it is only a further outline of the text of the statement before it.
    pub fn has_own_text(&self) -> bool {
        self.part.as_ref().is_none_or(|part| part.is_first)
    }

    pub fn merge(&self) -> Option<&Merge> {
        match &self.part.as_ref()?.whole {
            Whole::Merge(merge) => Some(merge),
            Whole::WritingWith { .. } => None,
        }
    }

    /// Absent unless it is a part of a statement whose `WITH` changes rows.
    pub fn returned_rows(&self) -> Option<&[ReturnedRows]> {
        match &self.part.as_ref()?.whole {
            Whole::WritingWith { returned, .. } => Some(returned),
            Whole::Merge(_) => None,
        }
    }
}

/// The condition of `filter` or `filter once`, with its outline.
#[derive(Clone)]
pub(crate) struct Filter {
    pub sql: Sql,
    pub condition: Expr,
}

/// The SQL of a chunked step, whose effects are wanted.
pub(crate) struct StepSql<'a> {
    pub source: &'a Rc<Table>,
    pub filter: Option<&'a Filter>,
    pub filter_once: Option<&'a Filter>,
    pub statements: &'a [OutlinedStatement],
    /// Whether foreign keys are enforced.
    pub foreign_keys: bool,
    /// Whether a foreign key that would forbid the statement's delete has its rows deleted too.
    pub deletes_children: bool,
}

/// Everything that some SQL is known to do.
#[derive(Default)]
pub(crate) struct Effects {
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    /// For each statement of a chunked step, how it reaches the rows of the batch.
    pub batch_accesses: Vec<BatchAccess>,
    /// The source's columns that are read through `{{ chunk }}`.
    pub chunk_columns: BTreeSet<String>,
    /// On Citus, the other tables in the step's own SQL that are distributed as the source is.
    pub colocated_tables: Vec<ColocatedTable>,
    /// Calls that have one value for a whole statement, and would have another in each batch.
    pub per_statement_calls: Vec<Span>,
    pub comparisons: Vec<Comparison>,
    /// Uses of the real clock, or of the id of the transaction or the connection, other than to stamp a row.
    pub transaction_values: Vec<TransactionValue>,
    /// The statement's own calls that give another value each time.
    pub random_calls: Vec<Span>,
    /// The statement's own calls of functions that write.
    pub writing_calls: Vec<Span>,
    /// The conditions that call a function which writes, where it is up to the planner how often that runs.
    pub writing_conditions: Vec<Span>,
    /// Whether a function that is declared volatile reads a table. It sees the changes that its statement has made so far.
    pub reads_in_volatile_function: bool,
    /// Whether numbers are drawn from a sequence.
    pub uses_sequence: bool,
    /// The first place where one of PostgreSQL's settings is changed.
    pub changes_setting: Option<Span>,
    /// Whether any of those settings is read.
    pub reads_setting: bool,
    /// What `BEFORE` triggers change in rows that are being inserted.
    pub changed_inserts: Vec<Write>,
    /// The statements that empty a table with no trigger for its rows, such as `TRUNCATE`.
    pub truncations: Vec<Span>,
    /// The calls that change or remove one of PostgreSQL's large objects.
    pub large_object_changes: Vec<Span>,
    /// The tables that are named in DDL.
    pub altered_tables: Vec<Rc<Table>>,
    /// The code that may do more than its text shows.
    pub opaque_code: Vec<OpaqueCode>,
    /// What could not be followed, or cannot be what was meant.
    pub errors: Vec<Diagnostic>,
}

/// A comparison of a literal with an operand that may be a number.
pub(crate) struct Comparison {
    pub operand: Operand,
    pub operand_span: Span,
    pub literal: Span,
}

pub(crate) enum Operand {
    /// The value of a column, as it is stored.
    Column(TableColumn),
    /// An expression that always gives a number.
    Number,
}

impl Effects {
    /// The effects of a chunked step, with each access joined to the source row where it can be.
    pub fn of_step(catalog: &dyn Catalog, step: &StepSql) -> Self {
        // A column that the step changes joins nothing, and which those are is only known after a first pass.
        let first_pass = Self::visit_step(catalog, step, &PathFinder::default());
        Self::visit_step(catalog, step, &PathFinder::avoiding(first_pass.reassigned_columns()))
    }

    /// The effects of a statement of any kind that runs as a single statement.
    pub fn of_text(catalog: &dyn Catalog, sql: &Sql, foreign_keys: bool) -> Self {
        let mut found = Accumulator::default();
        let environment =
            Environment { catalog, paths: &PathFinder::default(), source: None, foreign_keys, deletes_children: false };
        Visitor::new(&environment, &mut found, sql, Some(0)).visit_text();
        found.effects
    }

    /// The first piece of code that cannot be read, and may have at least this impact.
    pub fn first_opaque(&self, least: Impact) -> Option<&OpaqueCode> {
        self.opaque_code.iter().find(|code| code.impact >= least)
    }

    /// The columns in which a saved row must still be as it was.
    pub fn saved_row_columns(&self) -> BTreeSet<String> {
        self.reads.iter().filter(|read| read.kind == ReadKind::SavedRow).flat_map(|read| read.columns.clone()).collect()
    }

    /// The query blocks of all the statements.
    pub fn query_blocks(&self) -> impl Iterator<Item = &QueryBlock> {
        self.batch_accesses.iter().flat_map(|access| &access.query_blocks)
    }

    fn visit_step(catalog: &dyn Catalog, step: &StepSql, paths: &PathFinder) -> Self {
        let mut found = Accumulator::default();
        let StepSql { foreign_keys, deletes_children, .. } = *step;
        let environment = Environment { catalog, paths, source: Some(step.source), foreign_keys, deletes_children };
        if let Some(filter) = step.filter_once {
            Visitor::new(&environment, &mut found, &filter.sql, None).visit_filter_once(step.source, &filter.condition);
        }
        if let Some(filter) = step.filter {
            Visitor::new(&environment, &mut found, &filter.sql, None).visit_filter(step.source, &filter.condition);
        }
        for (index, statement) in step.statements.iter().enumerate() {
            let mut visitor = Visitor::new(&environment, &mut found, &statement.sql, Some(index));
            visitor.returned_rows = statement.returned_rows().unwrap_or_default();
            visitor.visit_statement(&statement.outline);
            let mut access = visitor.into_batch_access();
            // A `MERGE` fails if it meets a row twice.
            access.is_idempotent &= statement.merge().is_none();
            if let Some(Part { whole: Whole::WritingWith { values, .. }, .. }) = &statement.part {
                access.returned_values.clone_from(values);
            }
            found.effects.batch_accesses.push(access);
        }
        if step.source.dialect.after_triggers_see_whole_statement() {
            found.effects.find_running_reads(step.source);
        }
        found.effects
    }

    /// The columns that are given new values. A link that is set to NULL ends, and does not pass to another row.
    fn reassigned_columns(&self) -> Vec<TableColumn> {
        let mut columns = Vec::new();
        for write in self.writes.iter().chain(&self.changed_inserts) {
            for change in write.kind.changes().iter().filter(|change| change.value != NewValue::Null) {
                columns.push(TableColumn { table: write.table.clone(), name: change.column.clone() });
            }
        }
        columns
    }

    /// Where an `AFTER` trigger sees all that its statement has done, what a trigger or a function reads counts as
    /// the statement's own read. But a table that it alone writes goes through the same states in batches.
    fn find_running_reads(&mut self, source: &Table) {
        for read in self.reads.iter_mut().filter(|read| read.kind == ReadKind::Snapshot) {
            let mut writes = self.writes.iter().filter(|write| write.table.overlaps(&read.table)).peekable();
            if read.via.is_trigger_or_function()
                && !read.table.overlaps(source)
                && writes.peek().is_some()
                && writes.all(|write| write.via == read.via && Some(write.statement) == read.statement)
            {
                read.kind = ReadKind::Running;
            }
        }
    }
}
