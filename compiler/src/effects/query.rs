//! Walks a query: binds its `FROM`, ties its tables to the source row by their equalities, and lists what it gives.

use super::scope::{ColumnRef, Role, Scope};
use super::tie::JoinedValue;
use super::walker::Visitor;
use crate::base::diagnostic::Diagnostic;
use crate::sql::tree::{Core, Expr, Item, ItemKind, Output, Query, Relation};

/// What the enclosing statement wants of a query.
#[derive(Default)]
pub struct QueryContext {
    /// Whether this query is the way from the statement to the batch, so that its rows set the source row at hand.
    pub driving: bool,
    /// Whether the first item of the `FROM` is the target of an `UPDATE` or `DELETE`.
    pub has_target: bool,
    /// For `x IN (…)`: only rows whose results equal these values matter.
    pub results: Vec<Option<JoinedValue>>,
    pub depends_on_nulls: bool,
}

#[derive(Default)]
pub struct QueryOutput {
    pub columns: Vec<OutputColumn>,
    /// Columns of outer queries that equal a known value in every row that this gives.
    pub outer: Vec<(ColumnRef, JoinedValue)>,
}

#[derive(Clone)]
pub struct OutputColumn {
    pub name: String,
    pub symbol: Option<JoinedValue>,
    pub is_null: bool,
}

impl<'a> Visitor<'a> {
    pub fn query(&mut self, query: &'a Query, demand: &QueryContext) -> QueryOutput {
        self.ctes.push(&query.ctes);
        let mut answers =
            query.cores.iter().map(|core| self.core(query, core, demand, |_| ())).collect::<Vec<_>>().into_iter();
        self.ctes.pop();
        let mut answer = answers.next().unwrap_or_default();
        for other in answers {
            answer.outer.clear();
            for (given, other) in answer.columns.iter_mut().zip(other.columns) {
                given.symbol.take_if(|symbol| Some(&*symbol) != other.symbol.as_ref());
                given.is_null |= other.is_null;
            }
        }
        answer
    }

    /// Walks one `SELECT`. `inside` runs last, with its tables still in scope.
    pub fn core(
        &mut self,
        query: &'a Query,
        core: &'a Core,
        demand: &QueryContext,
        inside: impl FnOnce(&mut Self),
    ) -> QueryOutput {
        let is_outermost = demand.driving && self.scopes.is_empty();
        let wanted = super::from::wanted(query, core, demand);
        let bindings =
            (0..core.from.len()).map(|item| self.bind(core, item, demand.has_target && item == 0, &wanted)).collect();
        let aliases = core.results.iter().filter_map(|output| match output {
            Output::Value { alias, .. } => alias.clone(),
            Output::All { .. } => None,
        });
        self.scopes.push(Scope { bindings, aliases: aliases.collect(), ..Scope::default() });
        let walked = if demand.driving { self.drive(query, core, is_outermost) } else { None };
        self.narrow_to_results(query, core, demand);
        let equalities = self.equalities(core);
        let outer = self.spread(&equalities);

        for (to, from) in equalities {
            self.mention(to);
            self.mention(from);
        }
        for condition in core.from.iter().filter_map(|item| item.on.as_ref()).chain(&core.condition) {
            self.condition(condition, walked.as_slice());
        }
        if is_outermost {
            self.note_items(core);
        }
        for item in &core.from {
            if let Relation::Table { arguments, .. } = &item.relation {
                self.arguments_in_from(arguments);
            }
        }
        let orderings = query.order_by.iter().map(|ordering| &ordering.expr);
        for expr in core
            .distinct_on
            .iter()
            .chain(&core.group_by)
            .chain(&core.having)
            .chain(&core.windows)
            .chain(orderings)
            .chain(&query.limit)
        {
            self.items(&expr.items);
        }
        // A lateral subquery was walked before its neighbours were in scope, so it counts as reading all of them.
        let neighbours = core.from.iter().rposition(|item| item.lateral).unwrap_or_default();
        (0..neighbours).for_each(|binding| self.mention_all(self.depth(), binding));
        let columns = self.results(core);
        inside(self);
        if demand.driving && !self.shape.query_blocks.is_empty() {
            self.note_level(query, core, &columns);
        }
        self.close();
        QueryOutput { columns, outer }
    }

    fn results(&mut self, core: &'a Core) -> Vec<OutputColumn> {
        let scope = self.depth();
        let mut columns = Vec::new();
        for output in &core.results {
            match output {
                Output::Value { expr, .. } => {
                    self.items(&expr.items);
                    let place = expr.column().and_then(|name| self.resolve(name));
                    self.refuse_escape(expr, place.as_ref());
                    let is_default =
                        self.dialect.is_postgres() && expr.span.of(self.text).eq_ignore_ascii_case("DEFAULT");
                    let is_null = is_default || matches!(expr.items.as_slice(), [Item { kind: ItemKind::Null, .. }]);
                    let symbol = place.and_then(|place| self.given_symbol(&place));
                    columns.push(OutputColumn { name: output.name().unwrap_or_default().to_owned(), symbol, is_null });
                }
                Output::All { table } => {
                    for (binding, item) in core.from.iter().enumerate() {
                        let is_named = |label: &String| item.label().is_none_or(|own| own.eq_ignore_ascii_case(label));
                        let merged: Vec<_> =
                            self.shared_columns(core, binding).into_iter().map(|(own, _)| own.column).collect();
                        for name in self.scopes[scope].bindings[binding].visible_columns() {
                            if table.as_ref().map_or(!merged.contains(&name), is_named) {
                                let place = ColumnRef { scope, binding, column: name.clone() };
                                columns.push(OutputColumn { name, symbol: self.given_symbol(&place), is_null: false });
                                self.mention(place);
                            }
                        }
                    }
                }
            }
        }
        columns
    }

    /// An outer join may give NULL in place of the value that a column was matched with.
    pub fn given_symbol(&self, place: &ColumnRef) -> Option<JoinedValue> {
        self.symbol_at(place).filter(|_| !self.binding(place).nullable)
    }

    /// `SELECT order_id FROM {{ chunk }}` is valid SQL even if only the enclosing table has that column.
    fn refuse_escape(&mut self, expr: &Expr, place: Option<&ColumnRef>) {
        let (Some(name), Some(place)) = (expr.column().filter(|name| name.table.is_none()), place) else { return };
        let chunk = self.scopes[self.depth()].bindings.iter().find(|binding| binding.role == Role::Chunk);
        if let Some(source) = chunk.and_then(|chunk| chunk.table.clone()).filter(|_| place.scope < self.depth()) {
            let error = Diagnostic::error(format!("`{{{{ chunk }}}}` has no column `{}`", name.name))
                .at(self.locate(expr.span))
                .label(format!("SQL would take it from `{}`, and so match every row", self.binding(place).label))
                .help(format!(
                    "its columns are those of `{}`, such as `{}`",
                    source.name,
                    source.primary_key().first().map_or("rowid", String::as_str)
                ));
            self.gathered.effects.errors.push(error);
        }
    }
}
