//! Finds comparisons of a literal with something that may give a number.

use super::Visitor;
use super::expression::{COMPARISON_OPERATORS, LOW_PRECEDENCE_WORDS};
use crate::base::span::Span;
use crate::catalog::Affinity;
use crate::effects::{Comparison, Operand, TableColumn};
use crate::sql::tree::{Call, ColumnName, Item, ItemKind, Select, span_of};

const NUMERIC_FUNCTIONS: [&str; 8] = ["unixepoch", "julianday", "count", "sum", "total", "avg", "abs", "round"];
/// The functions that give one of their arguments as it is.
const SELECTING_FUNCTIONS: [&str; 5] = ["coalesce", "ifnull", "nullif", "min", "max"];

impl Visitor<'_> {
    /// `operator` is the position of the comparison's operator among the items.
    pub(super) fn visit_comparison(&mut self, items: &[Item], operator: usize) {
        let ends_operand = |item: &Item| item.is_any(&LOW_PRECEDENCE_WORDS) || item.is_any(&COMPARISON_OPERATORS);
        let before = match &items[..operator] {
            [rest @ .., not] if not.is("NOT") => rest,
            all => all,
        };
        let mut operands_after = items[operator + 1..].split(ends_operand);
        let Some(left) = before.rsplit(ends_operand).next() else { return };
        let Some(right) = operands_after.next() else { return };
        self.add_comparisons(left, right);
        self.add_comparisons(right, left);
        if items[operator].is("BETWEEN")
            && let Some(upper_bound) = operands_after.next()
        {
            self.add_comparisons(left, upper_bound);
        }
    }

    /// Lists what one side of a comparison may give, if the other side is a literal.
    fn add_comparisons(&mut self, side: &[Item], other_side: &[Item]) {
        let Some(literal) = literal_in(other_side) else { return };
        for operand in self.operands(side, None) {
            let comparison =
                Comparison { operand, operand_span: self.locate(span_of(side)), literal: self.locate(literal) };
            self.found.effects.comparisons.push(comparison);
        }
    }

    /// The columns and numbers that an expression may give. `subquery` is the one whose result it is, if any.
    fn operands(&self, items: &[Item], subquery: Option<&Select>) -> Vec<Operand> {
        let [item] = items else {
            let has_arithmetic = items.iter().skip(1).any(|item| item.is_any(&["+", "-", "*", "/", "%"]));
            let is_case = items.iter().any(|item| item.is("CASE"));
            return if has_arithmetic && !is_case { vec![Operand::Number] } else { Vec::new() };
        };
        match &item.kind {
            ItemKind::Column(name) => self.table_column(name, subquery).map(Operand::Column).into_iter().collect(),
            ItemKind::Group(list) if list.len() == 1 => self.operands(&list[0].items, subquery),
            ItemKind::Call(call) if self.gives_number(call) => vec![Operand::Number],
            ItemKind::Call(call) if SELECTING_FUNCTIONS.contains(&call.name.as_str()) => {
                call.arguments.iter().flat_map(|argument| self.operands(&argument.items, subquery)).collect()
            }
            ItemKind::Subquery(query) => {
                let of_core = |core: &Select| Some(self.operands(&core.results.first()?.expr()?.items, Some(core)));
                query.cores.iter().filter_map(of_core).flatten().collect()
            }
            _ => Vec::new(),
        }
    }

    fn gives_number(&self, call: &Call) -> bool {
        if call.name != "cast" {
            return NUMERIC_FUNCTIONS.contains(&call.name.as_str());
        }
        let Some(type_name) = call.arguments.first().and_then(|inside| inside.items.last()) else { return false };
        matches!(Affinity::of(type_name.span.of(self.text)), Affinity::Integer | Affinity::Real)
    }

    fn table_column(&self, name: &ColumnName, subquery: Option<&Select>) -> Option<TableColumn> {
        let Some(core) = subquery else {
            let column = self.resolve(name)?;
            return Some(TableColumn { table: self.binding(&column).table.clone()?, name: column.column });
        };
        let mut items = core.from.iter().filter(|item| match &name.table {
            Some(label) => item.label().is_some_and(|own| own.eq_ignore_ascii_case(label)),
            None => true,
        });
        items.find_map(|item| {
            let table = self.table(item.table()?)?;
            let name = table.column(&name.name)?.name.clone();
            Some(TableColumn { table, name })
        })
    }
}

/// The literal that an operand is, or starts a list with, or shifts with `date()`.
fn literal_in(operand: &[Item]) -> Option<Span> {
    let [item] = operand else { return None };
    let first = match &item.kind {
        ItemKind::Literal => return Some(item.span),
        ItemKind::Group(list) => list.first()?,
        ItemKind::Call(call) if matches!(call.name.as_str(), "date" | "datetime") => call.arguments.first()?,
        _ => return None,
    };
    literal_in(&first.items)
}
