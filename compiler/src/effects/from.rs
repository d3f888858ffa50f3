//! Binds the items of a `FROM`, looking inside subqueries, views and common table expressions.

use super::expression::has_column;
use super::function::Invocation;
use super::query::QueryContext;
use super::scope::{Binding, Role, Scope};
use super::tie::JoinedValue;
use super::walker::Visitor;
use super::{Lineage, Via};
use crate::base::span::Span;
use crate::catalog::{Table, TableKind};
use crate::sql::tree::{Core, Cte, Expr, FromItem, Output, Query, Relation};
use crate::sql::{TableName, ddl};

/// A column of a `FROM` item, or with no name its only one, and the value of the rows that matter.
pub type Wanted = (Option<String>, JoinedValue);

/// In `x IN (SELECT y FROM wrapper)` only the wrapper's rows with `y = x` matter.
pub fn wanted(query: &Query, core: &Core, demand: &QueryContext) -> Vec<Wanted> {
    let is_plain = core.from.len() == 1
        && core.group_by.is_empty()
        && core.having.is_none()
        && query.limit.is_empty()
        && query.order_by.is_empty()
        && !demand.depends_on_nulls;
    let name = |output: &Output| output.expr().map_or(Some(None), |expr| Some(Some(expr.column()?.name.clone())));
    let names: Option<Vec<_>> = core.results.iter().map(name).collect();
    names
        .filter(|_| is_plain)
        .into_iter()
        .flatten()
        .zip(&demand.results)
        .filter_map(|(name, symbol)| Some((name, symbol.clone()?)))
        .collect()
}

/// `names` are those that the query's results are given from outside, if any.
fn narrowed(query: &Query, names: &[String], wanted: &[Wanted]) -> QueryContext {
    let results = &query.cores[0].results;
    let value = |(place, output): (usize, &Output)| {
        let name = names.get(place).map(String::as_str).or(output.name())?;
        let is_meant = |asked: &Option<String>| {
            asked.as_ref().map_or(results.len() == 1, |asked| asked.eq_ignore_ascii_case(name))
        };
        wanted.iter().find(|(asked, _)| is_meant(asked) && output.expr().is_some()).map(|(_, symbol)| symbol.clone())
    };
    QueryContext { results: results.iter().enumerate().map(value).collect(), ..QueryContext::default() }
}

impl<'a> Visitor<'a> {
    pub fn bind(&mut self, core: &'a Core, index: usize, is_target: bool, wanted: &[Wanted]) -> Binding {
        let item = &core.from[index];
        let span = self.locate(item.span);
        let label = item.label().unwrap_or_default();
        let derived =
            |derived_columns| Binding { label: label.to_owned(), derived_columns, span, ..Binding::default() };
        let binding = match &item.relation {
            Relation::Query(query) => derived(self.derive(query, &narrowed(query, &[], wanted))),
            Relation::Table { name, arguments }
                if self.dialect.is_postgres() && item.span.of(self.text).ends_with(')') =>
            {
                self.call_in_from(item, name, arguments);
                derived(Vec::new())
            }
            Relation::Table { name, .. } => match (self.cte(name).filter(|_| !is_target), self.context.source) {
                (Some((depth, cte)), _) => derived(self.expand(depth, cte, wanted)),
                (None, Some(source)) if self.is_chunk(name) => {
                    Binding::of_table(label, source, Role::Chunk, Lineage::default(), span)
                }
                (None, _) if let Some(table) = self.table(name) => {
                    self.read_view(&table, wanted, span);
                    let role = if is_target { Role::Target } else { Role::Table };
                    Binding::of_table(label, &table, role, Lineage::default(), span)
                }
                (None, _) => derived(Vec::new()),
            },
        };
        Binding { nullable: core.is_nullable(index), ..binding }
    }

    /// A function in a `FROM` runs once for the statement, unless it is given a column.
    fn call_in_from(&mut self, item: &FromItem, name: &TableName, arguments: &[Expr]) {
        self.note_clock(item.span);
        let call = Invocation {
            schema: name.schema.as_deref(),
            name: &name.name,
            arguments: Some(arguments.len()),
            has_column: has_column(arguments),
            span: item.span,
        };
        if self.invoke(&call) {
            let span = self.locate(item.span);
            self.note_random(span);
            if self.is_per_statement && !call.has_column {
                self.gathered.effects.volatile.push(span);
            }
        }
    }

    /// Walks the arguments of a function in a `FROM`, once the tables beside it are in scope.
    pub fn arguments_in_from(&mut self, arguments: &'a [Expr]) {
        let before = self.gathered.effects.random.len();
        arguments.iter().for_each(|argument| self.items(&argument.items));
        let effects = &mut self.gathered.effects;
        if !has_column(arguments) {
            effects.volatile.extend(effects.random.get(before));
        }
    }

    /// Walks a subquery of a `FROM`, and names its columns.
    fn derive(&mut self, query: &'a Query, demand: &QueryContext) -> Vec<String> {
        self.scopes.push(Scope::default());
        let answer = self.query(query, demand);
        self.close();
        answer.columns.into_iter().map(|given| given.name).collect()
    }

    fn cte(&self, name: &TableName) -> Option<(usize, &'a Cte)> {
        let named = |cte: &&Cte| name.schema.is_none() && cte.name.eq_ignore_ascii_case(&name.name);
        self.ctes.iter().enumerate().rev().find_map(|(depth, ctes)| Some((depth, ctes.iter().find(named)?)))
    }

    /// A common table expression sees the columns of the place where it is used, but the tables of its own.
    fn expand(&mut self, depth: usize, cte: &'a Cte, wanted: &[Wanted]) -> Vec<String> {
        let mut columns = Vec::new();
        if self.expanding.iter().any(|outer| std::ptr::eq(*outer, cte)) {
            columns = cte.query.cores[0].results.iter().filter_map(Output::name).map(str::to_owned).collect();
        } else if self.expanding.len() >= crate::base::limits::SQL_DEPTH {
            self.cannot_follow("so long a chain of WITH clauses", self.locate(cte.query.span));
        } else if self.may_expand() {
            let inner = self.ctes.split_off(depth + 1);
            self.expanding.push(cte);
            // The later rows of a recursive one come from all its earlier ones.
            let wanted = if cte.query.compound.is_some() { &[] } else { wanted };
            columns = self.derive(&cte.query, &narrowed(&cte.query, &cte.columns, wanted));
            self.expanding.pop();
            self.ctes.extend(inner);
        }
        if cte.columns.is_empty() { columns } else { cte.columns.clone() }
    }

    pub fn read_view(&mut self, view: &Table, wanted: &[Wanted], site: Span) {
        let TableKind::View(text) = &view.kind else { return };
        let via = if self.via == Via::Direct { Via::View(view.name.clone()) } else { self.via.clone() };
        if !self.may_expand() {
            return;
        }
        let is_per_statement = self.is_per_statement;
        let outline = ddl::view(view.dialect, text);
        let mut walker = self.inside(view, text, via, site);
        walker.is_per_statement = is_per_statement;
        // PostgreSQL prints a view for the search path of the connection.
        walker.search_path.clear();
        match &outline {
            Ok(query) => {
                let names: Vec<_> = view.columns.iter().map(|column| column.name.clone()).collect();
                walker.query(query, &narrowed(query, &names, wanted));
            }
            Err(_) => {
                let random = walker.gathered.effects.random.len();
                walker.scan(Span::new(0, text.len()));
                let effects = &mut self.gathered.effects;
                effects.volatile.extend(effects.random.get(random));
            }
        }
    }
}
