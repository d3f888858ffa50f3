//! Joins the tables of a query to the source row, along the equalities that its rows must meet.

use super::Visitor;
use super::query::{KnownColumn, QueryContext};
use super::scope::ColumnRef;
use crate::effects::Lineage;
use crate::effects::join_path::JoinedValue;
use crate::sql::tree::{Expr, Item, ItemKind, Join, Output, Query, Select};

/// `column` equals `other` in every row of the first one's table that matters. The reverse need not hold, as an outer
/// join keeps the rows that have no match.
pub(super) struct Equality {
    pub column: ColumnRef,
    pub other: ColumnRef,
}

impl Equality {
    fn in_both_directions(self) -> [Self; 2] {
        let reversed = Self { column: self.other.clone(), other: self.column.clone() };
        [self, reversed]
    }
}

impl Visitor<'_> {
    /// In `x IN (SELECT y …)` only the rows with `y = x` matter, unless others can push them out or add to them.
    pub(super) fn narrow_to_wanted_results(&mut self, query: &Query, core: &Select, context: &QueryContext) {
        let Some(results) = core.results.iter().map(Output::expr).collect::<Option<Vec<_>>>() else { return };
        let has_item = |test: &dyn Fn(&Item) -> bool| {
            let orderings = query.order_by.iter().map(|ordering| &ordering.expr);
            results.iter().copied().chain(orderings).any(|expr| expr.any(&test))
        };
        let is_window = |item: &Item| matches!(&item.kind, ItemKind::Call(call) if call.is_window);
        if !query.limit.is_empty() || has_item(&is_window) {
            return;
        }
        let is_aggregate = |item: &Item| matches!(&item.kind, ItemKind::Call(call) if self.is_aggregate(call));
        let is_grouped = !core.group_by.is_empty() || core.having.is_some() || has_item(&is_aggregate);
        for (result, wanted) in results.iter().zip(&context.wanted_results) {
            let column_of = |expr: &Expr| self.resolve(expr.column()?);
            let (Some(column), Some(value)) = (column_of(result), wanted) else { continue };
            let keeps_whole_groups =
                !is_grouped || core.group_by.iter().any(|term| column_of(term).as_ref() == Some(&column));
            let join_adds_nulls = context.depends_on_nulls && self.binding(&column).is_nullable;
            if keeps_whole_groups && column.scope == self.depth() && !join_adds_nulls {
                self.add_equality(&column, value.clone());
                self.scope_mut().bindings[column.binding].depends_on_nulls |= context.depends_on_nulls;
            }
        }
    }

    /// Joins the current query's tables by its `WHERE` and its joins. Returns what that shows of outer queries.
    pub(super) fn apply_equalities(&mut self, core: &Select) -> Vec<KnownColumn> {
        let equalities = self.equalities(core);
        let between_columns = equalities.iter().filter(|equality| equality.column != equality.other);
        let (inner, outer): (Vec<_>, Vec<_>) =
            between_columns.partition(|equality| equality.column.scope == self.depth());
        self.propagate(&inner);
        let known = |equality: &Equality| {
            Some(KnownColumn { column: equality.column.clone(), value: self.value_of(&equality.other)? })
        };
        let outer_columns = outer.into_iter().filter_map(known).collect();
        for equality in equalities {
            self.use_column(equality.column);
            self.use_column(equality.other);
        }
        outer_columns
    }

    fn equalities(&self, core: &Select) -> Vec<Equality> {
        let in_where = self.equalities_among(core.conjuncts());
        let mut equalities: Vec<_> = in_where.into_iter().flat_map(Equality::in_both_directions).collect();
        let keeps_unmatched = core.from.iter().any(|item| matches!(item.join, Join::Right | Join::Full));
        for (index, item) in core.from.iter().enumerate() {
            let mut in_join = self.equalities_among(item.on.iter().flat_map(Expr::conjuncts).collect());
            in_join.extend(self.using_equalities(core, index));
            for mut equality in in_join.into_iter().flat_map(Equality::in_both_directions) {
                let is_of_joined_item = equality.column.scope == self.depth() && equality.column.binding == index;
                let restricts = !keeps_unmatched && (item.join == Join::Inner || is_of_joined_item);
                if !restricts {
                    // It is only kept as a use of its column.
                    equality.other = equality.column.clone();
                }
                equalities.push(equality);
            }
        }
        equalities
    }

    /// The equalities of two columns among the terms of a condition.
    fn equalities_among(&self, terms: Vec<&[Item]>) -> Vec<Equality> {
        let mut equalities = Vec::new();
        for term in terms {
            let [left, operator, right] = term else { continue };
            if !operator.is_any(&["=", "=="]) {
                continue;
            }
            for (left, right) in left.row().into_iter().zip(right.row()) {
                if let Some(column) = left.and_then(|name| self.resolve(name))
                    && let Some(other) = right.and_then(|name| self.resolve(name))
                {
                    equalities.push(Equality { column, other });
                }
            }
        }
        equalities
    }

    /// What `USING` or `NATURAL` compares: each column of the item with that of an earlier table.
    pub(super) fn using_equalities(&self, core: &Select, index: usize) -> Vec<Equality> {
        let item = &core.from[index];
        let bindings = &self.scope().bindings;
        let column_of = |binding: usize, name: &str| {
            Some(ColumnRef { scope: self.depth(), binding, column: bindings[binding].column(name)? })
        };
        let equality = |name: &String| {
            let other = (0..index).find_map(|earlier| column_of(earlier, name))?;
            Some(Equality { column: column_of(index, name)?, other })
        };
        let names = if item.natural { bindings[index].visible_columns() } else { item.using.clone() };
        names.iter().filter_map(equality).collect()
    }

    /// Passes known values along the equalities to the current query's tables, until nothing changes.
    fn propagate(&mut self, equalities: &[&Equality]) {
        // For each binding, whether any chain of equalities leads to it from the batch, by unique keys or not.
        let mut is_reached: Vec<_> =
            self.scope().bindings.iter().map(|binding| binding.lineage != Lineage::default()).collect();
        let mut has_changed = true;
        while has_changed {
            has_changed = false;
            for Equality { column, other } in equalities {
                let is_from_outer_query = other.scope < self.depth();
                let reaches = is_from_outer_query || (is_reached[other.binding] && other.binding != column.binding);
                if reaches && !is_reached[column.binding] {
                    is_reached[column.binding] = true;
                    self.scope_mut().bindings[column.binding].joined_on.push(column.column.clone());
                    has_changed = true;
                }
                if (is_from_outer_query || !self.binding(column).lineage.is_joined())
                    && let Some(value) = self.value_of(other)
                {
                    has_changed |= self.add_equality(column, value);
                }
            }
        }
    }

    /// Adds that a column of the current query has a value, and says whether that was not yet known.
    pub(super) fn add_equality(&mut self, column: &ColumnRef, value: JoinedValue) -> bool {
        if column.scope != self.depth() {
            return false;
        }
        let paths = self.environment.paths;
        let binding = &mut self.scope_mut().bindings[column.binding];
        let Some(table) = &binding.table else { return false };
        let is_new = paths.add_equality(&mut binding.lineage, table, &column.column, value);
        if is_new && !binding.joined_on.contains(&column.column) {
            binding.joined_on.push(column.column.clone());
        }
        is_new
    }
}
