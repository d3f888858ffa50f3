//! Walks an expression: its columns, calls and subqueries.

use super::Comparison;
use super::query::Demand;
use super::walker::Walker;
use crate::catalog::TableKind;
use crate::diagnostic::Span;
use crate::sql::tree::{Call, Expr, Item, ItemKind, span_of};

const COMPARISONS: [&str; 11] = ["<", "<=", ">", ">=", "=", "==", "<>", "!=", "IS", "IN", "BETWEEN"];
/// What can stand before an operand without taking it from the comparison that follows.
const LOOSE: [&str; 7] = ["AND", "OR", "NOT", "WHEN", "THEN", "ELSE", "WHERE"];

/// Functions that give another value at every call.
pub const RANDOM: [&str; 6] =
    ["random", "randomblob", "gen_random_uuid", "uuid_generate_v4", "nextval", "clock_timestamp"];

impl<'a> Walker<'a> {
    /// Walks a `WHERE`, an `ON` or a filter, but for the terms that are already `walked`.
    pub fn condition(&mut self, condition: &'a Expr, walked: &[Span]) {
        for term in condition.conjuncts().into_iter().filter(|term| !walked.contains(&span_of(term))) {
            // As a whole term, `x IN (…)` fails alike whether it is false or NULL.
            self.walk(term, term.len() > 3);
        }
    }

    pub fn items(&mut self, items: &'a [Item]) {
        self.walk(items, true);
    }

    fn walk(&mut self, items: &'a [Item], minds_nulls: bool) {
        for (index, item) in items.iter().enumerate() {
            match &item.kind {
                ItemKind::Column(name) => self.mention_name(name),
                ItemKind::Group(list) => list.iter().for_each(|expr| self.items(&expr.items)),
                ItemKind::Call(call) => self.call(call, item.span),
                ItemKind::Subquery(query) => {
                    let operand = operand_before(&items[..index]).filter(|_| items[index - 1].is("IN"));
                    let results =
                        operand.iter().flat_map(|operand| operand.row()).map(|name| self.symbol(name?)).collect();
                    self.query(query, &Demand { results, minds_nulls, ..Demand::default() });
                }
                ItemKind::Word(_) if item.is_any(&COMPARISONS) && self.is_own_sql() => self.comparison(items, index),
                ItemKind::Word(_) | ItemKind::Literal | ItemKind::Null => {}
            }
        }
    }

    fn call(&mut self, call: &'a Call, span: Span) {
        let span = self.locate(span);
        let before: Vec<_> = self.scopes.iter().map(|scope| scope.mentions.len()).collect();
        call.arguments.iter().chain(&call.trailing).for_each(|expr| self.items(&expr.items));
        match call.name.as_str() {
            _ if call.is_window => drop(self.scope().window.get_or_insert(span)),
            _ if call.is_aggregate() || self.context.catalog.is_aggregate(&call.name) => {
                // An aggregate belongs to the innermost query whose columns it uses.
                let owner = self.scopes.iter().zip(before).rposition(|(scope, before)| scope.mentions.len() > before);
                let owner = owner.unwrap_or(self.depth());
                self.scopes[owner].aggregate.get_or_insert(span);
            }
            name if RANDOM.contains(&name) => drop(self.scope().random.get_or_insert(span)),
            "total_changes" => self.gathered.effects.volatile.push(span),
            "changes" | "last_insert_rowid" if self.is_own_sql() => self.gathered.effects.volatile.push(span),
            "bm25" | "matchinfo" => {
                let indexes =
                    self.scope().bindings.iter_mut().filter(|binding| {
                        binding.table.as_ref().is_some_and(|table| table.kind != TableKind::Ordinary)
                    });
                indexes.for_each(|binding| binding.read.extend(["rank".to_owned()]));
            }
            name => self.read_by_function(name, span),
        }
    }

    fn comparison(&mut self, items: &[Item], at: usize) {
        let (Some(left), Some(right)) = (operand_before(&items[..=at]), items.get(at + 1)) else { return };
        if items.get(at + 2).is_some_and(|next| !next.is_any(&LOOSE)) {
            return;
        }
        let upper = items.get(at + 3).filter(|_| items[at].is("BETWEEN"));
        for (subject, other) in [(left, Some(right)), (right, Some(left)), (left, upper)] {
            let column = subject.column().and_then(|name| self.resolve(name));
            let column = column.and_then(|place| Some((self.binding(&place).table.clone()?, place.column)));
            let is_number = matches!(&subject.kind, ItemKind::Call(call) if matches!(call.name.as_str(), "unixepoch" | "julianday"));
            if let Some(literal) = other.and_then(text_literal).filter(|_| column.is_some() || is_number) {
                let comparison = Comparison { column, literal: self.locate(literal), span: self.locate(subject.span) };
                self.gathered.effects.comparisons.push(comparison);
            }
        }
    }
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

/// The literal that an item is, or starts a list with, or moves about with `date()`.
fn text_literal(item: &Item) -> Option<Span> {
    let first = match &item.kind {
        ItemKind::Literal => return Some(item.span),
        ItemKind::Group(list) => list.first()?,
        ItemKind::Call(call) if matches!(call.name.as_str(), "date" | "datetime") => call.arguments.first()?,
        _ => return None,
    };
    if let [only] = first.items.as_slice() { text_literal(only) } else { None }
}
