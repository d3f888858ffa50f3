//! The state of one pass over one statement, view or trigger.

use std::rc::Rc;

use super::function::Followed;
use super::query::QueryContext;
use super::scope::Scope;
use super::tie::PathFinder;
use super::{BatchAccess, Effects, Impact, Lineage, Read, ReadKind, Via};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{Catalog, Table};
use crate::dialect::Dialect;
use crate::job::template::BATCH;
use crate::sql::tree::{Cte, Expr, Statement};
use crate::sql::{OnConflict, Sql, TableName, clock};

/// Views, triggers and common table expressions can multiply one another's work without end.
const MOST_EXPANSIONS: usize = 20_000;

pub struct Context<'a> {
    pub catalog: &'a dyn Catalog,
    pub ties: &'a PathFinder,
    /// Absent for a statement that runs in one go.
    pub source: Option<&'a Rc<Table>>,
    pub foreign_keys: bool,
}

#[derive(Default)]
pub struct Accumulator {
    pub effects: Effects,
    expansions: usize,
    /// Counts the calls that give another value each time.
    pub random_calls: usize,
    /// Counts the writes that are met, listed before or not.
    pub changes: usize,
    /// The functions that the current statement or filter has been followed into.
    pub followed: Vec<Followed>,
    /// The same for the tables whose policies it has.
    pub secured: Vec<Rc<Table>>,
}

pub struct Visitor<'a> {
    pub context: &'a Context<'a>,
    pub gathered: &'a mut Accumulator,
    pub dialect: Dialect,
    pub text: &'a str,
    /// The job's own SQL, if that is what `text` is.
    sql: Option<&'a Sql>,
    /// What to point at in the job file for anything inside a view or trigger.
    pub site: Span,
    /// The SQLite file whose view or trigger this is.
    home: Option<String>,
    /// The schemas that the function being walked searches, if it sets its own.
    pub search_path: Vec<String>,
    /// How many functions deep this is.
    pub calls: usize,
    /// Whether that function takes, gives or declares a date or a time.
    pub has_time_type: bool,
    /// Whether `text` runs once for the statement, as its own SQL and its views do, and not once for a row.
    pub is_per_statement: bool,
    /// Where `text` asks for a clock that is not fixed.
    pub clock_places: Vec<Span>,
    /// The function's variables that have been given the time.
    pub clock_variables: Vec<String>,
    /// Whether the trigger being walked is sure to follow an insert, so that `last_insert_rowid()` is about that.
    pub follows_insert: bool,
    pub via: Via,
    pub reads_as: ReadKind,
    pub statement: Option<usize>,
    /// The `OR …` of the statement that fired this trigger, which overrides its own.
    pub on_conflict: Option<OnConflict>,
    pub scopes: Vec<Scope>,
    /// The `WITH` clauses in force, outermost first.
    pub ctes: Vec<&'a [Cte]>,
    /// The common table expressions that are being walked.
    pub expanding: Vec<&'a Cte>,
    pub shape: BatchAccess,
}

impl<'a> Visitor<'a> {
    pub fn new(context: &'a Context, gathered: &'a mut Accumulator, sql: &'a Sql, statement: Option<usize>) -> Self {
        gathered.followed.clear();
        gathered.secured.clear();
        Self {
            context,
            gathered,
            dialect: sql.dialect,
            text: &sql.text,
            sql: Some(sql),
            site: sql.block,
            home: None,
            search_path: Vec::new(),
            calls: 0,
            has_time_type: false,
            follows_insert: false,
            is_per_statement: true,
            clock_places: Vec::new(),
            clock_variables: Vec::new(),
            via: Via::Direct,
            reads_as: ReadKind::Snapshot,
            statement,
            on_conflict: None,
            scopes: Vec::new(),
            ctes: Vec::new(),
            expanding: Vec::new(),
            shape: BatchAccess::default(),
        }
    }

    /// A walker for the text of a view or trigger of `table`.
    pub fn inside<'b>(&'b mut self, table: &Table, text: &'b str, via: Via, site: Span) -> Visitor<'b> {
        Visitor { home: (!table.dialect.is_postgres()).then(|| table.schema.clone()), ..self.within(text, via, site) }
    }

    /// The same walker, for an outline that does not live as long as this one. It takes the scopes along.
    pub fn reborrow(&mut self) -> Visitor<'_> {
        let scopes = std::mem::take(&mut self.scopes);
        let clock_places = self.clock_places.clone();
        let clock_variables = self.clock_variables.clone();
        let sql = self.sql;
        let is_per_statement = self.is_per_statement;
        let same = self.within(self.text, self.via.clone(), self.site);
        Visitor { sql, is_per_statement, scopes, clock_places, clock_variables, ..same }
    }

    /// A walker for some text of the schema's that this one leads to.
    pub fn within<'b>(&'b mut self, text: &'b str, via: Via, site: Span) -> Visitor<'b> {
        Visitor {
            context: self.context,
            gathered: self.gathered,
            dialect: self.dialect,
            text,
            sql: None,
            site,
            home: self.home.clone(),
            search_path: self.search_path.clone(),
            calls: self.calls,
            has_time_type: self.has_time_type,
            follows_insert: self.follows_insert,
            is_per_statement: false,
            clock_places: clock::places(self.dialect, text),
            clock_variables: Vec::new(),
            via,
            reads_as: self.reads_as,
            statement: self.statement,
            on_conflict: self.on_conflict,
            scopes: Vec::new(),
            ctes: Vec::new(),
            expanding: Vec::new(),
            shape: BatchAccess::default(),
        }
    }

    pub fn is_own_sql(&self) -> bool {
        self.sql.is_some()
    }

    pub fn locate(&self, span: Span) -> Span {
        self.sql.map_or(self.site, |sql| sql.locate(span))
    }

    /// Counts one expansion, and says whether there is room for it.
    pub fn may_expand(&mut self) -> bool {
        self.gathered.expansions += 1;
        if self.gathered.expansions == MOST_EXPANSIONS {
            self.cannot_follow(&format!("more than {MOST_EXPANSIONS} views, triggers and subqueries"), self.site);
        }
        self.gathered.expansions < MOST_EXPANSIONS
    }

    pub fn cannot_follow(&mut self, what: &str, span: Span) {
        self.note_opaque(what.to_owned(), Impact::Anything, Vec::new(), span);
        let error = Diagnostic::error(format!("rowmill cannot follow {what}, so it cannot show that chunks are safe"));
        self.gathered.effects.errors.push(error.at(span).help("run the statement in one go, with `once { … }`"));
    }

    pub fn is_chunk(&self, name: &TableName) -> bool {
        self.is_own_sql() && name.schema.is_none() && name.name == BATCH
    }

    pub fn table(&self, name: &TableName) -> Option<Rc<Table>> {
        let in_schema =
            |schema: &String| self.context.catalog.table(&TableName { schema: Some(schema.clone()), ..name.clone() });
        if name.schema.is_none()
            && let Some(table) = self.search_path.iter().find_map(in_schema)
        {
            return Some(table);
        }
        let name = TableName { schema: name.schema.clone().or(self.home.clone()), ..name.clone() };
        let assumed = || (!self.context.catalog.is_complete()).then(|| Rc::new(Table::assumed(&name)));
        self.context.catalog.table(&name).or_else(assumed)
    }

    /// A read of every column, for the caller to narrow.
    pub fn read_of(&self, table: &Rc<Table>, row: Lineage, span: Span) -> Read {
        Read {
            table: table.clone(),
            columns: table.columns.iter().map(|column| column.name.clone()).collect(),
            row,
            kind: self.reads_as,
            via: self.via.clone(),
            statement: self.statement,
            span,
            label: table.name.clone(),
            joined_on: Vec::new(),
            depends_on_nulls: false,
        }
    }

    pub fn statement(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Select(query) => {
                let driving = self.is_own_sql() && self.context.source.is_some();
                self.shape.head = self.locate(query.span);
                self.query(query, &QueryContext { driving, ..QueryContext::default() });
            }
            Statement::Change(change) => self.change(change),
        }
    }

    pub fn filter(&mut self, source: &Rc<Table>, filter: &'a Expr, once: bool) {
        let (reads, volatile) = (self.gathered.effects.reads.len(), self.gathered.effects.volatile.len());
        let random = self.gathered.effects.random.len();
        let mark = self.mark();
        self.scopes.push(Scope::of_row(source, Lineage::at_hand(source), self.locate(filter.span)));
        self.condition(filter, &[]);
        self.close();
        if once {
            // It runs before any change. What counts is that a saved row is compared, whole, with what it was.
            let saved = self.read_of(source, Lineage::at_hand(source), self.locate(filter.span));
            let effects = &mut self.gathered.effects;
            effects.reads[reads..].iter_mut().for_each(|read| read.kind = ReadKind::Before);
            effects.reads.push(Read { kind: ReadKind::Saved, ..saved });
            effects.volatile.truncate(volatile);
            effects.random.truncate(random);
            self.forget_moments(mark);
        }
    }
}
