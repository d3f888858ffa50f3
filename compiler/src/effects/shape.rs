//! Finds the way from a statement to the rows of the batch, and notes its [`BatchAccess`](super::Shape).

use std::rc::Rc;

use super::query::{OutputColumn, QueryContext};
use super::scope::{Binding, Role};
use super::tie::JoinedValue;
use super::walker::Visitor;
use super::{Lineage, QueryBlock, TableUse};
use crate::base::span::Span;
use crate::catalog::Table;
use crate::sql::tree::{Core, Expr, FromItem, Item, ItemKind, Query, span_of};

impl<'a> Visitor<'a> {
    /// Finds the source row at hand: the source, else `{{ chunk }}`, else a term that requires a row of `{{ chunk }}`.
    /// Returns that term, which is then already walked.
    pub fn drive(&mut self, query: &'a Query, core: &'a Core, is_outermost: bool) -> Option<Span> {
        let source = self.context.source?;
        let bindings = &self.scopes[self.depth()].bindings;
        let is_source = |binding: &Binding| binding.role != Role::Chunk && binding.table.as_ref() == Some(source);
        let source_item = bindings.iter().position(is_source).filter(|_| is_outermost);
        if !self.shape.query_blocks.is_empty() {
            return None;
        }
        if let Some(item) = source_item.or(bindings.iter().position(|binding| binding.role == Role::Chunk)) {
            let nullable = core.is_nullable(item).then_some(bindings[item].span);
            self.shape.query_blocks.push(QueryBlock { nullable, ..QueryBlock::default() });
            self.shape.source_item = source_item.filter(|_| std::ptr::eq(core, &query.cores[0]));
            self.scope().bindings[item].row = Lineage::at_hand(source);
            return None;
        }
        let (term, (operand, inner)) =
            core.conjuncts().into_iter().find_map(|term| Some((term, self.requires_chunk(term)?)))?;
        let answer = self.query(inner, &QueryContext { driving: true, ..QueryContext::default() });
        let places: Vec<_> = operand.iter().flat_map(|operand| operand.row()).map(|name| self.resolve(name?)).collect();
        let equal = places.into_iter().zip(answer.columns).filter_map(|(place, given)| place.zip(given.symbol));
        for (place, symbol) in equal.chain(answer.outer) {
            self.learn(&place, symbol);
        }
        operand.into_iter().for_each(|operand| self.items(std::slice::from_ref(operand)));
        Some(span_of(term))
    }

    /// The parts of `x IN (query)` or `EXISTS (query)`, if the query has rows only where `{{ chunk }}` has.
    fn requires_chunk(&self, term: &'a [Item]) -> Option<(Option<&'a Item>, &'a Query)> {
        let (operand, query) = match term {
            [operand, word, Item { kind: ItemKind::Subquery(query), .. }] if word.is("IN") => (Some(operand), query),
            [word, Item { kind: ItemKind::Subquery(query), .. }] if word.is("EXISTS") => (None, query),
            _ => return None,
        };
        let core = &query.cores[0];
        let names_chunk = core.from.iter().filter_map(FromItem::table).any(|name| self.is_chunk(name));
        (names_chunk || core.conjuncts().into_iter().any(|term| self.requires_chunk(term).is_some()))
            .then_some((operand, query))
    }

    pub fn note_items(&mut self, core: &'a Core) {
        let own = core.conjuncts().into_iter().find(|term| !self.only_requires_chunk(term));
        self.shape.own_condition = own.map(|term| self.locate(span_of(term)));
        let bindings = &self.scopes[0].bindings;
        let used = |binding: &Binding| {
            let table: Rc<Table> = binding.table.clone().filter(|_| binding.role != Role::Chunk)?;
            Some(TableUse { table, joined_on: binding.joined_on.clone(), tested: binding.read.clone() })
        };
        self.shape.items = bindings.iter().map(used).collect();
        self.shape.tied = match bindings.first() {
            Some(target) if target.role == Role::Target => target.row.is_joined(),
            _ => bindings.iter().any(|binding| binding.row.is_joined() && !binding.nullable),
        };
    }

    /// Whether a term only says what goes without saying: that the row is one of `{{ chunk }}`.
    fn only_requires_chunk(&self, term: &'a [Item]) -> bool {
        let is_chunk = |item: &Item| {
            item.column()
                .and_then(|name| self.resolve(name))
                .is_some_and(|place| self.binding(&place).role == Role::Chunk)
        };
        match (term, self.requires_chunk(term)) {
            (_, Some((operand, query))) => {
                query.cores[0].from.len() == 1 && query.cores[0].conjuncts().len() == usize::from(operand.is_none())
            }
            ([left, equals, right], _) => {
                equals.is("=") && left.column().and(right.column()).is_some() && (is_chunk(left) || is_chunk(right))
            }
            _ => false,
        }
    }

    pub fn note_level(&mut self, query: &Query, core: &Core, columns: &[OutputColumn]) {
        let symbol = |expr: &Expr| {
            let position = expr.span.of(self.text).parse::<usize>().ok().and_then(|position| position.checked_sub(1));
            let named = |name: &str| columns.iter().position(|given| given.name.eq_ignore_ascii_case(name));
            let bare = expr.column().filter(|name| name.table.is_none());
            let in_table = expr.column().and_then(|name| self.resolve(name)).map(|place| self.given_symbol(&place));
            let in_results = position
                .or_else(|| named(&bare?.name))
                .and_then(|position| columns.get(position))
                .map(|given| given.symbol.clone());
            // `GROUP BY` prefers the table's column and `ORDER BY` the result's, so a name that differs is neither.
            match (in_table, in_results) {
                (Some(one), Some(other)) if one != other => None,
                (one, other) => one.or(other).flatten(),
            }
        };
        let is_outermost = self.depth() == 0;
        let by_row = JoinedValue::single_out(&core.group_by.iter().filter_map(symbol).collect::<Vec<_>>());
        let distinct_by_row = core.distinct_on.is_empty()
            && JoinedValue::single_out(&columns.iter().filter_map(|given| given.symbol.clone()).collect::<Vec<_>>());
        let scope = &self.scopes[self.depth()];
        let located = |span: Option<Span>| span.map(|span| self.locate(span));
        let operators = [
            (located(query.compound), "a set operator"),
            (located(query.limit.first().map(|limit| limit.span)), "`LIMIT` or `OFFSET`"),
            (
                located(core.distinct.filter(|_| (is_outermost || !core.distinct_on.is_empty()) && !distinct_by_row)),
                "`DISTINCT`",
            ),
            (located(core.group_by.first().map(|term| term.span).filter(|_| !by_row)), "`GROUP BY`"),
            (scope.aggregate.filter(|_| core.group_by.is_empty()), "an aggregate"),
            (scope.window, "a window function"),
        ];
        let order_by = query.order_by.iter().filter(|_| is_outermost).map(|ordering| {
            let column = symbol(&ordering.expr).and_then(|symbol| self.context.source?.column(symbol.source_column()?));
            let column = column.filter(|column| column.not_null || !ordering.places_nulls);
            (self.locate(ordering.expr.span), column.map(|column| (column.name.clone(), ordering.descending)))
        });
        let operators = operators.into_iter().filter_map(|(span, name)| Some((span?, name))).collect();
        let level = QueryBlock { operators, order_by: order_by.collect(), nullable: None };
        self.shape.query_blocks.push(level);
    }
}
