//! Visits a query: binds its `FROM`, joins its tables to the source row by their equalities, and lists what it gives.

use super::Visitor;
use super::scope::{ColumnRef, Role, Scope};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::effects::join_path::JoinedValue;
use crate::sql::tree::{Expr, Item, ItemKind, Output, Query, Relation, Select};

/// How the enclosing statement uses a query.
#[derive(Default)]
pub(super) struct QueryContext {
    /// Whether this query is the way from the statement to the batch, so that its rows set the source row.
    pub leads_to_batch: bool,
    /// Whether the first item of the `FROM` is the target of an `UPDATE` or `DELETE`.
    pub has_target: bool,
    /// For `x IN (…)`, the values of `x`. Only rows whose results equal them matter.
    pub wanted_results: Vec<Option<JoinedValue>>,
    /// Whether a NULL among the results can change the answer too, as in `NOT IN`.
    pub depends_on_nulls: bool,
}

/// What is known of the rows that a query gives.
#[derive(Default)]
pub(super) struct QueryOutput {
    pub columns: Vec<OutputColumn>,
    /// The columns of outer queries that equal a known value in every row that this gives.
    pub outer_columns: Vec<KnownColumn>,
}

pub(super) struct OutputColumn {
    pub name: String,
    pub value: Option<JoinedValue>,
    /// Whether it is written as `NULL` or `DEFAULT`.
    pub is_null: bool,
}

/// A column whose value is known.
pub(super) struct KnownColumn {
    pub column: ColumnRef,
    pub value: JoinedValue,
}

impl QueryOutput {
    /// Keeps only what also holds for another operand of a set operator.
    fn combine(&mut self, other: QueryOutput) {
        self.outer_columns.clear();
        for (column, other) in self.columns.iter_mut().zip(other.columns) {
            if column.value != other.value {
                column.value = None;
            }
            column.is_null |= other.is_null;
        }
    }
}

impl<'a> Visitor<'a> {
    pub(super) fn visit_query(&mut self, query: &'a Query, context: &QueryContext) -> QueryOutput {
        self.ctes.push(&query.ctes);
        let mut combined: Option<QueryOutput> = None;
        for core in &query.cores {
            let output = self.enter_select(query, core, context);
            self.leave_select(query, core, context, &output);
            match &mut combined {
                Some(combined) => combined.combine(output),
                None => combined = Some(output),
            }
        }
        self.ctes.pop();
        combined.unwrap_or_default()
    }

    /// Visits one `SELECT`, whose tables then stay in scope until [`leave_select`](Self::leave_select).
    pub(super) fn enter_select(&mut self, query: &'a Query, core: &'a Select, context: &QueryContext) -> QueryOutput {
        let bindings = self.bind_from(query, core, context);
        let aliases = core.results.iter().filter_map(|output| match output {
            Output::Value { alias, .. } => alias.clone(),
            Output::All { .. } => None,
        });
        self.scopes.push(Scope { bindings, aliases: aliases.collect(), ..Scope::default() });

        let visited_term = if context.leads_to_batch { self.find_source_row(query, core) } else { None };
        self.narrow_to_wanted_results(query, core, context);
        let outer_columns = self.apply_equalities(core);
        self.visit_conditions(core, visited_term);
        // At this point the columns in use are only those that a condition tests.
        if context.leads_to_batch && self.depth() == 0 {
            self.record_outermost_tables(core);
        }
        self.visit_other_clauses(query, core);
        QueryOutput { columns: self.visit_results(core), outer_columns }
    }

    pub(super) fn leave_select(&mut self, query: &Query, core: &Select, context: &QueryContext, output: &QueryOutput) {
        if context.leads_to_batch && self.has_found_source_row {
            self.record_query_block(query, core, &output.columns);
        }
        self.record_colocated_tables(core);
        self.leave_scope();
    }

    fn visit_conditions(&mut self, core: &'a Select, visited_term: Option<Span>) {
        for condition in core.from.iter().filter_map(|item| item.on.as_ref()).chain(&core.condition) {
            self.visit_condition(condition, visited_term);
        }
    }

    /// Visits all but the conditions and the select list.
    fn visit_other_clauses(&mut self, query: &'a Query, core: &'a Select) {
        for item in &core.from {
            if let Relation::Table { arguments, .. } = &item.relation {
                self.visit_arguments_in_from(arguments);
            }
        }
        let of_core = core.distinct_on.iter().chain(&core.group_by).chain(&core.having).chain(&core.windows);
        let of_query = query.order_by.iter().map(|ordering| &ordering.expr).chain(&query.limit);
        for expr in of_core.chain(of_query) {
            self.visit_items(&expr.items);
        }
        // A lateral subquery was visited before its neighbours were in scope, so it counts as reading all of them.
        let last_lateral = core.from.iter().rposition(|item| item.lateral).unwrap_or_default();
        for binding in 0..last_lateral {
            self.use_all_columns(self.depth(), binding);
        }
    }

    fn visit_results(&mut self, core: &'a Select) -> Vec<OutputColumn> {
        let mut columns = Vec::new();
        for output in &core.results {
            match output {
                Output::Value { expr, .. } => columns.push(self.visit_result(expr, output.name().unwrap_or_default())),
                Output::All { table } => columns.extend(self.expand_star(core, table.as_deref())),
            }
        }
        columns
    }

    fn visit_result(&mut self, expr: &'a Expr, name: &str) -> OutputColumn {
        self.visit_items(&expr.items);
        let column = expr.column().and_then(|name| self.resolve(name));
        if let Some(column) = &column {
            self.refuse_outer_column_of_chunk(expr, column);
        }
        let is_default =
            self.dialect.has_default_in_values() && expr.span.of(self.text).eq_ignore_ascii_case("DEFAULT");
        OutputColumn {
            name: name.to_owned(),
            value: column.and_then(|column| self.output_value(&column)),
            is_null: is_default || matches!(expr.items.as_slice(), [Item { kind: ItemKind::Null, .. }]),
        }
    }

    /// The columns of `*`, or of `label.*`.
    fn expand_star(&mut self, core: &Select, label: Option<&str>) -> Vec<OutputColumn> {
        let scope = self.depth();
        let mut columns = Vec::new();
        for (binding, item) in core.from.iter().enumerate() {
            let shared = self.using_equalities(core, binding);
            for name in self.scopes[scope].bindings[binding].visible_columns() {
                let is_selected = match label {
                    Some(label) => item.label().is_none_or(|own| own.eq_ignore_ascii_case(label)),
                    // A bare `*` shows a column of `USING` only once.
                    None => !shared.iter().any(|equality| equality.column.column == name),
                };
                if is_selected {
                    let column = ColumnRef { scope, binding, column: name.clone() };
                    columns.push(OutputColumn { name, value: self.output_value(&column), is_null: false });
                    self.use_column(column);
                }
            }
        }
        columns
    }

    /// The value that a query gives for a column. An outer join may give NULL in place of the one that was matched.
    pub(super) fn output_value(&self, column: &ColumnRef) -> Option<JoinedValue> {
        if self.binding(column).is_nullable { None } else { self.value_of(column) }
    }

    /// `SELECT order_id FROM {{ chunk }}` is valid SQL even if only the enclosing table has that column.
    fn refuse_outer_column_of_chunk(&mut self, expr: &Expr, column: &ColumnRef) {
        let Some(name) = expr.column() else { return };
        if name.table.is_some() || column.scope >= self.depth() {
            return;
        }
        let chunk = self
            .scope()
            .bindings
            .iter()
            .find(|binding| binding.role == Role::Chunk && binding.returned_columns.is_none());
        let Some(source) = chunk.and_then(|chunk| chunk.table.as_ref()) else { return };
        let key = source.primary_key();
        let example = key.first().map_or("rowid", String::as_str);
        let error = Diagnostic::error(format!("`{{{{ chunk }}}}` has no column `{}`", name.name))
            .at(self.locate(expr.span))
            .label(format!("SQL would take it from `{}`, and so match every row", self.binding(column).label))
            .help(format!("its columns are those of `{}`, such as `{example}`", source.name));
        self.found.effects.errors.push(error);
    }
}
