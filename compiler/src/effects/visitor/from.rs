//! Binds the items of a `FROM`, looking inside subqueries, views and common table expressions.

use super::Visitor;
use super::expression::has_column;
use super::function::Invocation;
use super::query::QueryContext;
use super::scope::{Binding, Role, Scope};
use crate::base::limits;
use crate::base::span::Span;
use crate::catalog::{Table, TableKind};
use crate::effects::Lineage;
use crate::effects::join_path::JoinedValue;
use crate::sql::tree::{Cte, Expr, FromItem, Output, Query, Relation, Select};
use crate::sql::{TableName, ddl};

/// A column of a `FROM` item, and the value that it has in the only rows that matter.
pub(super) struct WantedValue {
    /// With no name, it is the item's only column.
    column: Option<String>,
    value: JoinedValue,
}

/// A common table expression that is in scope.
struct VisibleCte<'a> {
    cte: &'a Cte,
    /// The position of its `WITH` clause among those in force.
    depth: usize,
}

impl<'a> Visitor<'a> {
    pub(super) fn bind_from(&mut self, query: &Query, core: &'a Select, context: &QueryContext) -> Vec<Binding> {
        let wanted = wanted_values(query, core, context);
        let mut bindings = Vec::new();
        for (index, item) in core.from.iter().enumerate() {
            let role = if context.has_target && index == 0 { Role::Target } else { Role::Table };
            bindings.push(Binding { is_nullable: core.is_nullable(index), ..self.bind(item, role, &wanted) });
        }
        bindings
    }

    /// `role` is the one that the item has if it is a table.
    fn bind(&mut self, item: &'a FromItem, role: Role, wanted: &[WantedValue]) -> Binding {
        let span = self.locate(item.span);
        let label = item.label().unwrap_or_default();
        let derived =
            |derived_columns| Binding { label: label.to_owned(), derived_columns, span, ..Binding::default() };
        let name = match &item.relation {
            Relation::Query(query) => return derived(self.visit_derived(query, &push_down(wanted, query, &[]))),
            Relation::Table { name, arguments }
                if self.dialect.has_stored_functions() && item.span.of(self.text).ends_with(')') =>
            {
                self.visit_call_in_from(item, name, arguments);
                return derived(Vec::new());
            }
            Relation::Table { name, .. } => name,
        };
        if role != Role::Target
            && let Some(cte) = self.visible_cte(name)
        {
            return derived(self.expand_cte(&cte, wanted));
        }
        if let Some(source) = self.environment.source
            && role != Role::Target
            && let Some(rows) = self.returned_rows.iter().find(|rows| name.schema.is_none() && rows.name == name.name)
        {
            let chunk = Binding::of_table(label, source, Role::Chunk, Lineage::default(), span);
            return Binding { returned_columns: Some(rows.columns.clone()), ..chunk };
        }
        if let Some(source) = self.environment.source
            && self.is_chunk(name)
        {
            return Binding::of_table(label, source, Role::Chunk, Lineage::default(), span);
        }
        let Some(table) = self.table(name) else { return derived(Vec::new()) };
        self.visit_view(&table, wanted, span);
        Binding::of_table(label, &table, role, Lineage::default(), span)
    }

    /// A function in a `FROM` runs once for the statement, unless it is given a column.
    fn visit_call_in_from(&mut self, item: &FromItem, name: &TableName, arguments: &[Expr]) {
        self.find_clock(item.span);
        let call = Invocation {
            schema: name.schema.as_deref(),
            name: &name.name,
            argument_count: Some(arguments.len()),
            has_column: has_column(arguments),
            span: item.span,
        };
        if self.follow_call(&call) {
            let span = self.locate(item.span);
            self.add_random_call(span);
            if self.is_per_statement && !call.has_column {
                self.found.effects.per_statement_calls.push(span);
            }
        }
    }

    /// Visits the arguments of a function in a `FROM`, once the tables beside it are in scope.
    pub(super) fn visit_arguments_in_from(&mut self, arguments: &'a [Expr]) {
        let random_calls_before = self.found.effects.random_calls.len();
        self.visit_expressions(arguments);
        if !has_column(arguments) {
            self.count_as_per_statement(random_calls_before);
        }
    }

    /// Notes that the random call at this position of the list, if there is one, runs once for the statement.
    fn count_as_per_statement(&mut self, random_call: usize) {
        let effects = &mut self.found.effects;
        effects.per_statement_calls.extend(effects.random_calls.get(random_call));
    }

    /// Visits a subquery of a `FROM`, and returns the names of its columns.
    fn visit_derived(&mut self, query: &'a Query, context: &QueryContext) -> Vec<String> {
        self.scopes.push(Scope::default());
        let output = self.visit_query(query, context);
        self.leave_scope();
        output.columns.into_iter().map(|column| column.name).collect()
    }

    fn visible_cte(&self, name: &TableName) -> Option<VisibleCte<'a>> {
        if name.schema.is_some() {
            return None;
        }
        self.ctes.iter().enumerate().rev().find_map(|(depth, ctes)| {
            let cte = ctes.iter().find(|cte| cte.name.eq_ignore_ascii_case(&name.name))?;
            Some(VisibleCte { cte, depth })
        })
    }

    /// Visits a common table expression where it is used, and returns the names of its columns. It sees the columns
    /// of that place, but the tables of its own.
    fn expand_cte(&mut self, visible: &VisibleCte<'a>, wanted: &[WantedValue]) -> Vec<String> {
        let cte = visible.cte;
        let is_recursive_use = self.expanding.iter().any(|outer| std::ptr::eq(*outer, cte));
        let mut columns = Vec::new();
        if is_recursive_use {
            columns = cte.query.cores[0].results.iter().filter_map(Output::name).map(str::to_owned).collect();
        } else if self.expanding.len() >= limits::SQL_DEPTH {
            self.cannot_follow("so long a chain of WITH clauses", self.locate(cte.query.span));
        } else if self.may_expand() {
            let inner_clauses = self.ctes.split_off(visible.depth + 1);
            self.expanding.push(cte);
            // The later rows of a recursive one come from all its earlier ones.
            let wanted = if cte.query.compound.is_some() { &[] } else { wanted };
            columns = self.visit_derived(&cte.query, &push_down(wanted, &cte.query, &cte.columns));
            self.expanding.pop();
            self.ctes.extend(inner_clauses);
        }
        if cte.columns.is_empty() { columns } else { cte.columns.clone() }
    }

    /// Visits the query of a view. It does nothing for any other table.
    pub(super) fn visit_view(&mut self, view: &Table, wanted: &[WantedValue], site: Span) {
        let TableKind::View(text) = &view.kind else { return };
        if !self.may_expand() {
            return;
        }
        let is_per_statement = self.is_per_statement;
        let outline = ddl::view(view.dialect, text);
        let mut visitor = self.nested_in(view, text, self.via.through_view(view), site);
        visitor.is_per_statement = is_per_statement;
        // PostgreSQL prints a view for the search path of the connection.
        visitor.search_path.clear();
        match &outline {
            Ok(query) => {
                let names: Vec<_> = view.columns.iter().map(|column| column.name.clone()).collect();
                visitor.visit_query(query, &push_down(wanted, query, &names));
            }
            Err(_) => {
                let random_calls_before = visitor.found.effects.random_calls.len();
                visitor.visit_tokens(Span::new(0, text.len()));
                visitor.count_as_per_statement(random_calls_before);
            }
        }
    }
}

/// In `x IN (SELECT y FROM wrapper)` only the wrapper's rows with `y = x` matter.
fn wanted_values(query: &Query, core: &Select, context: &QueryContext) -> Vec<WantedValue> {
    let only_projects = core.from.len() == 1
        && core.group_by.is_empty()
        && core.having.is_none()
        && query.limit.is_empty()
        && query.order_by.is_empty()
        && core.results.iter().filter_map(Output::expr).all(|expr| expr.column().is_some());
    if !only_projects || context.depends_on_nulls {
        return Vec::new();
    }
    let wanted = |(output, value): (&Output, &Option<JoinedValue>)| {
        let column = output.expr().and_then(Expr::column).map(|column| column.name.clone());
        Some(WantedValue { column, value: value.clone()? })
    };
    core.results.iter().zip(&context.wanted_results).filter_map(wanted).collect()
}

/// The context in which the query behind a `FROM` item gives only the wanted values. `names` are those that its
/// results are given from outside, if any.
fn push_down(wanted: &[WantedValue], query: &Query, names: &[String]) -> QueryContext {
    let results = &query.cores[0].results;
    let wanted_result = |(position, output): (usize, &Output)| {
        if matches!(output, Output::All { .. }) {
            return None;
        }
        let name = names.get(position).map(String::as_str).or(output.name())?;
        let is_meant = |wanted: &&WantedValue| match &wanted.column {
            Some(column) => column.eq_ignore_ascii_case(name),
            None => results.len() == 1,
        };
        Some(wanted.iter().find(is_meant)?.value.clone())
    };
    QueryContext { wanted_results: results.iter().enumerate().map(wanted_result).collect(), ..QueryContext::default() }
}
