//! The state of one pass over one statement, view or trigger.

use std::rc::Rc;

use super::query::Demand;
use super::scope::Scope;
use super::tie::Ties;
use super::{Effects, Read, ReadKind, Row, Shape, Via};
use crate::catalog::{Catalog, Table};
use crate::diagnostic::{Diagnostic, Span};
use crate::sql::tree::{Cte, Expr, Statement};
use crate::sql::{OnConflict, Sql, TableName};
use crate::template::BATCH;

/// Views, triggers and common table expressions can multiply one another's work without end.
const MOST_EXPANSIONS: usize = 20_000;

pub struct Context<'a> {
    pub catalog: &'a dyn Catalog,
    pub ties: &'a Ties,
    /// Absent for a statement that runs in one go.
    pub source: Option<&'a Rc<Table>>,
    pub foreign_keys: bool,
}

#[derive(Default)]
pub struct Gathered {
    pub effects: Effects,
    expansions: usize,
}

pub struct Walker<'a> {
    pub context: &'a Context<'a>,
    pub gathered: &'a mut Gathered,
    pub text: &'a str,
    /// The job's own SQL, if that is what `text` is.
    sql: Option<&'a Sql>,
    /// What to point at in the job file for anything inside a view or trigger.
    pub site: Span,
    /// The SQLite file whose view or trigger this is.
    home: Option<String>,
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
    pub shape: Shape,
}

impl<'a> Walker<'a> {
    pub fn new(context: &'a Context, gathered: &'a mut Gathered, sql: &'a Sql, statement: Option<usize>) -> Self {
        Self {
            context,
            gathered,
            text: &sql.text,
            sql: Some(sql),
            site: sql.block,
            home: None,
            via: Via::Direct,
            reads_as: ReadKind::Snapshot,
            statement,
            on_conflict: None,
            scopes: Vec::new(),
            ctes: Vec::new(),
            expanding: Vec::new(),
            shape: Shape::default(),
        }
    }

    /// A walker for the text of a view or trigger of `table`.
    pub fn inside<'b>(&'b mut self, table: &Table, text: &'b str, via: Via, site: Span) -> Walker<'b> {
        Walker {
            context: self.context,
            gathered: self.gathered,
            text,
            sql: None,
            site,
            home: (!table.dialect.is_postgres()).then(|| table.schema.clone()),
            via,
            reads_as: self.reads_as,
            statement: self.statement,
            on_conflict: self.on_conflict,
            scopes: Vec::new(),
            ctes: Vec::new(),
            expanding: Vec::new(),
            shape: Shape::default(),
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
        let error = Diagnostic::error(format!("rowmill cannot follow {what}, so it cannot show that chunks are safe"));
        self.gathered.effects.errors.push(error.at(span).help("run the statement in one go, with `once { … }`"));
    }

    pub fn is_chunk(&self, name: &TableName) -> bool {
        self.is_own_sql() && name.schema.is_none() && name.name == BATCH
    }

    pub fn table(&self, name: &TableName) -> Option<Rc<Table>> {
        let name = TableName { schema: name.schema.clone().or(self.home.clone()), ..name.clone() };
        let assumed = || (!self.context.catalog.is_complete()).then(|| Rc::new(Table::assumed(&name)));
        self.context.catalog.table(&name).or_else(assumed)
    }

    /// A read of every column, for the caller to narrow.
    pub fn read_of(&self, table: &Rc<Table>, row: Row, span: Span) -> Read {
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
            minds_nulls: false,
        }
    }

    pub fn statement(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Select(query) => {
                let driving = self.is_own_sql() && self.context.source.is_some();
                self.shape.head = self.locate(query.span);
                self.query(query, &Demand { driving, ..Demand::default() });
            }
            Statement::Change(change) => self.change(change),
        }
    }

    pub fn filter(&mut self, source: &Rc<Table>, filter: &'a Expr, once: bool) {
        let (reads, volatile) = (self.gathered.effects.reads.len(), self.gathered.effects.volatile.len());
        self.scopes.push(Scope::of_row(source, Row::at_hand(source), self.locate(filter.span)));
        self.condition(filter, &[]);
        self.close();
        if once {
            // It runs before any change. What counts is that a saved row is compared, whole, with what it was.
            let saved = self.read_of(source, Row::at_hand(source), self.locate(filter.span));
            let effects = &mut self.gathered.effects;
            effects.reads[reads..].iter_mut().for_each(|read| read.kind = ReadKind::Before);
            effects.reads.push(Read { kind: ReadKind::Saved, ..saved });
            effects.volatile.truncate(volatile);
        }
    }
}
