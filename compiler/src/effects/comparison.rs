//! Finds comparisons of a literal with something that may give a number.

use std::rc::Rc;

use super::Comparison;
use super::expression::LOOSE;
use super::walker::Visitor;
use crate::base::span::Span;
use crate::catalog::{Affinity, Table};
use crate::sql::tree::{ColumnName, Core, Item, ItemKind, span_of};

pub const COMPARISONS: [&str; 11] = ["<", "<=", ">", ">=", "=", "==", "<>", "!=", "IS", "IN", "BETWEEN"];
const GIVE_NUMBERS: [&str; 8] = ["unixepoch", "julianday", "count", "sum", "total", "avg", "abs", "round"];
const GIVE_AN_ARGUMENT: [&str; 5] = ["coalesce", "ifnull", "nullif", "min", "max"];

/// A column that an expression may give as it is, or with none a number.
type Origin = Option<(Rc<Table>, String)>;

impl Visitor<'_> {
    /// `at` is the place of the operator.
    pub fn comparison(&mut self, items: &[Item], at: usize) {
        let ends_operand = |item: &Item| item.is_any(&LOOSE) || item.is_any(&COMPARISONS);
        let (before, after) = (&items[..at], &items[at + 1..]);
        let before = before.split_last().filter(|(last, _)| last.is("NOT")).map_or(before, |(_, rest)| rest);
        let mut operands = after.split(ends_operand);
        let (Some(left), Some(right)) = (before.rsplit(ends_operand).next(), operands.next()) else { return };
        let upper = operands.next().filter(|_| items[at].is("BETWEEN")).unwrap_or_default();
        for (subject, other) in [(left, right), (right, left), (left, upper)] {
            let Some(literal) = text_literal(other) else { continue };
            for column in self.origins(subject, None) {
                let (literal, span) = (self.locate(literal), self.locate(span_of(subject)));
                self.gathered.effects.comparisons.push(Comparison { column, literal, span });
            }
        }
    }

    /// `subquery` is the one whose result this is, if any.
    fn origins(&self, items: &[Item], subquery: Option<&Core>) -> Vec<Origin> {
        let [item] = items else {
            let is_arithmetic = items.iter().skip(1).any(|item| item.is_any(&["+", "-", "*", "/", "%"]));
            return Vec::from_iter((is_arithmetic && !items.iter().any(|item| item.is("CASE"))).then_some(None));
        };
        match &item.kind {
            ItemKind::Column(name) => Vec::from_iter(self.column_of(name, subquery).map(Some)),
            ItemKind::Group(list) if list.len() == 1 => self.origins(&list[0].items, subquery),
            ItemKind::Call(call) if GIVE_NUMBERS.contains(&call.name.as_str()) => vec![None],
            ItemKind::Call(call) if GIVE_AN_ARGUMENT.contains(&call.name.as_str()) => {
                call.arguments.iter().flat_map(|argument| self.origins(&argument.items, subquery)).collect()
            }
            ItemKind::Call(call) if call.name == "cast" => {
                let ty = call.arguments.first().and_then(|inside| inside.items.last());
                let affinity = ty.map(|ty| Affinity::of(ty.span.of(self.text)));
                Vec::from_iter(matches!(affinity, Some(Affinity::Integer | Affinity::Real)).then_some(None))
            }
            ItemKind::Subquery(query) => {
                let results = query.cores.iter().filter_map(|core| Some((core.results.first()?.expr()?, core)));
                results.flat_map(|(result, core)| self.origins(&result.items, Some(core))).collect()
            }
            _ => Vec::new(),
        }
    }

    fn column_of(&self, name: &ColumnName, subquery: Option<&Core>) -> Option<(Rc<Table>, String)> {
        let Some(core) = subquery else {
            let place = self.resolve(name)?;
            return Some((self.binding(&place).table.clone()?, place.column));
        };
        core.from.iter().find_map(|item| {
            let is_named = |label: &String| item.label().is_some_and(|own| own.eq_ignore_ascii_case(label));
            let table = self.table(item.table()?).filter(|_| name.table.as_ref().is_none_or(is_named))?;
            let column = table.column(&name.name)?.name.clone();
            Some((table, column))
        })
    }
}

/// The literal that an operand is, or starts a list with, or moves about with `date()`.
fn text_literal(operand: &[Item]) -> Option<Span> {
    let [item] = operand else { return None };
    let first = match &item.kind {
        ItemKind::Literal => return Some(item.span),
        ItemKind::Group(list) => list.first()?,
        ItemKind::Call(call) if matches!(call.name.as_str(), "date" | "datetime") => call.arguments.first()?,
        _ => return None,
    };
    text_literal(&first.items)
}
