//! Turns an `UPDATE` or a `DELETE` of a simple view of PostgreSQL's into one of its table, as the server does.

use crate::analyse::Context;
use crate::base::span::Span;
use crate::catalog::TableKind;
use crate::sql::tree::{Change, Expr, ItemKind, Output};
use crate::sql::{Edit, Sql, ddl};

/// Absent unless the view shows some columns of one table under their own names, for the rows that pass a plain condition.
/// `statement` is the part of `sql` that has the change.
pub(super) fn edits(context: &Context, sql: &Sql, statement: Span, change: &Change) -> Option<Vec<Edit>> {
    let view = context.catalog.table(change.target.table()?)?;
    let TableKind::View(text) = &view.kind else { return None };
    if !sql.dialect.writes_through_views() || view.has_view_options || !view.routines.is_empty() || change.is_insert() {
        return None;
    }
    // The engine says whether it can be updated at all, and whether the statement keeps to its columns.
    context.catalog.validate(statement.of(&sql.text)).ok()?;
    let query = ddl::view(sql.dialect, text).ok()?;
    let core = &query.cores[0];
    let [item] = core.from.as_slice() else { return None };
    let table = context.catalog.table(item.table()?).filter(|table| table.kind == TableKind::Ordinary)?;
    let is_own_column = |output: &Output| {
        output.expr().and_then(Expr::column).is_some_and(|column| output.name() == Some(&column.name))
    };
    let label = change.target.label()?;
    // The view may have defaults of its own, and its whole row is not the table's.
    let tokens = sql.dialect.significant(&sql.text, Span::new(change.target.hint.end, statement.end));
    let needs_view = |position: usize| {
        let is_label = sql.dialect.names(tokens[position].text).iter().any(|name| name == label);
        let is_before_column = tokens.get(position + 1).is_some_and(|dot| dot.is("."))
            && !tokens.get(position + 2).is_some_and(|star| star.is("*"));
        tokens[position].is("DEFAULT") || (is_label && !is_before_column)
    };
    let is_plain = core.results.iter().all(is_own_column) && !table.has_child_tables && !table.has_row_security;
    if !is_plain || (0..tokens.len()).any(needs_view) {
        return None;
    }
    let label = sql.dialect.ident(label);
    let mut edits = vec![Edit::new(change.target.span.to(change.target.hint), format!("{} AS {label}", table.sql()))];
    let Some(condition) = &core.condition else { return Some(edits) };
    let view_sql = Sql::generated(sql.dialect, text, sql.block);
    let mut in_view = vec![
        Edit::new(Span::new(0, condition.span.start), String::new()),
        Edit::new(Span::new(condition.span.end, text.len()), String::new()),
    ];
    add_labels(condition, &|name| format!("{label}.{}", sql.dialect.ident(name)), &mut in_view)?;
    let condition = view_sql.edited(in_view).text;
    let rows = &change.rows()?.cores[0];
    match &rows.condition {
        Some(own) => {
            edits.push(Edit::new(Span::at(own.span.start), format!("({condition}) AND (")));
            edits.push(Edit::new(Span::at(own.span.end), ")".to_owned()));
        }
        None => edits.push(Edit::new(Span::at(rows.condition_at), format!("\nWHERE {condition}"))),
    }
    Some(edits)
}

/// Adds the edits that write each column of an expression anew. Absent if it has a subquery.
fn add_labels(expr: &Expr, labelled: &impl Fn(&str) -> String, edits: &mut Vec<Edit>) -> Option<()> {
    for item in &expr.items {
        match &item.kind {
            ItemKind::Subquery(_) => return None,
            ItemKind::Column(column) => edits.push(Edit::new(item.span, labelled(&column.name))),
            ItemKind::Group(list) => list.iter().try_for_each(|inner| add_labels(inner, labelled, edits))?,
            ItemKind::Call(call) => call.arguments.iter().try_for_each(|inner| add_labels(inner, labelled, edits))?,
            ItemKind::Literal | ItemKind::Null | ItemKind::Word(_) => {}
        }
    }
    Some(())
}
