//! Ties the tables of a query to the source row, along the equalities that its rows must meet.

use super::Lineage;
use super::query::QueryContext;
use super::scope::ColumnRef;
use super::tie::JoinedValue;
use super::walker::Visitor;
use crate::sql::tree::{Core, Expr, Item, ItemKind, Join, Output, Query};

/// The first equals the second in every row of the first's table that matters.
type Equality = (ColumnRef, ColumnRef);

impl Visitor<'_> {
    /// In `x IN (SELECT y …)` only the rows with `y = x` matter, unless others can push them out or add to them.
    pub fn narrow_to_results(&mut self, query: &Query, core: &Core, demand: &QueryContext) {
        let spans_rows = |item: &Item| matches!(&item.kind, ItemKind::Call(call) if call.is_window);
        let aggregates = |item: &Item| matches!(&item.kind, ItemKind::Call(call) if call.is_aggregate() || self.context.catalog.is_aggregate(&call.name));
        let values: Vec<_> = core.results.iter().map(Output::expr).collect();
        let others = || values.iter().flatten().copied().chain(query.order_by.iter().map(|ordering| &ordering.expr));
        if !query.limit.is_empty() || values.iter().any(Option::is_none) || others().any(|expr| expr.any(&spans_rows)) {
            return;
        }
        let groups = !core.group_by.is_empty() || core.having.is_some() || others().any(|expr| expr.any(&aggregates));
        for (value, symbol) in values.iter().flatten().zip(&demand.results) {
            let place_of = |expr: &Expr| self.resolve(expr.column()?);
            let Some((place, symbol)) = place_of(value).zip(symbol.clone()) else { continue };
            let whole_groups = !groups || core.group_by.iter().any(|term| place_of(term).as_ref() == Some(&place));
            if whole_groups
                && place.scope == self.depth()
                && !(demand.depends_on_nulls && self.binding(&place).nullable)
            {
                self.learn(&place, symbol);
                self.scope().bindings[place.binding].depends_on_nulls |= demand.depends_on_nulls;
            }
        }
    }

    pub fn equalities(&self, core: &Core) -> Vec<Equality> {
        let depth = self.depth();
        let of_terms = |terms: Vec<&[Item]>| {
            let sides = terms.into_iter().flat_map(|term| match term {
                [left, equals, right] if equals.is_any(&["=", "=="]) => {
                    left.row().into_iter().zip(right.row()).collect()
                }
                _ => Vec::new(),
            });
            sides.filter_map(|(left, right)| self.resolve(left?).zip(self.resolve(right?))).collect::<Vec<_>>()
        };
        let both_ways = |pairs: Vec<Equality>| {
            pairs.into_iter().flat_map(|(one, other)| [(one.clone(), other.clone()), (other, one)])
        };
        let mut equalities: Vec<_> = both_ways(of_terms(core.conjuncts())).collect();
        let keeps_unmatched = core.from.iter().any(|item| matches!(item.join, Join::Right | Join::Full));
        for (index, item) in core.from.iter().enumerate() {
            let mut pairs = of_terms(item.on.iter().flat_map(Expr::conjuncts).collect());
            pairs.extend(self.shared_columns(core, index));
            for (to, from) in both_ways(pairs) {
                let restricts =
                    !keeps_unmatched && (item.join == Join::Inner || (to.scope, to.binding) == (depth, index));
                // One that restricts nothing is kept as a mention of its column.
                equalities.push(if restricts { (to, from) } else { (to.clone(), to) });
            }
        }
        equalities
    }

    /// The columns that `USING` or `NATURAL` compares: the item's own, and the earlier table's.
    pub fn shared_columns(&self, core: &Core, index: usize) -> Vec<Equality> {
        let (scope, item) = (self.depth(), &core.from[index]);
        let bindings = &self.scopes[scope].bindings;
        let place =
            |binding: usize, name: &str| Some(ColumnRef { scope, binding, column: bindings[binding].column(name)? });
        let names = if item.natural { bindings[index].visible_columns() } else { item.using.clone() };
        names
            .iter()
            .filter_map(|name| place(index, name).zip((0..index).find_map(|earlier| place(earlier, name))))
            .collect()
    }

    /// Passes values along the equalities until nothing is new. Returns those that reach outer queries.
    pub fn spread(&mut self, equalities: &[Equality]) -> Vec<(ColumnRef, JoinedValue)> {
        let depth = self.depth();
        let (inner, outer): (Vec<_>, Vec<_>) =
            equalities.iter().filter(|(to, from)| to != from).partition(|(to, _)| to.scope == depth);
        let mut reached: Vec<_> =
            self.scopes[depth].bindings.iter().map(|binding| binding.row != Lineage::default()).collect();
        let mut news = true;
        while std::mem::take(&mut news) {
            for (to, from) in &inner {
                let is_reached = from.scope < depth || (reached[from.binding] && from.binding != to.binding);
                if is_reached && !std::mem::replace(&mut reached[to.binding], true) {
                    self.scope().bindings[to.binding].joined_on.push(to.column.clone());
                    news = true;
                }
                if let Some(symbol) =
                    self.symbol_at(from).filter(|_| !self.binding(to).row.is_joined() || from.scope < depth)
                {
                    news |= self.learn(to, symbol);
                }
            }
        }
        outer.into_iter().filter_map(|(to, from)| Some((to.clone(), self.symbol_at(from)?))).collect()
    }

    pub fn learn(&mut self, place: &ColumnRef, symbol: JoinedValue) -> bool {
        let (ties, depth) = (self.context.ties, self.depth());
        let binding = &mut self.scopes[place.scope].bindings[place.binding];
        let Some(table) = binding.table.as_ref().filter(|_| place.scope == depth) else { return false };
        let news = ties.learn(&mut binding.row, table, &place.column, symbol);
        if news && !binding.joined_on.contains(&place.column) {
            binding.joined_on.push(place.column.clone());
        }
        news
    }
}
