//! Finds the place inside a subquery where a condition on one of its results can go without changing the rows that pass it.

use super::Pushed;
use crate::catalog::{Catalog, Column, Table, TableKind};
use crate::generate::pushed_bounds::{JoinedColumn, PushedBounds, WindowPartition};
use crate::job::template::BATCH;
use crate::sql::Sql;
use crate::sql::tree::{Call, ColumnName, Cte, Expr, FromItem, Item, ItemKind, Output, Query, Relation, Select};

pub(super) struct Pusher<'a> {
    pub catalog: &'a dyn Catalog,
    pub source: &'a Table,
    pub sql: &'a Sql,
    /// Those of the statement itself.
    pub ctes: Vec<&'a Cte>,
}

/// A subquery in a `FROM`, or an entry of the `WITH` that nothing else uses.
pub(super) struct DerivedTable<'a> {
    pub query: &'a Query,
    label: Option<&'a str>,
    names: Vec<Option<&'a str>>,
}

impl DerivedTable<'_> {
    /// The position among its results of the one that a name means.
    pub fn position_of(&self, name: &ColumnName) -> Option<usize> {
        let is_named = |own: Option<&str>, name: &str| own.is_some_and(|own| own.eq_ignore_ascii_case(name));
        if name.table.as_ref().is_some_and(|table| !is_named(self.label, table)) {
            return None;
        }
        let mut positions = (0..self.names.len()).filter(|position| is_named(self.names[*position], &name.name));
        positions.next().filter(|_| positions.next().is_none())
    }
}

impl<'a> Pusher<'a> {
    pub fn derived_table(&self, item: &'a FromItem) -> Option<DerivedTable<'a>> {
        let (query, columns) = match &item.relation {
            Relation::Query(query) if item.parenthesised().is_none() => (&**query, &[][..]),
            Relation::Query(_) => return None,
            Relation::Table { .. } => {
                let cte = self.cte(item).filter(|cte| self.is_used_once(cte))?;
                (&cte.query, cte.columns.as_slice())
            }
        };
        // An alias may give the columns other names, and a `*` leaves their positions open.
        let after_item = &self.sql.text[item.span.end..item.hint.start];
        let results = &query.cores[0].results;
        if after_item.contains('(') || results.iter().any(|output| output.expr().is_none()) {
            return None;
        }
        let name =
            |(position, output): (usize, &'a Output)| columns.get(position).map(String::as_str).or(output.name());
        Some(DerivedTable { query, label: item.label(), names: results.iter().enumerate().map(name).collect() })
    }

    fn cte(&self, item: &FromItem) -> Option<&'a Cte> {
        let name = item.table().filter(|name| name.schema.is_none())?;
        self.ctes.iter().rev().find(|cte| self.sql.dialect.is_same_name(&cte.name, &name.name)).copied()
    }

    /// Its name stands where it is defined, and in one other place that is not before a dot.
    fn is_used_once(&self, cte: &Cte) -> bool {
        let tokens = self.sql.tokens();
        let is_use = |position: &usize| {
            self.sql.dialect.names(tokens[*position].text).iter().any(|name| name.eq_ignore_ascii_case(&cte.name))
                && !tokens.get(position + 1).is_some_and(|next| next.is("."))
        };
        (0..tokens.len()).filter(is_use).count() == 2
    }

    /// Bounds a query whose result at some position must equal a column of the source. Absent if that could change it, or
    /// would gain nothing.
    pub fn push(
        &self,
        query: &'a Query,
        position: usize,
        source_column: &Column,
        keeps_nulls: bool,
    ) -> Option<Vec<Pushed>> {
        let arms = query.cores.iter().map(|core| self.push_into_arm(query, core, position, source_column, keeps_nulls));
        Some(arms.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// The same for one `SELECT` of a query.
    fn push_into_arm(
        &self,
        query: &'a Query,
        core: &'a Select,
        position: usize,
        source_column: &Column,
        keeps_nulls: bool,
    ) -> Option<Vec<Pushed>> {
        let hides_source = self.ctes.iter().any(|cte| cte.name.eq_ignore_ascii_case(&self.source.name));
        let has_no_from = !self.sql.dialect.significant(&self.sql.text, core.span).first()?.is("SELECT");
        if hides_source || has_no_from || !query.limit.is_empty() || !query.ctes.is_empty() {
            return None;
        }
        let name = core.results.get(position)?.expr()?.column()?;
        let is_same =
            |expr: &Expr| self.meant_column(core, expr).is_some_and(|other| self.is_same_column(core, name, other));
        let is_grouped = !core.group_by.is_empty()
            || core.having.is_some()
            || self.calls(query, core).iter().any(|call| self.is_aggregate(call));
        if (is_grouped && !core.group_by.iter().any(is_same))
            || !(core.distinct_on.is_empty() || core.distinct_on.iter().any(is_same))
        {
            return None;
        }
        let partitions = self.common_partition_columns(query, core)?;
        let keeps_partitions = partitions
            .as_ref()
            .is_none_or(|columns| columns.iter().any(|other| self.is_same_column(core, name, other)));
        let item = self.item_of(core, name)?;
        if let Some(derived) = self.derived_table(&core.from[item]) {
            let may_pass_on = keeps_partitions && !core.is_nullable(item);
            return if may_pass_on {
                self.push(derived.query, derived.position_of(name)?, source_column, keeps_nulls)
            } else {
                None
            };
        }
        let table = self.catalog.table(core.from[item].table()?)?;
        if table.kind != TableKind::Ordinary || table.name == BATCH {
            return None;
        }
        let column = table.column(&name.name).filter(|column| self.compares_alike(column, source_column))?;
        let keeps_nulls = keeps_nulls && (!column.not_null || core.is_nullable(item));
        let mut searched_columns = vec![column.name.clone()];
        let mut partition = None;
        if !keeps_partitions {
            if core.from.len() > 1 || is_grouped || core.distinct.is_some() {
                return None;
            }
            let candidates: Vec<_> = partitions?.iter().filter_map(|name| table.column(&name.name)).collect();
            let by = candidates.iter().rfind(|by| table.is_indexed_by(&by.name)).or(candidates.last())?;
            searched_columns.push(by.name.clone());
            let table = self.sql.text[core.from[0].span.start..core.from[0].hint.start].to_owned();
            partition =
                Some(WindowPartition { table, column: self.sql.dialect.ident(&by.name), may_be_null: !by.not_null });
        }
        let prefix = name.table.as_ref().map(|table| format!("{}.", self.sql.dialect.ident(table))).unwrap_or_default();
        let lies_with_source = column.is_distribution_column
            && source_column.is_distribution_column
            && table.is_colocated_with(self.source);
        let joined = JoinedColumn {
            route: if lies_with_source { table.is_on_route(&prefix) } else { None },
            prefix,
            name: column.name.clone(),
            source_column: source_column.name.clone(),
            takes_bounds: self.takes_bounds(&table, column, source_column),
        };
        let condition = core.condition.as_ref().map(|condition| condition.span);
        let bounds = PushedBounds { condition, condition_at: core.condition_at, joined, partition, keeps_nulls };
        Some(vec![Pushed { bounds, table: table.clone(), searched_columns }])
    }

    /// The column that a term of `GROUP BY` or `DISTINCT ON` is, itself or by its position among the results.
    fn meant_column<'e>(&self, core: &'e Select, term: &'e Expr) -> Option<&'e ColumnName> {
        if let Ok(number) = term.span.of(&self.sql.text).parse::<usize>() {
            return core.results.get(number.checked_sub(1)?)?.expr()?.column();
        }
        let name = term.column()?;
        // The engines differ in whether an alias or a table's column comes first.
        let has_name = |output: &&Output| {
            name.table.is_none() && output.name().is_some_and(|own| own.eq_ignore_ascii_case(&name.name))
        };
        match core.results.iter().find(has_name) {
            None => Some(name),
            Some(output) => {
                let own = output.expr()?.column()?;
                let is_clear = self.item_of(core, name).is_none() || self.is_same_column(core, name, own);
                if is_clear { Some(own) } else { None }
            }
        }
    }

    fn is_same_column(&self, core: &Select, one: &ColumnName, other: &ColumnName) -> bool {
        let item = self.item_of(core, one);
        self.sql.dialect.is_same_name(&one.name, &other.name) && item.is_some() && item == self.item_of(core, other)
    }

    /// The position in the `FROM` of the one item that has a column.
    fn item_of(&self, core: &Select, name: &ColumnName) -> Option<usize> {
        let has_column = |position: &usize| {
            let item = &core.from[*position];
            if name
                .table
                .as_ref()
                .is_some_and(|table| !item.label().is_some_and(|label| self.sql.dialect.is_same_name(label, table)))
            {
                return false;
            }
            match (&item.relation, self.cte(item)) {
                (Relation::Table { name: table, .. }, None) => {
                    self.catalog.table(table).is_none_or(|table| table.column(&name.name).is_some())
                }
                _ => true,
            }
        };
        let mut items = (0..core.from.len()).filter(has_column);
        let item = items.next().filter(|_| items.next().is_none())?;
        // An entry of the `WITH` that others use too cannot be bounded, and must not be taken for a table.
        self.cte(&core.from[item]).is_none_or(|cte| self.is_used_once(cte)).then_some(item)
    }

    /// The calls in the clauses that come after the `WHERE`.
    fn calls(&self, query: &'a Query, core: &'a Select) -> Vec<&'a Call> {
        let results = core.results.iter().filter_map(Output::expr);
        let mut calls = Vec::new();
        for expr in results.chain(&core.distinct_on).chain(query.order_by.iter().map(|ordering| &ordering.expr)) {
            add_calls(expr, &mut calls);
        }
        calls
    }

    fn is_aggregate(&self, call: &Call) -> bool {
        call.is_aggregate() || (!call.is_window && self.catalog.is_aggregate(&call.name))
    }

    /// The columns by which every window is partitioned; none of that if there is no window. Absent if a window is named.
    fn common_partition_columns(&self, query: &'a Query, core: &'a Select) -> Option<Option<Vec<&'a ColumnName>>> {
        if !core.windows.is_empty() {
            return None;
        }
        let mut common: Option<Vec<&ColumnName>> = None;
        for call in self.calls(query, core).into_iter().filter(|call| call.is_window) {
            let mut own = partition_columns(call);
            if let Some(common) = &common {
                own.retain(|name| common.iter().any(|other| self.is_same_column(core, name, other)));
            }
            common = Some(own);
        }
        Some(common)
    }

    /// Whether the two are equal for the same values, whichever stands on the left.
    fn compares_alike(&self, one: &Column, other: &Column) -> bool {
        let has_same_type = if self.sql.dialect.enforces_column_types() {
            (one.is_stored_exactly_in(other) || other.is_stored_exactly_in(one)) && one.operators.is_none()
        } else {
            one.affinity == other.affinity || (one.affinity.is_numeric() && other.affinity.is_numeric())
        };
        has_same_type && one.collation == other.collation
    }

    /// Whether a bound on the source's column is a value of this one, which an index can find the range of.
    fn takes_bounds(&self, table: &Table, column: &Column, source_column: &Column) -> bool {
        let has_same_values = column.declared_type == source_column.declared_type
            || (source_column.is_integer() && column.declared_type == "bigint");
        !self.sql.dialect.enforces_column_types()
            || (has_same_values && (column.has_short_values() || table.is_indexed_by(&column.name)))
    }
}

fn add_calls<'e>(expr: &'e Expr, calls: &mut Vec<&'e Call>) {
    for item in &expr.items {
        let inner = match &item.kind {
            ItemKind::Group(list) => list,
            ItemKind::Call(call) => {
                calls.push(call);
                for trailing in &call.trailing {
                    add_calls(trailing, calls);
                }
                &call.arguments
            }
            _ => continue,
        };
        for expr in inner {
            add_calls(expr, calls);
        }
    }
}

/// The bare columns after a window's `PARTITION BY`.
fn partition_columns(call: &Call) -> Vec<&ColumnName> {
    let mut columns = Vec::new();
    for entry in call.trailing.iter().skip_while(|entry| !entry.items[0].is("PARTITION")) {
        let items: &[Item] = if entry.items[0].is("PARTITION") { &entry.items[2..] } else { &entry.items };
        let order = items.iter().position(|item| item.is("ORDER"));
        if let [only] = &items[..order.unwrap_or(items.len())] {
            columns.extend(only.column());
        }
        if order.is_some() {
            break;
        }
    }
    columns
}
