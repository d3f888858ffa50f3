//! Visits an expression: its columns, calls and subqueries.

use super::function::Invocation;
use super::query::QueryContext;
use super::{Visitor, is_random};
use crate::base::quote::unquote;
use crate::base::span::Span;
use crate::catalog::TableKind;
use crate::dialect::Dialect;
use crate::sql::tree::{Call, Expr, Item, ItemKind, Query, span_of};

pub(super) const COMPARISON_OPERATORS: [&str; 11] =
    ["<", "<=", ">", ">=", "=", "==", "<>", "!=", "IS", "IN", "BETWEEN"];

/// The words that bind less tightly than a comparison, and so end its operands.
pub(super) const LOW_PRECEDENCE_WORDS: [&str; 7] = ["AND", "OR", "NOT", "WHEN", "THEN", "ELSE", "WHERE"];

/// What a NULL means as the value of an expression.
#[derive(Clone, Copy, PartialEq)]
enum NullResult {
    /// It is as good as false, as in a whole term of a condition.
    SameAsFalse,
    DiffersFromFalse,
}

impl<'a> Visitor<'a> {
    /// Visits a `WHERE`, an `ON` or a filter, but for a term that has already been visited.
    pub(super) fn visit_condition(&mut self, condition: &'a Expr, visited_term: Option<Span>) {
        let start = self.mark();
        let writes_before = self.found.write_count;
        for term in condition.conjuncts().into_iter().filter(|term| Some(span_of(term)) != visited_term) {
            // As a whole term, the three items of `x IN (…)` fail alike whether they give false or NULL.
            let null = if term.len() <= 3 { NullResult::SameAsFalse } else { NullResult::DiffersFromFalse };
            self.visit_each_item(term, null);
        }
        self.make_decisive(start);
        let runs_once_for_each_row =
            self.is_job_sql() && self.statement.is_some() && self.depth() == 0 && self.scope().bindings.len() == 1;
        if self.found.write_count > writes_before && self.is_per_statement && !runs_once_for_each_row {
            let span = self.locate(condition.span);
            self.found.effects.writing_conditions.push(span);
        }
    }

    pub(super) fn visit_expressions(&mut self, expressions: &'a [Expr]) {
        for expr in expressions {
            self.visit_items(&expr.items);
        }
    }

    pub(super) fn visit_items(&mut self, items: &'a [Item]) {
        self.visit_each_item(items, NullResult::DiffersFromFalse);
    }

    fn visit_each_item(&mut self, items: &'a [Item], null: NullResult) {
        for (index, item) in items.iter().enumerate() {
            let start = self.mark();
            match &item.kind {
                ItemKind::Column(name) => {
                    self.use_name(name);
                    // To PostgreSQL, `t.f` is also `f(t)`.
                    if name.table.is_some() && self.resolve(name).is_none() {
                        self.follow_call_on_row(&name.name, item.span);
                    }
                }
                ItemKind::Group(list) => self.visit_expressions(list),
                ItemKind::Call(call) => self.visit_call(call, item.span),
                ItemKind::Subquery(query) => self.visit_subquery(query, &items[..index], null),
                ItemKind::Word(_) => self.visit_operator(items, index),
                ItemKind::Literal | ItemKind::Null => {}
            }
            self.find_clock_in_item(items, index, start);
        }
    }

    /// `before` are the items that precede the subquery in its expression.
    fn visit_subquery(&mut self, query: &'a Query, before: &[Item], null: NullResult) {
        let names = operand_of_in(before).map(Item::row).unwrap_or_default();
        let context = QueryContext {
            wanted_results: names.into_iter().map(|name| self.value_of(&self.resolve(name?)?)).collect(),
            depends_on_nulls: null == NullResult::DiffersFromFalse,
            ..QueryContext::default()
        };
        self.visit_query(query, &context);
    }

    /// Visits the operator or keyword at `index`.
    fn visit_operator(&mut self, items: &[Item], index: usize) {
        let item = &items[index];
        if item.is(".") {
            let field = unquote(item.span.of(self.text)[1..].trim());
            self.follow_call_on_row(&field, item.span);
        } else if item.is("::") {
            self.follow_casts_to(item.span);
        } else if item.is("AS") {
            self.follow_casts_to(span_of(&items[index..]));
        } else {
            self.follow_operators(item.span);
            if item.is_any(&COMPARISON_OPERATORS) && self.is_job_sql() {
                self.visit_comparison(items, index);
            }
        }
    }

    fn follow_call_on_row(&mut self, name: &str, span: Span) {
        if self.follow_call(&Invocation { schema: None, name, argument_count: Some(1), has_column: true, span }) {
            self.add_random_call(self.locate(span));
        }
    }

    /// Notes a call that gives another value each time.
    pub(super) fn add_random_call(&mut self, span: Span) {
        self.found.random_call_count += 1;
        if self.is_per_statement {
            self.found.effects.random_calls.push(span);
        }
        if let Some(scope) = self.scopes.last_mut() {
            scope.first_random_call.get_or_insert(span);
        }
    }

    pub(super) fn is_aggregate(&self, call: &Call) -> bool {
        call.is_aggregate() || self.catalog().is_aggregate(&call.name)
    }

    fn visit_call(&mut self, call: &'a Call, span: Span) {
        let site = self.locate(span);
        let used_before: Vec<_> = self.scopes.iter().map(|scope| scope.used_columns.len()).collect();
        self.visit_expressions(&call.arguments);
        self.visit_expressions(&call.trailing);
        let invocation = Invocation {
            schema: call.schema.as_deref(),
            name: &call.name,
            argument_count: Some(call.arguments.len()),
            has_column: has_column(&call.arguments),
            span,
        };
        if self.follow_call(&invocation) {
            self.add_random_call(site);
        }
        if call.is_window {
            self.scope_mut().first_window.get_or_insert(site);
        } else if self.is_aggregate(call) {
            // An aggregate belongs to the innermost query whose columns it uses.
            let mut scopes = self.scopes.iter().zip(used_before);
            let owner = scopes.rposition(|(scope, before)| scope.used_columns.len() > before);
            let owner = owner.unwrap_or(self.depth());
            self.scopes[owner].first_aggregate.get_or_insert(site);
        } else {
            match self.dialect {
                Dialect::Sqlite => self.visit_sqlite_function(&call.name, site),
                // Its catalog describes its built-in functions too, so they have been followed above.
                Dialect::Postgres => {}
            }
        }
    }

    fn visit_sqlite_function(&mut self, name: &str, site: Span) {
        if is_random(self.catalog(), name) {
            self.add_random_call(site);
        } else if self.is_about_earlier_statement(name) {
            self.found.effects.per_statement_calls.push(site);
        } else if matches!(name, "bm25" | "matchinfo") {
            for binding in &mut self.scope_mut().bindings {
                if binding.table.as_ref().is_some_and(|table| table.kind != TableKind::Ordinary) {
                    binding.read_columns.insert("rank".to_owned());
                }
            }
        }
    }

    /// Whether a function of SQLite's reports, at this point, on what the connection did before the statement.
    fn is_about_earlier_statement(&self, function: &str) -> bool {
        match function {
            "total_changes" => true,
            "last_insert_rowid" => !self.follows_insert,
            // Until a trigger has changed something itself, this is about the statement before the one that fired it.
            "changes" => self.is_per_statement || self.found.effects.writes.iter().all(|write| write.via != self.via),
            _ => false,
        }
    }
}

pub(super) fn has_column(arguments: &[Expr]) -> bool {
    arguments.iter().any(|argument| argument.any(&|item: &Item| item.column().is_some()))
}

/// The whole left operand of the `IN` or `NOT IN` that ends these items, if there is one and it is a single item.
fn operand_of_in(items: &[Item]) -> Option<&Item> {
    let before_operator = match items {
        [rest @ .., not, last] if not.is("NOT") && last.is("IN") => rest,
        [rest @ .., last] if last.is("IN") => rest,
        _ => return None,
    };
    let (operand, before) = before_operator.split_last()?;
    let ends_operand = |item: &Item| item.is_any(&LOW_PRECEDENCE_WORDS);
    let is_upper_bound =
        before.iter().rev().skip(1).take_while(|item| !ends_operand(item)).any(|item| item.is("BETWEEN"));
    let is_whole = match before {
        [] => true,
        [.., is, not] if is.is("IS") && not.is("NOT") => false,
        [.., last] => ends_operand(last) && !is_upper_bound,
    };
    if is_whole { Some(operand) } else { None }
}
