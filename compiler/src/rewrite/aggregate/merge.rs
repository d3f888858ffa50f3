//! Rewrites the expressions of an aggregate query so that they read partial rows, and collects the columns that those
//! need. Each error is a clause that says why the query cannot be split.

use super::partial_columns::{PartialColumns, PartialValue};
use super::typing::{FromColumn, FromTables};
use crate::catalog::Catalog;
use crate::dialect::Dialect;
use crate::sql::tree::{Call, ColumnName, Expr, Item, ItemKind, Output, Query, Select, span_of};
use crate::sql::{Edit, Sql};

const MERGEABLE_FUNCTIONS: [&str; 6] = ["count", "sum", "total", "avg", "min", "max"];

pub(super) struct MergeWriter<'a> {
    catalog: &'a dyn Catalog,
    sql: &'a Sql,
    core: &'a Select,
    /// The text after `FROM`, through the `WHERE`.
    from_and_where: &'a str,
    tables: FromTables<'a>,
    groups: Vec<GroupTerm<'a>>,
    pub columns: PartialColumns<'a>,
    /// The edits that turn the user's statement into the merge.
    pub edits: Vec<Edit>,
}

/// A term of the query's own `GROUP BY`.
struct GroupTerm<'a> {
    items: &'a [Item],
    /// The partial column that holds it.
    column: String,
}

/// Where an expression stands, which decides whether a bare name in it may be the alias of a result.
#[derive(Clone, Copy, PartialEq)]
enum Clause {
    SelectList,
    HavingOrOrderBy,
}

/// A call of one of the [`MERGEABLE_FUNCTIONS`].
struct AggregateCall<'a> {
    name: &'a str,
    /// The text of the whole call.
    text: &'a str,
    is_distinct: bool,
    /// It is empty for `count(*)`.
    argument: &'a [Item],
    /// The condition of `FILTER (WHERE …)`.
    condition: Option<&'a str>,
}

impl<'a> MergeWriter<'a> {
    pub fn new(catalog: &'a dyn Catalog, sql: &'a Sql, core: &'a Select, from_and_where: &'a str) -> Self {
        Self {
            catalog,
            sql,
            core,
            from_and_where,
            tables: FromTables::new(catalog, sql, core),
            groups: Vec::new(),
            columns: PartialColumns::new(sql),
            edits: Vec::new(),
        }
    }

    /// Rewrites every clause that sees groups, and not the rows of the source.
    pub fn rewrite_query(&mut self, query: &'a Query) -> Result<(), String> {
        let core = self.core;
        for term in &core.group_by {
            let items = &self.grouped_expression(term).items;
            let column = self.add_grouped(items)?;
            self.edits.push(Edit::new(term.span, column.clone()));
            self.groups.push(GroupTerm { items, column });
        }
        for output in &core.results {
            self.rewrite(output.expr().ok_or("it selects `*`")?, Clause::SelectList)?;
        }
        if let Some(having) = &core.having {
            self.rewrite(having, Clause::HavingOrOrderBy)?;
        }
        for ordering in &query.order_by {
            if !self.is_alias_of_result(&ordering.expr) {
                self.rewrite(&ordering.expr, Clause::HavingOrOrderBy)?;
            }
        }
        Ok(())
    }

    /// The query for the partial columns that have been collected.
    pub fn partial_query(&self) -> String {
        self.columns.query(self.from_and_where)
    }

    fn text(&self, items: &[Item]) -> &'a str {
        span_of(items).of(&self.sql.text)
    }

    fn result_with_alias(&self, name: &str) -> Option<&'a Expr> {
        self.core.results.iter().find_map(|output| match output {
            Output::Value { expr, alias: Some(alias) } if alias.eq_ignore_ascii_case(name) => Some(expr),
            _ => None,
        })
    }

    /// Whether a term of `ORDER BY` is an alias, with or without a collation.
    fn is_alias_of_result(&self, term: &Expr) -> bool {
        let Some(name) = term.items[0].column() else { return false };
        name.table.is_none()
            && term.items.get(1).is_none_or(|next| next.is("COLLATE"))
            && self.result_with_alias(&name.name).is_some()
    }

    /// What a term of `GROUP BY` stands for: a result, by its position or its alias, or else the term itself.
    fn grouped_expression(&self, term: &'a Expr) -> &'a Expr {
        let result = if let Ok(position) = term.span.of(&self.sql.text).parse::<usize>() {
            position.checked_sub(1).and_then(|index| self.core.results.get(index)?.expr())
        } else {
            let alias = term.column().filter(|name| name.table.is_none() && self.tables.resolve(name).is_none());
            alias.and_then(|name| self.result_with_alias(&name.name))
        };
        result.unwrap_or(term)
    }

    fn add_grouped(&mut self, items: &[Item]) -> Result<String, String> {
        let value = PartialValue::Grouped(self.text(items).to_owned());
        self.columns.add_like("group", value, items, &self.tables)
    }

    fn rewrite(&mut self, expr: &'a Expr, clause: Clause) -> Result<(), String> {
        let mut index = 0;
        while let Some(item) = expr.items.get(index) {
            if let Some(group) = self.group_at(&expr.items, index) {
                let end = index + group.items.len();
                self.edits.push(Edit::new(span_of(&expr.items[index..end]), group.column.clone()));
                index = end;
            } else {
                self.rewrite_item(item, clause)?;
                index += 1;
            }
        }
        Ok(())
    }

    fn rewrite_item(&mut self, item: &'a Item, clause: Clause) -> Result<(), String> {
        match &item.kind {
            ItemKind::Call(call) if call.is_window => Err("it has a window function".to_owned()),
            ItemKind::Call(call) if call.is_aggregate() || self.catalog.is_aggregate(&call.name) => {
                let merged = self.merge_aggregate(&self.aggregate_call(call, item)?)?;
                self.edits.push(Edit::new(item.span, merged));
                Ok(())
            }
            ItemKind::Call(call) => self.rewrite_all(&call.arguments, clause),
            ItemKind::Group(list) => self.rewrite_all(list, clause),
            ItemKind::Column(name) => self.rewrite_ungrouped_column(name, item, clause),
            _ => Ok(()),
        }
    }

    fn rewrite_all(&mut self, expressions: &'a [Expr], clause: Clause) -> Result<(), String> {
        for expr in expressions {
            self.rewrite(expr, clause)?;
        }
        Ok(())
    }

    /// The `GROUP BY` term that starts at `index` of an expression, if it is a whole operand there.
    fn group_at(&self, items: &[Item], index: usize) -> Option<&GroupTerm<'a>> {
        self.groups.iter().find(|group| {
            let Some(candidate) = items.get(index..index + group.items.len()) else { return false };
            let is_whole_operand = match group.items {
                [only] if !matches!(only.kind, ItemKind::Literal) => true,
                term => index == 0 && items.get(term.len()).is_none_or(|next| binds_before(term, next)),
            };
            is_whole_operand && self.are_same(group.items, candidate)
        })
    }

    /// Whether two expressions differ only in their layout, and in how they name their columns.
    fn are_same(&self, one: &[Item], other: &[Item]) -> bool {
        one.len() == other.len() && one.iter().zip(other).all(|(one, other)| self.is_same_item(one, other))
    }

    fn is_same_item(&self, one: &Item, other: &Item) -> bool {
        if self.sql.dialect.same_tokens(one.span.of(&self.sql.text), other.span.of(&self.sql.text)) {
            return true;
        }
        let are_same_lists = |one: &[Expr], other: &[Expr]| {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| self.are_same(&one.items, &other.items))
        };
        match (&one.kind, &other.kind) {
            (ItemKind::Column(one), ItemKind::Column(other)) => {
                let column = self.tables.resolve(one);
                column.is_some() && column == self.tables.resolve(other)
            }
            (ItemKind::Group(one), ItemKind::Group(other)) => are_same_lists(one, other),
            (ItemKind::Call(one), ItemKind::Call(other)) => {
                one.name == other.name && !other.is_window && are_same_lists(&one.arguments, &other.arguments)
            }
            _ => false,
        }
    }

    /// A column outside every aggregate has one value in a group only if the group identifies a row of its table.
    fn rewrite_ungrouped_column(&mut self, name: &ColumnName, item: &'a Item, clause: Clause) -> Result<(), String> {
        let Some(found) = self.tables.resolve(name) else {
            if self.is_no_column(&name.name, clause) {
                return Ok(());
            }
            return Err(format!("rowmill cannot tell what `{}` is", name.name));
        };
        if !self.groups_identify_row_of(&found) {
            return Err(format!("`{}` is neither grouped nor aggregated", name.name));
        }
        let column = self.add_grouped(std::slice::from_ref(item))?;
        let value =
            if self.sql.dialect.allows_ungrouped_columns() { column } else { format!("(array_agg({column}))[1]") };
        self.edits.push(Edit::new(item.span, value));
        Ok(())
    }

    /// Whether a name that no table has is sure to mean the same in the merge.
    fn is_no_column(&self, name: &str, clause: Clause) -> bool {
        let is_boolean = name.eq_ignore_ascii_case("true") || name.eq_ignore_ascii_case("false");
        let is_alias = clause == Clause::HavingOrOrderBy && self.result_with_alias(name).is_some();
        // PostgreSQL has bare words of its own, as in `extract(epoch FROM …)`, and never takes one for text.
        is_boolean || (self.tables.are_all_known() && (is_alias || self.sql.dialect.rejects_unknown_names()))
    }

    fn groups_identify_row_of(&self, ungrouped: &FromColumn) -> bool {
        let grouped_column = |group: &GroupTerm| match group.items {
            [only] => self.tables.resolve(only.column()?),
            _ => None,
        };
        let is_grouped = |key_column: &String| {
            let mut grouped = self.groups.iter().filter_map(grouped_column);
            grouped
                .any(|found| found.item == ungrouped.item && found.column.name == *key_column && found.column.not_null)
        };
        ungrouped.table.unique_keys().iter().any(|key| key.iter().all(is_grouped))
    }

    fn aggregate_call(&self, call: &'a Call, item: &Item) -> Result<AggregateCall<'a>, String> {
        let name = call.name.as_str();
        let text = item.span.of(&self.sql.text);
        let inside = call.arguments.first().map(|argument| argument.items.as_slice()).unwrap_or_default();
        if !MERGEABLE_FUNCTIONS.contains(&name) || inside.iter().any(|item| item.is("ORDER")) {
            return Err(format!("`{name}` cannot be merged from parts"));
        }
        let is_distinct = inside.first().is_some_and(|first| first.is("DISTINCT"));
        let argument = match inside {
            [quantifier, rest @ ..] if quantifier.is_any(&["DISTINCT", "ALL"]) => rest,
            all => all,
        };
        // With no schema at hand, the engine has not yet said so.
        if argument.is_empty() && (name != "count" || is_distinct) {
            return Err(format!("`{text}` has no argument"));
        }
        let condition = call.trailing.first().map(|filter| self.text(&filter.items[1..]));
        Ok(AggregateCall { name, text, is_distinct, argument, condition })
    }

    /// Adds the partial columns for a call, and returns the expression that merges them.
    fn merge_aggregate(&mut self, call: &AggregateCall) -> Result<String, String> {
        let name = call.name;
        let result_type = self.result_type(call)?;
        let result_type = result_type.as_deref();
        Ok(match name {
            "min" | "max" => {
                let value = PartialValue::Aggregated(call.text.to_owned());
                format!("{name}({})", self.columns.add_like(name, value, call.argument, &self.tables)?)
            }
            _ if call.is_distinct => self.merge_distinct(call)?,
            "avg" => self.merge_average(call, result_type),
            "count" => {
                let count = self.columns.add_number(name, call.text.to_owned());
                cast(&format!("coalesce(sum({count}), 0)"), result_type)
            }
            _ => cast(&format!("{name}({})", self.columns.add_number(name, call.text.to_owned())), result_type),
        })
    }

    /// PostgreSQL widens the type at each sum, and the merge must give that of the first.
    fn result_type(&self, call: &AggregateCall) -> Result<Option<String>, String> {
        if !self.sql.dialect.enforces_column_types() {
            return Ok(None);
        }
        let query = format!("SELECT {} FROM {}", call.text, self.from_and_where);
        Ok(self.catalog.result_types(&query).map_err(|error| error.message)?.pop())
    }

    /// The partial query groups by the argument, so that each distinct value reaches the merge.
    fn merge_distinct(&mut self, call: &AggregateCall) -> Result<String, String> {
        let argument = self.text(call.argument);
        let value = match call.condition {
            Some(condition) => format!("CASE WHEN {condition} THEN {argument} END"),
            None => argument.to_owned(),
        };
        let column = self.columns.add_like("distinct", PartialValue::Grouped(value), call.argument, &self.tables)?;
        Ok(format!("{}(DISTINCT {column})", call.name))
    }

    fn merge_average(&mut self, call: &AggregateCall, result_type: Option<&str>) -> String {
        let argument = self.text(call.argument);
        let filter = call.condition.map(|condition| format!(" FILTER (WHERE {condition})")).unwrap_or_default();
        // The sum must not be an integer, or the division would drop the fraction.
        let sum = match self.sql.dialect {
            Dialect::Sqlite => format!("total({argument})"),
            Dialect::Postgres => format!("sum({})", cast(argument, result_type)),
        };
        let sum = self.columns.add_number("sum", sum + &filter);
        let count = self.columns.add_number("count", format!("count({argument}){filter}"));
        format!("(sum({sum}) / nullif(sum({count}), 0))")
    }
}

/// Whether a term at the start of an expression is computed whole before the operator that follows it.
fn binds_before(term: &[Item], next: &Item) -> bool {
    const PRODUCT_OPERATORS: [&str; 3] = ["*", "/", "%"];
    let is_product = term.iter().all(|item| !matches!(item.kind, ItemKind::Word(_)) || item.is_any(&PRODUCT_OPERATORS));
    is_product && (next.is_any(&PRODUCT_OPERATORS) || next.is_any(&["+", "-", "=", "<", ">", "<=", ">=", "<>"]))
}

fn cast(value: &str, type_name: Option<&str>) -> String {
    match type_name {
        Some(type_name) => format!("CAST({value} AS {type_name})"),
        None => value.to_owned(),
    }
}
