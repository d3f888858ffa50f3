//! Moves the `ORDER BY` and `LIMIT` of SQLite's `UPDATE` or `DELETE` into a subquery, as SQLite itself does in the builds
//! that have them.

use crate::analyse::Context;
use crate::base::span::Span;
use crate::catalog::key::Key;
use crate::dialect::Dialect;
use crate::sql::tree::Change;
use crate::sql::{Edit, Sql};

pub(super) fn edits(context: &Context, sql: &Sql, change: &Change) -> Option<Vec<Edit>> {
    let rows = change.rows().filter(|rows| !change.is_insert() && !rows.limit.is_empty())?;
    let core = &rows.cores[0];
    if sql.dialect != Dialect::Sqlite || core.from.len() > 1 || change.returning.is_some() {
        return None;
    }
    let table = context.table(change.target.table()?).ok()?;
    if change.ctes.iter().any(|cte| cte.name.eq_ignore_ascii_case(&table.name)) {
        return None;
    }
    let key = Key::of_rows(&table)?.columns("");
    let target = &sql.text[change.target.span.start..change.target.hint.end];
    Some(vec![
        Edit::new(Span::at(core.condition_at), format!("\nWHERE ({key}) IN (SELECT {key} FROM {target}")),
        Edit::new(Span::at(rows.span.end), ")".to_owned()),
    ])
}
