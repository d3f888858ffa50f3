//! Statements that are all about the rows which the last of them deletes or updates, as a copy or the removal of children is. Their
//! common condition becomes the step's filter, so that each batch picks its rows once, and an index can find them.

use super::Form;
use crate::base::span::Span;
use crate::catalog::{Catalog, Table};
use crate::effects::Effects;
use crate::plain_sql::layout;
use crate::sql::tree::{Change, Expr, FromItem, ItemKind, Statement};
use crate::sql::{Edit, Sql, outline};

/// `FROM TABLE WHERE CONDITION`, as the last statement has it.
struct PickedRows<'a> {
    table: &'a Table,
    /// The table's name and the condition, as they are written.
    name: &'a str,
    condition: &'a str,
}

pub(super) fn with_filter(catalog: &dyn Catalog, statements: &[Sql]) -> Option<Form> {
    let (last, earlier) = statements.split_last()?;
    let dialect = last.dialect;
    let change = change_of(last).filter(|change| !change.is_insert())?;
    let (item, condition) = only_table(&change)?;
    if condition.any(&|item| matches!(item.kind, ItemKind::Subquery(_))) {
        return None;
    }
    let table = catalog.table(item.table()?)?;
    let picked =
        PickedRows { table: &table, name: item.table()?.span.of(&last.text), condition: condition.span.of(&last.text) };
    let mut texts = Vec::new();
    for sql in earlier {
        texts.push(picked.for_batch(catalog, sql).filter(|_| picked.stay_the_same(catalog, sql))?);
    }
    let keyword = last.tokens().into_iter().rfind(|token| token.span.end <= condition.span.start)?;
    texts.push(format!("{}{}", last.text[..keyword.span.start].trim_end(), &last.text[condition.span.end..]));
    let source = layout::line(&format!("source {}", picked.name));
    Some(vec![
        source
            + &layout::expressions(dialect, "filter", &[picked.condition])
            + &layout::statements(dialect, "each chunk", &texts),
    ])
}

fn change_of(sql: &Sql) -> Option<Box<Change>> {
    match outline::statement(sql, sql.whole()).ok()? {
        Statement::Change(change) if change.ctes.is_empty() => Some(change),
        _ => None,
    }
}

/// The table and the condition of a change that takes its rows from one table, under its own name.
fn only_table(change: &Change) -> Option<(&FromItem, &Expr)> {
    let rows = change.rows().filter(|rows| rows.limit.is_empty() && rows.ctes.is_empty())?;
    let [core] = rows.cores.as_slice() else { return None };
    let [item] = core.from.as_slice() else { return None };
    if item.alias.is_none() { Some((item, core.condition.as_ref()?)) } else { None }
}

impl PickedRows<'_> {
    /// A statement as a batch of these rows runs it. Absent if it is not about them alone.
    fn for_batch(&self, catalog: &dyn Catalog, sql: &Sql) -> Option<String> {
        let dialect = sql.dialect;
        let change = change_of(sql)?;
        if let Some((item, condition)) = only_table(&change)
            && catalog.table(item.table()?).is_some_and(|table| *table == *self.table)
        {
            return if dialect.same_tokens(condition.span.of(&sql.text), self.condition) {
                Some(sql.text.clone())
            } else {
                None
            };
        }
        let subquery_end = format!("FROM {} WHERE {})", self.name, self.condition);
        let tokens = sql.tokens();
        let mut windows = tokens.windows(dialect.significant_tokens(&subquery_end).len());
        let found = windows.find(|found| {
            found[0].is("FROM")
                && dialect.same_tokens(found[0].span.to(found[found.len() - 1].span).of(&sql.text), &subquery_end)
        })?;
        let rows = Span::new(found[1].span.start, found[found.len() - 1].span.start);
        Some(sql.edited(vec![Edit::new(rows, format!("{{{{ chunk }}}} AS {}", dialect.ident(&self.table.name)))]).text)
    }

    /// Whether the condition is true of the same rows after a statement as before it.
    fn stay_the_same(&self, catalog: &dyn Catalog, sql: &Sql) -> bool {
        let effects = Effects::of_text(catalog, sql, true);
        let names = sql.dialect.names(self.condition);
        let columns: Vec<_> = names.iter().filter_map(|name| self.table.column(name)).collect();
        let mut own_writes = effects.writes.iter().filter(|write| write.table.overlaps(self.table));
        effects.opaque_code.is_empty()
            && names.iter().all(|name| catalog.functions(&name.to_lowercase()).is_empty())
            && own_writes.all(|write| write.is_update() && !columns.iter().any(|column| write.updates(&column.name)))
    }
}
