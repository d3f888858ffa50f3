//! The traversal that finds the [`Effects`] of a statement, and of the views, triggers and functions that it reaches.
//!
//! One [`Visitor`] goes through one piece of SQL text, and makes another for each piece of the schema that this leads
//! to. They all add to one [`Accumulator`]. This file has their state, and each of the others one part of the syntax.

mod body;
mod change;
mod clock;
mod colocation;
mod comparison;
mod equality;
mod expression;
mod from;
mod function;
mod new_row;
mod query;
mod routine;
mod scope;
mod source_row;
mod text;
mod write;

use std::rc::Rc;

use self::function::FunctionSummary;
use self::query::QueryContext;
use self::scope::Scope;
use super::join_path::PathFinder;
use super::{BatchAccess, Effects, Impact, Lineage, OpaqueCode, Read, ReadKind, ReturnedRows, Via};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{Catalog, Table};
use crate::dialect::Dialect;
use crate::job::template::BATCH;
use crate::sql::tree::{Cte, Expr, Statement};
use crate::sql::{OnConflict, Sql, TableName};

/// Whether a function of SQLite's, named in lower case, may give another value each time.
pub(crate) fn is_random(catalog: &dyn Catalog, function: &str) -> bool {
    matches!(function, "random" | "randomblob") || catalog.is_volatile_extension(function)
}

/// Views, triggers and common table expressions can multiply one another's work without end.
const MOST_EXPANSIONS: usize = 20_000;

/// What stays the same throughout a traversal.
pub(super) struct Environment<'a> {
    pub catalog: &'a dyn Catalog,
    pub paths: &'a PathFinder,
    /// The source of the chunked step. It is absent for a statement that runs as a single statement.
    pub source: Option<&'a Rc<Table>>,
    /// Whether foreign keys are enforced.
    pub foreign_keys: bool,
    /// See [`StepSql::deletes_children`](super::StepSql::deletes_children).
    pub deletes_children: bool,
}

/// What the visitors have found so far.
#[derive(Default)]
pub(super) struct Accumulator {
    pub effects: Effects,
    expansion_count: usize,
    /// Counts the calls that give another value each time.
    random_call_count: usize,
    /// Counts the writes that are met, whether they were listed before or not.
    write_count: usize,
    /// The functions that the current statement or filter has been followed into.
    functions: Vec<FunctionSummary>,
    /// The tables whose policies the current statement or filter has been followed into.
    tables_with_policies: Vec<Rc<Table>>,
}

pub(super) struct Visitor<'a> {
    environment: &'a Environment<'a>,
    found: &'a mut Accumulator,
    dialect: Dialect,
    /// The text that the spans of the outline point into.
    text: &'a str,
    /// The job's own SQL, if that is what `text` is.
    job_sql: Option<&'a Sql>,
    /// What to point at in the job file for anything inside a view, a trigger or a function.
    site: Span,
    /// The SQLite file whose view or trigger this is.
    home_schema: Option<String>,
    /// The schemas that the current function searches, if it sets its own.
    search_path: Vec<String>,
    /// How many functions deep this is.
    call_depth: usize,
    /// Whether the current function takes, gives or declares a date or a time.
    has_time_type: bool,
    /// Whether `text` runs once for the statement, as its own SQL and its views do, and not once for a row.
    is_per_statement: bool,
    /// Where `text` asks for a clock that is not fixed.
    clock_spans: Vec<Span>,
    /// The current function's variables that have been given the time.
    clock_variables: Vec<String>,
    /// Whether the current trigger is sure to follow an insert, so that `last_insert_rowid()` is about that.
    follows_insert: bool,
    via: Via,
    /// The kind of the reads that are found here.
    read_kind: ReadKind,
    /// The position of the statement in its step. It is absent for a filter.
    statement: Option<usize>,
    /// The `OR …` of the statement that fired this trigger, which overrides its own.
    on_conflict: Option<OnConflict>,
    /// The enclosing queries, outermost first.
    scopes: Vec<Scope>,
    /// The `WITH` clauses in force, outermost first.
    ctes: Vec<&'a [Cte]>,
    /// What the entries of the statement's `WITH` that change rows return.
    pub returned_rows: &'a [ReturnedRows],
    /// The common table expressions that the visitor is inside.
    expanding: Vec<&'a Cte>,
    /// Whether a query of the statement has named the source or `{{ chunk }}`.
    has_found_source_row: bool,
    access: BatchAccess,
}

impl<'a> Visitor<'a> {
    /// A visitor for a statement or a filter of the job's own.
    pub fn new(
        environment: &'a Environment,
        found: &'a mut Accumulator,
        sql: &'a Sql,
        statement: Option<usize>,
    ) -> Self {
        found.functions.clear();
        found.tables_with_policies.clear();
        Self {
            environment,
            found,
            dialect: sql.dialect,
            text: &sql.text,
            job_sql: Some(sql),
            site: sql.block,
            home_schema: None,
            search_path: Vec::new(),
            call_depth: 0,
            has_time_type: false,
            follows_insert: false,
            is_per_statement: true,
            clock_spans: Vec::new(),
            clock_variables: Vec::new(),
            via: Via::Direct,
            read_kind: ReadKind::Snapshot,
            statement,
            on_conflict: None,
            scopes: Vec::new(),
            ctes: Vec::new(),
            returned_rows: &[],
            expanding: Vec::new(),
            has_found_source_row: false,
            access: BatchAccess::default(),
        }
    }

    pub fn visit_statement(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Select(query) => {
                self.access.head = self.locate(query.span);
                self.visit_query(query, &self.outermost_context());
            }
            Statement::Change(change) => self.visit_change(change),
        }
    }

    pub fn visit_filter(&mut self, source: &Rc<Table>, filter: &'a Expr) {
        self.scopes.push(Scope::of_row(source, Lineage::source_row(source), self.locate(filter.span)));
        self.visit_condition(filter, None);
        self.leave_scope();
    }

    /// `filter once` runs before any change. What counts is that a saved row is compared with what it was,
    /// in the columns that the filter reads.
    pub fn visit_filter_once(&mut self, source: &Rc<Table>, filter: &'a Expr) {
        let reads_before = self.found.effects.reads.len();
        let per_statement_calls_before = self.found.effects.per_statement_calls.len();
        let random_calls_before = self.found.effects.random_calls.len();
        let start = self.mark();
        self.visit_filter(source, filter);

        let mut saved_row = self.whole_read(source, Lineage::source_row(source), self.locate(filter.span));
        let effects = &mut self.found.effects;
        if effects.opaque_code.is_empty() {
            let of_source = effects.reads[reads_before..].iter().filter(|read| read.table.overlaps(source));
            saved_row.columns = of_source.flat_map(|read| read.columns.clone()).collect();
        }
        for read in &mut effects.reads[reads_before..] {
            read.kind = ReadKind::BeforeStep;
        }
        effects.reads.push(Read { kind: ReadKind::SavedRow, ..saved_row });
        effects.per_statement_calls.truncate(per_statement_calls_before);
        effects.random_calls.truncate(random_calls_before);
        // It is read before there is any batch, and is the first SQL to be visited.
        effects.colocated_tables.clear();
        self.discard_transaction_values(start);
    }

    /// How the statement that was visited reaches the batch.
    pub fn into_batch_access(self) -> BatchAccess {
        self.access
    }

    /// A visitor for some text of the schema's that this one leads to.
    fn nested<'b>(&'b mut self, text: &'b str, via: Via, site: Span) -> Visitor<'b> {
        Visitor {
            environment: self.environment,
            found: self.found,
            dialect: self.dialect,
            text,
            job_sql: None,
            site,
            home_schema: self.home_schema.clone(),
            search_path: self.search_path.clone(),
            call_depth: self.call_depth,
            has_time_type: self.has_time_type,
            follows_insert: self.follows_insert,
            is_per_statement: false,
            clock_spans: crate::sql::clock::uses(self.dialect, text),
            clock_variables: Vec::new(),
            via,
            read_kind: self.read_kind,
            statement: self.statement,
            on_conflict: self.on_conflict,
            scopes: Vec::new(),
            ctes: Vec::new(),
            returned_rows: &[],
            expanding: Vec::new(),
            has_found_source_row: false,
            access: BatchAccess::default(),
        }
    }

    /// A visitor for the text of a view, or of a trigger of a table. Its bare names are looked up in the table's file.
    fn nested_in<'b>(&'b mut self, table: &Table, text: &'b str, via: Via, site: Span) -> Visitor<'b> {
        let home_schema = if table.dialect.schemas_are_files() { Some(table.schema.clone()) } else { None };
        Visitor { home_schema, ..self.nested(text, via, site) }
    }

    /// The same visitor, for an outline that does not live as long as this one. It takes the scopes along.
    fn reborrow(&mut self) -> Visitor<'_> {
        let scopes = std::mem::take(&mut self.scopes);
        let clock_spans = self.clock_spans.clone();
        let clock_variables = self.clock_variables.clone();
        let job_sql = self.job_sql;
        let is_per_statement = self.is_per_statement;
        let same = self.nested(self.text, self.via.clone(), self.site);
        Visitor { job_sql, is_per_statement, scopes, clock_spans, clock_variables, ..same }
    }

    fn catalog(&self) -> &'a dyn Catalog {
        self.environment.catalog
    }

    fn is_job_sql(&self) -> bool {
        self.job_sql.is_some()
    }

    /// The context of a statement's own query, which leads to the batch in a chunked step.
    fn outermost_context(&self) -> QueryContext {
        let leads_to_batch = self.is_job_sql() && self.environment.source.is_some();
        QueryContext { leads_to_batch, ..QueryContext::default() }
    }

    /// The part of the job file to point at for a span of the current text.
    fn locate(&self, span: Span) -> Span {
        self.job_sql.map_or(self.site, |sql| sql.locate(span))
    }

    /// Counts one expansion, and says whether there is room for it.
    fn may_expand(&mut self) -> bool {
        self.found.expansion_count += 1;
        if self.found.expansion_count == MOST_EXPANSIONS {
            self.cannot_follow(&format!("more than {MOST_EXPANSIONS} views, triggers and subqueries"), self.site);
        }
        self.found.expansion_count < MOST_EXPANSIONS
    }

    fn cannot_follow(&mut self, what: &str, span: Span) {
        self.add_opaque(OpaqueCode::new(what.to_owned(), Impact::Anything, span));
        let error = Diagnostic::error(format!("rowmill cannot follow {what}, so it cannot show that chunks are safe"));
        self.found.effects.errors.push(error.at(span).help("run the statement in one go, with `once { … }`"));
    }

    fn add_opaque(&mut self, code: OpaqueCode) {
        // Code that may write may also give another value each time.
        if code.impact >= Impact::ChangesNamedTables {
            self.found.random_call_count += 1;
        }
        self.found.effects.opaque_code.push(code);
    }

    fn is_chunk(&self, name: &TableName) -> bool {
        self.is_job_sql() && name.schema.is_none() && name.name == BATCH
    }

    /// The table that a name means in the current text.
    fn table(&self, name: &TableName) -> Option<Rc<Table>> {
        let catalog = self.catalog();
        let in_schema = |schema: &String| catalog.table(&TableName { schema: Some(schema.clone()), ..name.clone() });
        if name.schema.is_none()
            && let Some(table) = self.search_path.iter().find_map(in_schema)
        {
            return Some(table);
        }
        let name = TableName { schema: name.schema.clone().or(self.home_schema.clone()), ..name.clone() };
        match catalog.table(&name) {
            None if !catalog.is_complete() => Some(Rc::new(Table::assumed(&name))),
            table => table,
        }
    }

    /// A read of every column, for the caller to narrow.
    fn whole_read(&self, table: &Rc<Table>, lineage: Lineage, span: Span) -> Read {
        Read {
            table: table.clone(),
            columns: table.columns.iter().map(|column| column.name.clone()).collect(),
            lineage,
            kind: self.read_kind,
            via: self.via.clone(),
            statement: self.statement,
            span,
            label: table.name.clone(),
            joined_on: Vec::new(),
            depends_on_nulls: false,
        }
    }
}
