//! Finds the way from a statement to the rows of the batch, and records it as a
//! [`BatchAccess`](crate::effects::BatchAccess).

use super::Visitor;
use super::query::{OutputColumn, QueryContext};
use super::scope::{Binding, Role};
use crate::base::span::Span;
use crate::effects::join_path::JoinedValue;
use crate::effects::{Lineage, Operator, OperatorUse, OrderTerm, QueryBlock, TableUse};
use crate::sql::TableName;
use crate::sql::tree::{Expr, FromItem, Item, ItemKind, Ordering, Query, Select, span_of};

/// A term `operand IN (query)` or `EXISTS (query)`, where the query has rows only if `{{ chunk }}` has.
struct ChunkTerm<'a> {
    operand: Option<&'a Item>,
    query: &'a Query,
}

impl<'a> Visitor<'a> {
    /// Finds the source row: in the source, else in `{{ chunk }}`, else through a term that requires a row of
    /// `{{ chunk }}`. Returns that term, which has then been visited.
    pub(super) fn find_source_row(&mut self, query: &'a Query, core: &'a Select) -> Option<Span> {
        let source = self.environment.source?;
        if self.has_found_source_row {
            return None;
        }
        let bindings = &self.scope().bindings;
        let is_source = |binding: &Binding| binding.role != Role::Chunk && binding.table.as_ref() == Some(source);
        let source_item = if self.depth() == 0 { bindings.iter().position(is_source) } else { None };
        let chunk_item = bindings.iter().position(|binding| binding.role == Role::Chunk);
        let Some(item) = source_item.or(chunk_item) else { return self.find_source_row_in_condition(core) };

        if core.is_nullable(item) {
            self.access.nullable_source = Some(bindings[item].span);
        }
        if std::ptr::eq(core, &query.cores[0]) {
            self.access.source_item = source_item;
        }
        self.has_found_source_row = true;
        self.scope_mut().bindings[item].lineage = Lineage::source_row(source);
        None
    }

    fn find_source_row_in_condition(&mut self, core: &'a Select) -> Option<Span> {
        for term in core.conjuncts() {
            if let Some(chunk_term) = self.chunk_term(term) {
                self.visit_chunk_term(&chunk_term);
                return Some(span_of(term));
            }
        }
        None
    }

    /// Visits the term's query, and joins the current query's tables to what that gives.
    fn visit_chunk_term(&mut self, term: &ChunkTerm<'a>) {
        let output = self.visit_query(term.query, &QueryContext { leads_to_batch: true, ..QueryContext::default() });
        let names = term.operand.map(Item::row).unwrap_or_default();
        for (name, result) in names.into_iter().zip(output.columns) {
            if let Some(column) = name.and_then(|name| self.resolve(name))
                && let Some(value) = result.value
            {
                self.add_equality(&column, value);
            }
        }
        for known in output.outer_columns {
            self.add_equality(&known.column, known.value);
        }
        if let Some(operand) = term.operand {
            self.visit_items(std::slice::from_ref(operand));
        }
    }

    fn chunk_term(&self, term: &'a [Item]) -> Option<ChunkTerm<'a>> {
        let candidate = match term {
            [operand, word, Item { kind: ItemKind::Subquery(query), .. }] if word.is("IN") => {
                ChunkTerm { operand: Some(operand), query }
            }
            [word, Item { kind: ItemKind::Subquery(query), .. }] if word.is("EXISTS") => {
                ChunkTerm { operand: None, query }
            }
            _ => return None,
        };
        let core = &candidate.query.cores[0];
        let is_of_batch = |name: &TableName| {
            self.is_chunk(name)
                || (name.schema.is_none() && self.returned_rows.iter().any(|rows| rows.name == name.name))
        };
        let requires_chunk = core.from.iter().filter_map(FromItem::table).any(is_of_batch)
            || core.conjuncts().into_iter().any(|term| self.chunk_term(term).is_some());
        if requires_chunk { Some(candidate) } else { None }
    }

    /// Records the tables and the condition of the outermost query.
    pub(super) fn record_outermost_tables(&mut self, core: &'a Select) {
        let own_term = core.conjuncts().into_iter().find(|term| !self.only_requires_chunk(term));
        self.access.own_condition = own_term.map(|term| self.locate(span_of(term)));
        let bindings = &self.scopes[0].bindings;
        self.access.tables = bindings.iter().map(table_use).collect();
        self.access.is_joined = match bindings.first() {
            Some(target) if target.role == Role::Target => target.lineage.is_joined(),
            _ => bindings.iter().any(|binding| binding.lineage.is_joined() && !binding.is_nullable),
        };
    }

    /// Whether a term says no more than that the row is one of `{{ chunk }}`.
    fn only_requires_chunk(&self, term: &'a [Item]) -> bool {
        if let Some(ChunkTerm { operand, query }) = self.chunk_term(term) {
            // `EXISTS` needs one term to join its query to the row, and `IN` needs none.
            let joining_terms = if operand.is_some() { 0 } else { 1 };
            return query.cores[0].from.len() == 1 && query.cores[0].conjuncts().len() == joining_terms;
        }
        let [left, equals, right] = term else { return false };
        let (Some(left), Some(right)) = (left.column(), right.column()) else { return false };
        let is_of_chunk = |name| self.resolve(name).is_some_and(|column| self.binding(&column).role == Role::Chunk);
        equals.is("=") && (is_of_chunk(left) || is_of_chunk(right))
    }

    /// Records what the current query, which is on the way to the batch, does to more than one source row at a time.
    pub(super) fn record_query_block(&mut self, query: &Query, core: &Select, results: &[OutputColumn]) {
        let orderings = if self.depth() == 0 { query.order_by.as_slice() } else { &[] };
        let block = QueryBlock {
            operators: self.whole_result_operators(query, core, results),
            order_by: orderings.iter().map(|ordering| self.order_term(ordering, results)).collect(),
        };
        self.access.query_blocks.push(block);
    }

    fn whole_result_operators(&self, query: &Query, core: &Select, results: &[OutputColumn]) -> Vec<OperatorUse> {
        let grouped: Vec<_> = core.group_by.iter().filter_map(|term| self.value_of_term(term, results)).collect();
        let selected: Vec<_> = results.iter().filter_map(|result| result.value.clone()).collect();
        // In a subquery a plain `DISTINCT` changes nothing, since `IN` and `EXISTS` ignore duplicates.
        let distinct_spans_rows =
            !core.distinct_on.is_empty() || (self.depth() == 0 && !JoinedValue::identify_source_row(&selected));

        let mut operators = Vec::new();
        let mut add = |operator, span| operators.push(OperatorUse { operator, span });
        if let Some(span) = query.compound {
            add(Operator::SetOperation, self.locate(span));
        }
        if let Some(limit) = query.limit.first() {
            add(Operator::Limit, self.locate(limit.span));
        }
        if distinct_spans_rows && let Some(span) = core.distinct {
            add(Operator::Distinct, self.locate(span));
        }
        if let Some(term) = core.group_by.first() {
            if !JoinedValue::identify_source_row(&grouped) {
                add(Operator::GroupBy, self.locate(term.span));
            }
        } else if let Some(span) = self.scope().first_aggregate {
            add(Operator::Aggregate, span);
        }
        if let Some(span) = self.scope().first_window {
            add(Operator::Window, span);
        }
        operators
    }

    fn order_term(&self, ordering: &Ordering, results: &[OutputColumn]) -> OrderTerm {
        let value = self.value_of_term(&ordering.expr, results);
        let column = value.and_then(|value| self.environment.source?.column(value.source_column()?));
        let column = column.filter(|column| column.not_null || !ordering.places_nulls);
        OrderTerm {
            span: self.locate(ordering.expr.span),
            source_column: column.map(|column| column.name.clone()),
            descending: ordering.descending,
        }
    }

    /// The value of a term of `GROUP BY` or `ORDER BY`, which may be a column, or the name or position of a result.
    fn value_of_term(&self, term: &Expr, results: &[OutputColumn]) -> Option<JoinedValue> {
        let column = term.column().and_then(|name| self.resolve(name));
        let column_value = column.as_ref().and_then(|column| self.output_value(column));
        let Some(result) = self.result_meant_by(term, results) else { return column_value };
        // `GROUP BY` prefers the table's column and `ORDER BY` the result's, so a name that differs is neither.
        if column.is_some() && column_value != result.value { None } else { result.value.clone() }
    }

    fn result_meant_by<'r>(&self, term: &Expr, results: &'r [OutputColumn]) -> Option<&'r OutputColumn> {
        if let Ok(position) = term.span.of(self.text).parse::<usize>() {
            return results.get(position.checked_sub(1)?);
        }
        let name = term.column().filter(|name| name.table.is_none())?;
        results.iter().find(|result| result.name.eq_ignore_ascii_case(&name.name))
    }
}

fn table_use(binding: &Binding) -> Option<TableUse> {
    if binding.role == Role::Chunk {
        return None;
    }
    let table = binding.table.clone()?;
    Some(TableUse { table, joined_on: binding.joined_on.clone(), tested: binding.read_columns.clone() })
}
