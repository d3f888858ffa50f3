//! Rewrites the expressions of an aggregate query over its partial rows, and gathers the columns that those need.

use std::rc::Rc;

use crate::catalog::{Affinity, Catalog, Column, Table, TableKind};
use crate::sql::tree::{Call, ColumnName, Core, Expr, FromItem, Item, ItemKind, Output, Relation, span_of};
use crate::sql::{Edit, Sql};

pub struct Merger<'a> {
    catalog: &'a dyn Catalog,
    sql: &'a Sql,
    core: &'a Core,
    /// The text after `FROM`, through the `WHERE`.
    rows: &'a str,
    /// For each item of the `FROM`, its table, unless it is a view or a subquery.
    tables: Vec<Option<Rc<Table>>>,
    /// The query's own `GROUP BY`, and the partial column of each term.
    groups: Vec<(&'a [Item], String)>,
    columns: Vec<PartialColumn>,
    pub edits: Vec<Edit>,
    /// Whether a partial column may hold what SQLite marks as JSON, a mark that no table keeps.
    pub holds_json: bool,
}

struct PartialColumn {
    column: Column,
    value: String,
    is_grouped: bool,
}

/// The result that has this alias.
pub fn aliased<'a>(core: &'a Core, name: &str) -> Option<&'a Expr> {
    core.results.iter().find_map(|output| match output {
        Output::Value { expr, alias: Some(alias) } if alias.eq_ignore_ascii_case(name) => Some(expr),
        _ => None,
    })
}

impl<'a> Merger<'a> {
    pub fn new(catalog: &'a dyn Catalog, sql: &'a Sql, core: &'a Core, rows: &'a str) -> Result<Self, String> {
        let table =
            |item: &FromItem| catalog.table(item.table()?).filter(|table| !matches!(table.kind, TableKind::View(_)));
        let tables = core.from.iter().map(table).collect();
        let mut merger = Self {
            catalog,
            sql,
            core,
            rows,
            tables,
            groups: Vec::new(),
            columns: Vec::new(),
            edits: Vec::new(),
            holds_json: false,
        };
        for term in &core.group_by {
            let position = term
                .span
                .of(&sql.text)
                .parse::<usize>()
                .ok()
                .and_then(|position| core.results.get(position.checked_sub(1)?)?.expr());
            let alias = term
                .column()
                .filter(|name| name.table.is_none() && merger.resolve(name).is_none())
                .and_then(|name| aliased(core, &name.name));
            let items = &position.or(alias).unwrap_or(term).items;
            let name = merger.add("group", merger.text(items).to_owned(), Some(items), true)?;
            merger.edits.push((term.span, name.clone()));
            merger.groups.push((items, name));
        }
        Ok(merger)
    }

    fn text(&self, items: &[Item]) -> &'a str {
        span_of(items).of(&self.sql.text)
    }

    /// The item of the `FROM` that a column belongs to, and the column.
    fn resolve(&self, name: &ColumnName) -> Option<(usize, &Column)> {
        let reaches = |item: &usize| {
            name.table.as_ref().is_none_or(|table| {
                self.core.from[*item].label().is_some_and(|label| label.eq_ignore_ascii_case(table))
            })
        };
        (0..self.tables.len())
            .filter(reaches)
            .find_map(|item| Some((item, self.tables[item].as_ref()?.column(&name.name)?)))
    }

    /// Adds a partial column that compares as `like` does, and gives its name.
    fn add(&mut self, role: &str, value: String, like: Option<&[Item]>, is_grouped: bool) -> Result<String, String> {
        let typed = like.map_or(Some(Column::default()), |items| self.typing(items));
        let typed = typed.ok_or_else(|| format!("rowmill cannot tell how `{value}` compares"))?;
        // A collation that is written out reaches further than a column's does.
        let is_collated = like.is_some_and(|items| items.iter().any(|item| item.any(&|item| item.is("COLLATE"))));
        let collate = typed
            .collation
            .as_ref()
            .filter(|_| is_collated)
            .map(|name| format!(" COLLATE {}", crate::base::quote::ident(name)))
            .unwrap_or_default();
        if let Some(known) = self.columns.iter().find(|known| known.value == value && known.is_grouped == is_grouped) {
            return Ok(known.column.name.clone() + &collate);
        }
        let makes_json =
            |item: &Item| item.is("->") || matches!(&item.kind, ItemKind::Call(call) if call.name.starts_with("json"));
        self.holds_json |= like.is_some_and(|items| items.iter().any(|item| item.any(&makes_json)));
        let mut name = format!("{role}_{}", self.columns.len() + 1);
        while self.sql.text.to_lowercase().contains(&name) {
            name.push('_');
        }
        self.columns.push(PartialColumn { column: Column { name: name.clone(), ..typed }, value, is_grouped });
        Ok(name + &collate)
    }

    /// A column with the affinity and collation that SQLite gives an expression.
    fn typing(&self, items: &[Item]) -> Option<Column> {
        let collates = |item: &Item| item.any(&|item| item.is("COLLATE"));
        match items {
            [Item { kind: ItemKind::Column(name), .. }] => self
                .resolve(name)
                .map(|(_, column)| column.clone())
                .or_else(|| self.has_plain_functions().then(Column::default)),
            [Item { kind: ItemKind::Group(list), .. }] if list.len() == 1 => self.typing(&list[0].items),
            [Item { kind: ItemKind::Subquery(_) | ItemKind::Group(_), .. }] => None,
            [operand, collate, name] if collate.is("COLLATE") && !self.sql.dialect.is_postgres() => {
                let collation = Some(crate::base::quote::unquote(self.text(std::slice::from_ref(name))).to_uppercase());
                Some(Column { collation, ..self.typing(std::slice::from_ref(operand))? })
            }
            _ if items.iter().any(collates) => None,
            [plus, operand] if plus.is("+") => {
                Some(Column { collation: self.typing(std::slice::from_ref(operand))?.collation, ..Column::default() })
            }
            [Item { kind: ItemKind::Call(call), .. }] if call.name == "cast" && !self.sql.dialect.is_postgres() => {
                let inside = &call.arguments.first()?.items;
                let keyword = inside.iter().position(|item| item.is("AS"))?;
                let operand = &inside[..keyword];
                // Without the `AS`, since a comment after it could hold the name of a type.
                let declared = &inside[keyword + 1..];
                if declared.is_empty() {
                    return None;
                }
                // A numeric column would turn the 1.0 that `CAST(… AS NUMERIC)` can give into 1.
                let affinity =
                    Some(Affinity::of(self.text(declared))).filter(|affinity| *affinity != Affinity::Numeric)?;
                Some(Column { affinity, collation: self.typing(operand)?.collation, ..Column::default() })
            }
            _ => {
                let has_collation = |item: &Item| {
                    item.column()
                        .and_then(|name| self.resolve(name))
                        .is_some_and(|(_, column)| column.collation.is_some())
                };
                // PostgreSQL carries a column's collation through functions and operators.
                (!self.sql.dialect.is_postgres() || !items.iter().any(|item| item.any(&has_collation)))
                    .then(Column::default)
            }
        }
    }

    /// Whether a column that is no table's must be a function's, such as `unnest`, with no collation to pass on.
    fn has_plain_functions(&self) -> bool {
        let is_plain = |(item, table): (&FromItem, &Option<Rc<Table>>)| match (&item.relation, table) {
            (_, Some(table)) => table.columns.iter().all(|column| column.collation.is_none()),
            (Relation::Table { arguments, .. }, None) => !arguments.is_empty(),
            (Relation::Query(_), None) => false,
        };
        self.sql.dialect.is_postgres() && self.core.from.iter().zip(&self.tables).all(is_plain)
    }

    /// `sees_aliases` where a bare name may be that of a result.
    pub fn rewrite(&mut self, expr: &'a Expr, sees_aliases: bool) -> Result<(), String> {
        let mut items = expr.items.as_slice();
        while let [item, rest @ ..] = items {
            let before = expr.items[..expr.items.len() - items.len()].last();
            if let Some((length, name)) = self.group_at(before, items) {
                self.edits.push((span_of(&items[..length]), name));
                items = &items[length..];
                continue;
            }
            match &item.kind {
                ItemKind::Call(call) if call.is_window => return Err("it has a window function".to_owned()),
                ItemKind::Call(call) if call.is_aggregate() || self.catalog.is_aggregate(&call.name) => {
                    let merged = self.aggregate(call, item)?;
                    self.edits.push((item.span, merged));
                }
                ItemKind::Call(call) => call.arguments.iter().try_for_each(|expr| self.rewrite(expr, sees_aliases))?,
                ItemKind::Group(list) => list.iter().try_for_each(|expr| self.rewrite(expr, sees_aliases))?,
                ItemKind::Column(name) => self.bare_column(name, item, sees_aliases)?,
                _ => {}
            }
            items = rest;
        }
        Ok(())
    }

    /// The length and partial column of the `GROUP BY` term that starts here, if it is a whole operand.
    fn group_at(&self, before: Option<&Item>, items: &[Item]) -> Option<(usize, String)> {
        const PRODUCTS: [&str; 3] = ["*", "/", "%"];
        self.groups.iter().find_map(|(term, name)| {
            let here = items.get(..term.len())?;
            let is_product = term.iter().all(|item| !matches!(item.kind, ItemKind::Word(_)) || item.is_any(&PRODUCTS));
            let binds_first = |next: &Item| {
                is_product && (next.is_any(&PRODUCTS) || next.is_any(&["+", "-", "=", "<", ">", "<=", ">=", "<>"]))
            };
            let is_whole = (term.len() == 1 && !matches!(term[0].kind, ItemKind::Literal))
                || (before.is_none() && items.get(term.len()).is_none_or(binds_first));
            (self.are_same(term, here) && is_whole).then(|| (term.len(), name.clone()))
        })
    }

    /// Whether two expressions differ only in their layout, and in how they name their columns.
    fn are_same(&self, one: &[Item], other: &[Item]) -> bool {
        let place = |name| self.resolve(name).map(|(item, column)| (item, &column.name));
        let lists = |one: &[Expr], other: &[Expr]| {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| self.are_same(&one.items, &other.items))
        };
        one.len() == other.len()
            && one.iter().zip(other).all(|(one, other)| match (&one.kind, &other.kind) {
                _ if self.sql.dialect.same_tokens(one.span.of(&self.sql.text), other.span.of(&self.sql.text)) => true,
                (ItemKind::Column(one), ItemKind::Column(other)) => place(one).is_some() && place(one) == place(other),
                (ItemKind::Group(one), ItemKind::Group(other)) => lists(one, other),
                (ItemKind::Call(one), ItemKind::Call(other)) => {
                    one.name == other.name && !other.is_window && lists(&one.arguments, &other.arguments)
                }
                _ => false,
            })
    }

    /// A column outside every aggregate has one value in a group only if the group names a row of its table.
    fn bare_column(&mut self, name: &ColumnName, item: &'a Item, sees_aliases: bool) -> Result<(), String> {
        let Some((place, _)) = self.resolve(name) else {
            let is_constant = ["true", "false"].iter().any(|word| name.name.eq_ignore_ascii_case(word));
            // PostgreSQL has bare words of its own, as in `extract(epoch FROM …)`, and never takes one for text.
            let is_alias = self.tables.iter().all(Option::is_some)
                && (self.sql.dialect.is_postgres() || (sees_aliases && aliased(self.core, &name.name).is_some()));
            return if is_constant || is_alias {
                Ok(())
            } else {
                Err(format!("rowmill cannot tell what `{}` is", name.name))
            };
        };
        let is_grouped = |key: &String| {
            let mut grouped =
                self.groups.iter().filter_map(|(term, _)| self.resolve(term[0].column().filter(|_| term.len() == 1)?));
            grouped.any(|(item, column)| item == place && column.name == *key && column.not_null)
        };
        if !self.tables[place].iter().flat_map(|table| table.unique_keys()).any(|key| key.iter().all(is_grouped)) {
            return Err(format!("`{}` is neither grouped nor aggregated", name.name));
        }
        let items = std::slice::from_ref(item);
        let column = self.add("group", self.text(items).to_owned(), Some(items), true)?;
        self.edits.push((
            item.span,
            if self.sql.dialect.is_postgres() { format!("(array_agg({column}))[1]") } else { column },
        ));
        Ok(())
    }

    fn aggregate(&mut self, call: &'a Call, item: &Item) -> Result<String, String> {
        let name = call.name.as_str();
        let is_postgres = self.sql.dialect.is_postgres();
        let whole = item.span.of(&self.sql.text);
        let argument = call.arguments.first().map(|argument| argument.items.as_slice()).unwrap_or_default();
        if !["count", "sum", "total", "avg", "min", "max"].contains(&name)
            || argument.iter().any(|item| item.is("ORDER"))
        {
            return Err(format!("`{name}` cannot be merged from parts"));
        }
        let is_distinct = argument.first().is_some_and(|first| first.is("DISTINCT"));
        let argument = if argument.first().is_some_and(|first| first.is_any(&["DISTINCT", "ALL"])) {
            &argument[1..]
        } else {
            argument
        };
        // With no schema at hand, the engine has not yet said so.
        if argument.is_empty() && (name != "count" || is_distinct) {
            return Err(format!("`{whole}` has no argument"));
        }
        let condition = call.trailing.first().map(|filter| self.text(&filter.items[1..]));
        let filter = condition.map(|condition| format!(" FILTER (WHERE {condition})")).unwrap_or_default();
        // PostgreSQL widens the type at each sum, and the merge must give that of the first.
        let ty = if is_postgres { self.types(&format!("SELECT {whole} FROM {}", self.rows))?.pop() } else { None };
        let cast = |value: String| ty.as_ref().map_or(value.clone(), |ty| format!("CAST({value} AS {ty})"));
        let mut part = |role: &str, value: String, like| self.add(role, value, like, false);
        Ok(match name {
            "min" | "max" => format!("{name}({})", part(name, whole.to_owned(), Some(argument))?),
            _ if is_distinct => {
                let value = self.text(argument);
                let value =
                    condition.map_or(value.to_owned(), |condition| format!("CASE WHEN {condition} THEN {value} END"));
                format!("{name}(DISTINCT {})", self.add("distinct", value, Some(argument), true)?)
            }
            "count" => cast(format!("coalesce(sum({}), 0)", part(name, whole.to_owned(), None)?)),
            "avg" => {
                let value = self.text(argument);
                let sum =
                    if is_postgres { format!("sum({})", cast(value.to_owned())) } else { format!("total({value})") };
                let sum = self.add("sum", sum + &filter, None, false)?;
                let count = self.add("count", format!("count({value}){filter}"), None, false)?;
                format!("(sum({sum}) / nullif(sum({count}), 0))")
            }
            _ => cast(format!("{name}({})", part(name, whole.to_owned(), None)?)),
        })
    }

    fn types(&self, query: &str) -> Result<Vec<String>, String> {
        self.catalog.result_types(query).map_err(|error| error.message)
    }

    /// The definitions of the partial columns, and the query that gives them.
    pub fn partial(&self) -> Result<(String, String), String> {
        let values: Vec<_> = self.columns.iter().map(|partial| partial.value.as_str()).collect();
        let grouped: Vec<_> = (1..)
            .zip(&self.columns)
            .filter(|(_, partial)| partial.is_grouped)
            .map(|(position, _): (usize, _)| position.to_string())
            .collect();
        let group_by = if grouped.is_empty() { String::new() } else { format!("\nGROUP BY {}", grouped.join(", ")) };
        let query = format!("SELECT {}\nFROM {}{group_by}", values.join(", "), self.rows);
        let mut types = self.types(&query)?.into_iter();
        let define = |PartialColumn { column, .. }: &PartialColumn| {
            let declared_type = types.next().unwrap_or_else(|| column.declared_type.clone());
            Column { declared_type, ..column.clone() }.definition_as(self.sql.dialect, &column.name)
        };
        Ok((self.columns.iter().map(define).collect::<Vec<_>>().join(", "), query))
    }
}
