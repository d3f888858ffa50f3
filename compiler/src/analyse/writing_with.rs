//! Takes a statement whose `WITH` changes rows apart, so that the rules can judge each change. It still runs whole, with
//! the batch's bounds on each part that names the source.

use std::rc::Rc;

use super::Context;
use crate::catalog::{Column, Table};
use crate::effects::{OutlinedStatement, Part, ReturnedColumn, ReturnedRows, Whole};
use crate::job::StepAction;
use crate::sql::Sql;
use crate::sql::tree::{Change, Output, Statement, Verb, WithPart};

pub(super) fn statements(context: &Context, sql: &Sql, parts: Vec<WithPart>) -> Vec<OutlinedStatement> {
    let source = match &context.step().action {
        StepAction::Chunked(clauses) => context.catalog.table(&clauses.source.table),
        _ => None,
    };
    let mut returned = Vec::new();
    let mut statements = Vec::new();
    for WithPart { name, columns: names, change } in parts {
        let part = Part { whole: Whole::WritingWith(returned.clone()), is_first: statements.is_empty() };
        if let Some(name) = name {
            let mut columns = returned_columns(context, &change, source.as_ref());
            for (column, name) in columns.iter_mut().zip(names) {
                column.name = name;
            }
            returned.push(ReturnedRows { name, columns });
        }
        statements.push(OutlinedStatement {
            sql: sql.clone(),
            outline: Statement::Change(Box::new(change)),
            part: Some(part),
        });
    }
    statements
}

fn returned_columns(context: &Context, change: &Change, source: Option<&Rc<Table>>) -> Vec<ReturnedColumn> {
    let Some(target) = change.target.table().and_then(|name| context.catalog.table(name)) else { return Vec::new() };
    let is_target = |label: &Option<String>| label.is_none() || label.as_deref() == change.target.label();
    let returned = |name: &str, own: Option<&Column>| ReturnedColumn {
        name: name.to_owned(),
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
