//! Takes a statement whose `WITH` changes rows apart, so that the rules can judge each change. It still runs whole, with
//! the batch's bounds on each part that names the source.

use std::rc::Rc;

use super::Context;
use crate::catalog::{Column, Table};
use crate::effects::{OutlinedStatement, Part, ReturnedColumn, ReturnedRows, ReturnedValue, Whole};
use crate::job::StepAction;
use crate::sql::Sql;
use crate::sql::tree::{Change, Expr, Output, Statement, Verb, WithPart};

pub(super) fn statements(context: &Context, sql: &Sql, parts: Vec<WithPart>) -> Vec<OutlinedStatement> {
    let source = match &context.step().action {
        StepAction::Chunked(clauses) => context.catalog.table(&clauses.source.table),
        _ => None,
    };
    let mut returned = Vec::new();
    let mut statements = Vec::new();
    for WithPart { name, columns: names, change } in parts {
        let values = returned_values(context, &change, &returned).unwrap_or_default();
        let part =
            Part { whole: Whole::WritingWith { returned: returned.clone(), values }, is_first: statements.is_empty() };
        if let Some(name) = name {
            let mut columns = returned_columns(context, &change, source.as_ref());
            for (column, name) in columns.iter_mut().zip(names) {
                column.name = name;
            }
            let table = change
                .target
                .table()
                .and_then(|name| context.catalog.table(name))
                .map(|table| table.sql())
                .unwrap_or_default();
            returned.push(ReturnedRows { name, table, columns });
        }
        statements.push(OutlinedStatement {
            sql: sql.clone(),
            outline: Statement::Change(Box::new(change)),
            part: Some(part),
        });
    }
    statements
}

/// The values that a change takes as they are from what is `returned`, through its outermost `FROM`.
fn returned_values(context: &Context, change: &Change, returned: &[ReturnedRows]) -> Option<Vec<ReturnedValue>> {
    let target = context.catalog.table(change.target.table()?)?;
    let [core] = change.rows()?.cores.as_slice() else { return None };
    let given: Vec<(String, &Expr)> = match &change.verb {
        Verb::Update { assignments, .. } => {
            assignments.iter().map(|set| (set.columns[0].clone(), &set.value)).collect()
        }
        Verb::Insert { columns, upserts, .. } if upserts.iter().all(|upsert| upsert.assignments.is_empty()) => {
            let all = || target.visible_columns().map(|column| column.name.clone()).collect();
            let names: Vec<_> = if columns.is_empty() { all() } else { columns.clone() };
            names.into_iter().zip(core.results.iter().map_while(Output::expr)).collect()
        }
        _ => return None,
    };
    let has_shared_columns = core.from.iter().any(|item| item.natural || !item.using.is_empty());
    let value = |(column, expr): (String, &Expr)| {
        let name = expr.column().filter(|name| name.table.is_some() || !has_shared_columns)?;
        let mut items = core.from.iter().filter(|item| name.table.is_none() || name.table.as_deref() == item.label());
        items.find_map(|item| {
            let table = item.table().filter(|table| table.schema.is_none())?;
            let rows = returned.iter().find(|rows| rows.name == table.name)?;
            let from_column = rows.columns.iter().find(|own| own.name == name.name)?.own_column.clone()?;
            Some(ReturnedValue { column: column.clone(), from_table: rows.table.clone(), from_column })
        })
    };
    Some(given.into_iter().filter_map(value).collect())
}

fn returned_columns(context: &Context, change: &Change, source: Option<&Rc<Table>>) -> Vec<ReturnedColumn> {
    let Some(target) = change.target.table().and_then(|name| context.catalog.table(name)) else { return Vec::new() };
    let is_target = |label: &Option<String>| label.is_none() || label.as_deref() == change.target.label();
    let returned = |name: &str, own: Option<&Column>| ReturnedColumn {
        name: name.to_owned(),
        own_column: own.map(|own| own.name.clone()),
        source_column: own.zip(source).and_then(|(own, source)| source_column(context, change, &target, own, source)),
    };
    let mut columns = Vec::new();
    for output in change.returning.iter().flat_map(|returning| &returning.results) {
        match output {
            Output::All { table } if is_target(table) => {
                columns.extend(target.visible_columns().map(|column| returned(&column.name, Some(column))));
            }
            // The columns after these have no known place.
            Output::All { .. } => break,
            Output::Value { expr, .. } => {
                let own =
                    expr.column().filter(|name| is_target(&name.table)).and_then(|name| target.column(&name.name));
                columns.push(returned(output.name().unwrap_or_default(), own));
            }
        }
    }
    columns
}

/// The column of the source row that a column of the target equals, once a change has been made.
fn source_column(context: &Context, change: &Change, target: &Table, own: &Column, source: &Table) -> Option<String> {
    if target.routines.iter().any(|routine| routine.is_before && (routine.on_insert || routine.on_update))
        || own.generated_from.is_some()
    {
        return None;
    }
    match &change.verb {
        Verb::Update { assignments, .. } if assignments.iter().any(|set| set.columns.contains(&own.name)) => None,
        Verb::Update { .. } | Verb::Delete { .. } if target == source => Some(own.name.clone()),
        Verb::Update { .. } | Verb::Delete { .. } => None,
        Verb::Insert { columns, query, upserts } => {
            let [core] = query.as_ref()?.cores.as_slice() else { return None };
            let position = match columns.as_slice() {
                [] => target.visible_columns().position(|column| column.name == own.name)?,
                listed => listed.iter().position(|name| *name == own.name)?,
            };
            let is_plain = core.results.iter().all(|output| output.expr().is_some())
                && upserts.iter().all(|upsert| upsert.assignments.is_empty())
                && core.from.iter().all(|item| item.using.is_empty() && !item.natural);
            let is_source = |name| context.catalog.table(name).is_some_and(|table| *table == *source);
            let item = core.from.iter().find(|item| item.table().is_some_and(is_source))?;
            let name = core.results.get(position)?.expr()?.column()?;
            let column = source.column(&name.name).filter(|column| column.is_stored_exactly_in(own))?;
            let is_of_source = name.table.is_none() || name.table.as_deref() == item.label();
            if is_plain && is_of_source { Some(column.name.clone()) } else { None }
        }
    }
}
