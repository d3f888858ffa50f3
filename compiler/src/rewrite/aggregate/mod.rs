//! Splits a query that groups or aggregates into two layers: partial aggregates for each batch, and one merge.

mod merge;

use self::merge::Merger;
use crate::base::span::Span;
use crate::catalog::Catalog;
use crate::generate::PARTIALS;
use crate::sql::Sql;
use crate::sql::tree::{Expr, ItemKind, Output, Query, Statement};

pub(crate) struct Split {
    pub definitions: String,
    /// Not yet bounded.
    pub partial: Sql,
    pub merge: String,
}

/// The error says what cannot be split.
pub(crate) fn split(catalog: &dyn Catalog, sql: &Sql, statement: &Statement) -> Result<Split, String> {
    let (query, has_ctes, has_upsert) = match statement {
        Statement::Select(query) => (&**query, false, false),
        Statement::Change(change) => {
            let has_upsert =
                matches!(&change.verb, crate::sql::tree::Verb::Insert { upserts, .. } if !upserts.is_empty());
            (change.rows().ok_or("it has no query")?, !change.ctes.is_empty(), has_upsert)
        }
    };
    let core = &query.cores[0];
    let is_several = |term: &Expr| matches!(&term.items[0].kind, ItemKind::Call(call) if ["rollup", "cube"].contains(&call.name.as_str()));
    match () {
        () if query.compound.is_some() => return Err("it has a set operator".to_owned()),
        () if has_ctes || !query.ctes.is_empty() => return Err("it has a WITH clause".to_owned()),
        () if !core.windows.is_empty() || !core.distinct_on.is_empty() => {
            return Err("it has a WINDOW or DISTINCT ON clause".to_owned());
        }
        () if core.group_by.iter().any(is_several) => return Err("it has ROLLUP or CUBE".to_owned()),
        () => {}
    }
    let end = core.condition.as_ref().map_or(core.condition_at, |condition| condition.span.end);
    let rows = Span::new(core.from.first().ok_or("it has no FROM")?.span.start, end);
    let mut merger = Merger::new(catalog, sql, core, rows.of(&sql.text))?;
    rewrite(&mut merger, query)?;
    // Without a clause between them, SQLite would take `ON CONFLICT` for the start of a join's condition.
    merger.edits.push((rows, if has_upsert { format!("{PARTIALS} WHERE true") } else { PARTIALS.to_owned() }));
    let (definitions, partial) = merger.partial()?;
    let merge = sql.edited(merger.edits);
    if merger.holds_json
        && !sql.dialect.is_postgres()
        && merge.tokens().windows(2).any(|call| call[0].text.to_lowercase().starts_with("json") && call[1].is("("))
    {
        return Err("JSON would pass from one layer to the other as plain text".to_owned());
    }
    Ok(Split { definitions, partial: Sql::generated(sql.dialect, &partial, sql.locate(query.span)), merge: merge.text })
}

fn rewrite<'a>(merger: &mut Merger<'a>, query: &'a Query) -> Result<(), String> {
    let core = &query.cores[0];
    for output in &core.results {
        let Output::Value { expr, .. } = output else { return Err("it selects `*`".to_owned()) };
        merger.rewrite(expr, false)?;
    }
    core.having.iter().try_for_each(|having| merger.rewrite(having, true))?;
    let names_result = |expr: &Expr| {
        let bare = expr.items[0]
            .column()
            .filter(|name| name.table.is_none() && expr.items.get(1).is_none_or(|next| next.is("COLLATE")));
        bare.is_some_and(|name| merge::aliased(core, &name.name).is_some())
    };
    let mut orderings = query.order_by.iter().map(|ordering| &ordering.expr).filter(|expr| !names_result(expr));
    orderings.try_for_each(|expr| merger.rewrite(expr, true))
}
