//! Parts `WITH d AS (DELETE … RETURNING …) INSERT … FROM d GROUP BY …` into the `INSERT` and then the `DELETE`, with the
//! condition as the step's filter. That is the form in which an aggregate can be split.

use crate::analyse::{Context, Source, source};
use crate::base::span::Span;
use crate::sql::tree::{Expr, ItemKind, Output, Verb, WithPart};
use crate::sql::{Edit, Sql, outline};

pub(super) fn rewrite(context: &mut Context, source: &mut Source, block: &Sql) -> Option<Sql> {
    let [statement] = block.dialect.statements(&block.text)[..] else { return None };
    let parts = outline::writing_with(block, statement).ok()?;
    let [WithPart { name: Some(name), columns, change: delete }, WithPart { change: insert, .. }] = parts.as_slice()
    else {
        return None;
    };
    let (Verb::Delete { rows: deleted }, Verb::Insert { query: Some(query), .. }) = (&delete.verb, &insert.verb) else {
        return None;
    };
    let ([deleted], [core]) = (deleted.cores.as_slice(), query.cores.as_slice()) else { return None };
    let ([target], [item]) = (deleted.from.as_slice(), core.from.as_slice()) else { return None };

    let is_own_column = |output: &Output| match output {
        Output::All { .. } => true,
        Output::Value { expr, alias } => alias.is_none() && expr.column().is_some(),
    };
    let is_aggregate =
        |expr: &Expr| expr.any(&|item| matches!(&item.kind, ItemKind::Call(call) if call.is_aggregate()));
    let aggregates = !core.group_by.is_empty() || core.results.iter().filter_map(Output::expr).any(is_aggregate);
    let table = &source.table;
    let tokens = block.tokens();
    let is_use = |position: &usize| {
        block.dialect.names(tokens[*position].text).contains(name)
            && !tokens.get(position + 1).is_some_and(|next| next.is("."))
    };
    let is_plain = context.catalog.table(target.table()?)? == *table
        && target.alias.is_none()
        && columns.is_empty()
        && insert.ctes.is_empty()
        && item.table().is_some_and(|used| used.schema.is_none() && used.name == *name)
        && (0..tokens.len()).filter(is_use).count() == 2
        && delete.returning.as_ref()?.results.iter().all(is_own_column)
        && core.results.iter().all(|output| output.expr().is_some());
    // A row that stays must not be counted.
    let may_keep_rows =
        table.has_child_tables || table.routines.iter().any(|routine| routine.is_before || routine.is_rule);
    if !aggregates || !is_plain || may_keep_rows || source.filter().is_some() {
        return None;
    }
    context.catalog.validate(statement.of(&block.text)).ok()?;
    if let Some(condition) = &deleted.condition {
        source.filters.each_batch = Some(source::filter(context, table, &block.part(condition.span)).ok()?);
    }
    let alias = if item.alias.is_some() { String::new() } else { format!(" AS {}", block.dialect.ident(name)) };
    Some(block.edited(vec![
        Edit::new(Span::new(statement.start, insert.head.start), String::new()),
        Edit::new(item.span, format!("{}{alias}", table.sql())),
        Edit::new(Span::at(statement.end), format!(";\nDELETE FROM {}", table.sql())),
    ]))
}
