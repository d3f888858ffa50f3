//! Walks an expression: its columns, calls and subqueries.

use super::comparison::COMPARISONS;
use super::function::Invocation;
use super::query::QueryContext;
use super::walker::Visitor;
use crate::base::span::Span;
use crate::catalog::TableKind;
use crate::sql::tree::{Call, Expr, Item, ItemKind, span_of};

/// What can stand before an operand without taking it from the comparison that follows.
pub const LOOSE: [&str; 7] = ["AND", "OR", "NOT", "WHEN", "THEN", "ELSE", "WHERE"];

/// SQLite's functions that give another value at every call. PostgreSQL's catalog says which of its own do.
pub const RANDOM: [&str; 2] = ["random", "randomblob"];

impl<'a> Visitor<'a> {
    /// Walks a `WHERE`, an `ON` or a filter, but for the terms that are already `walked`.
    pub fn condition(&mut self, condition: &'a Expr, walked: &[Span]) {
        let mark = self.mark();
        let changes = self.gathered.changes;
        for term in condition.conjuncts().into_iter().filter(|term| !walked.contains(&span_of(term))) {
            // As a whole term, `x IN (…)` fails alike whether it is false or NULL.
            self.walk(term, term.len() > 3);
        }
        self.decided_by(mark);
        let is_once_for_a_row =
            self.is_own_sql() && self.statement.is_some() && self.depth() == 0 && self.scope().bindings.len() == 1;
        if self.gathered.changes > changes && self.is_per_statement && !is_once_for_a_row {
            let span = self.locate(condition.span);
            self.gathered.effects.uncounted_writes.push(span);
        }
    }

    pub fn items(&mut self, items: &'a [Item]) {
        self.walk(items, true);
    }

    fn walk(&mut self, items: &'a [Item], depends_on_nulls: bool) {
        for (index, item) in items.iter().enumerate() {
            let mark = self.mark();
            match &item.kind {
                ItemKind::Column(name) => {
                    self.mention_name(name);
                    // To PostgreSQL, `t.f` is also `f(t)`.
                    if name.table.is_some() && self.resolve(name).is_none() {
                        self.call_on_row(&name.name, item.span);
                    }
                }
                ItemKind::Word(_) if item.is(".") => {
                    let field = crate::base::quote::unquote(item.span.of(self.text)[1..].trim());
                    self.call_on_row(&field, item.span);
                }
                ItemKind::Group(list) => list.iter().for_each(|expr| self.items(&expr.items)),
                ItemKind::Call(call) => self.call(call, item.span),
                ItemKind::Subquery(query) => {
                    let operand = operand_before(&items[..index]).filter(|_| items[index - 1].is("IN"));
                    let results =
                        operand.iter().flat_map(|operand| operand.row()).map(|name| self.symbol(name?)).collect();
                    self.query(query, &QueryContext { results, depends_on_nulls, ..QueryContext::default() });
                }
                ItemKind::Word(_) if item.is("::") => self.casts_to(item.span),
                ItemKind::Word(_) if item.is("AS") => self.casts_to(span_of(&items[index..])),
                ItemKind::Word(_) => {
                    self.operators(item.span);
                    if item.is_any(&COMPARISONS) && self.is_own_sql() {
                        self.comparison(items, index);
                    }
                }
                ItemKind::Literal | ItemKind::Null => {}
            }
            self.note_time_in(items, index, mark);
        }
    }

    fn call_on_row(&mut self, name: &str, span: Span) {
        if self.invoke(&Invocation { schema: None, name, arguments: Some(1), has_column: true, span }) {
            self.note_random(self.locate(span));
        }
    }

    /// Notes a call that gives another value each time.
    pub fn note_random(&mut self, span: Span) {
        self.gathered.random_calls += 1;
        if self.is_per_statement {
            self.gathered.effects.random.push(span);
        }
        if let Some(scope) = self.scopes.last_mut() {
            scope.random.get_or_insert(span);
        }
    }

    fn call(&mut self, call: &'a Call, place: Span) {
        let span = self.locate(place);
        let before: Vec<_> = self.scopes.iter().map(|scope| scope.mentions.len()).collect();
        call.arguments.iter().chain(&call.trailing).for_each(|expr| self.items(&expr.items));
        let invocation = Invocation {
            schema: call.schema.as_deref(),
            name: &call.name,
            arguments: Some(call.arguments.len()),
            has_column: has_column(&call.arguments),
            span: place,
        };
        if self.invoke(&invocation) {
            self.note_random(span);
        }
        match call.name.as_str() {
            _ if call.is_window => drop(self.scope().window.get_or_insert(span)),
            _ if call.is_aggregate() || self.context.catalog.is_aggregate(&call.name) => {
                // An aggregate belongs to the innermost query whose columns it uses.
                let owner = self.scopes.iter().zip(before).rposition(|(scope, before)| scope.mentions.len() > before);
                let owner = owner.unwrap_or(self.depth());
                self.scopes[owner].aggregate.get_or_insert(span);
            }
            _ if self.dialect.is_postgres() => {}
            name if RANDOM.contains(&name) => self.note_random(span),
            "total_changes" => self.gathered.effects.volatile.push(span),
            "last_insert_rowid" if !self.follows_insert => self.gathered.effects.volatile.push(span),
            "changes" if self.is_per_statement => self.gathered.effects.volatile.push(span),
            // Until a trigger has changed something itself, this is about the statement before the one that fired it.
            "changes" if self.gathered.effects.writes.iter().all(|write| write.via != self.via) => {
                self.gathered.effects.volatile.push(span)
            }
            "bm25" | "matchinfo" => {
                let indexes =
                    self.scope().bindings.iter_mut().filter(|binding| {
                        binding.table.as_ref().is_some_and(|table| table.kind != TableKind::Ordinary)
                    });
                indexes.for_each(|binding| binding.read.extend(["rank".to_owned()]));
            }
            _ => {}
        }
    }
}

pub fn has_column(arguments: &[Expr]) -> bool {
    arguments.iter().any(|argument| argument.any(&|item: &Item| item.column().is_some()))
}

/// The whole left operand of the operator that ends these items, if it is a single item.
fn operand_before(items: &[Item]) -> Option<&Item> {
    let (_, mut before) = items.split_last()?;
    if let [rest @ .., not] = before
        && not.is("NOT")
    {
        before = rest;
    }
    let (operand, before) = before.split_last()?;
    let open_between =
        before.iter().rev().skip(1).take_while(|item| !item.is_any(&LOOSE)).any(|item| item.is("BETWEEN"));
    let is_whole = match before {
        [] => true,
        [.., is, not] if is.is("IS") && not.is("NOT") => false,
        [.., last] => last.is_any(&LOOSE) && !open_between,
    };
    is_whole.then_some(operand)
}
