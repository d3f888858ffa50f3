//! Finds the tables that a step makes, and those whose rows it copies.

use std::collections::BTreeSet;

use super::script::Script;
use crate::base::span::Span;
use crate::catalog::{Catalog, TableKind};
use crate::job::{Step, StepAction, Work};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::mentions::{self, WriteVerb as TargetAction};
use crate::sql::tree::{FromItem, Query, Relation, Statement};
use crate::sql::{Sql, TableName, outline};

/// The tables that a step makes.
pub fn created_tables(step: &Step<Sql>) -> Vec<TableName> {
    let Some(block) = step.action.ddl_block() else { return Vec::new() };
    let mut tables = Vec::new();
    for sql in block.statements() {
        match ddl::classify(&sql) {
            StatementKind::CreateTable(made, _) => tables.push(made),
            StatementKind::Rows => {
                let targets = mentions::targets(sql.dialect, &sql.tokens()).into_iter();
                tables
                    .extend(targets.filter(|target| target.action == TargetAction::Create).map(|target| target.table));
            }
            _ => {}
        }
    }
    tables
}

/// The tables whose rows a step puts into another table, or into a file.
pub fn copied_tables(catalog: &dyn Catalog, step: &Step<Sql>) -> Vec<TableName> {
    match &step.action {
        StepAction::Check(_) | StepAction::Alter(_) | StepAction::Rebuild(_) | StepAction::Undo(_) => Vec::new(),
        StepAction::Once(block) => copied_by_block(catalog, block, None),
        StepAction::Chunked(clauses) => match &clauses.work {
            Work::Each(block) => copied_by_block(catalog, block, Some(&clauses.source.table)),
            Work::Pipe(pipe) => copied_by_block(catalog, &pipe.write, Some(&clauses.source.table)),
            Work::DeleteWithChildren(_) => Vec::new(),
            Work::Move { children, .. } => {
                children.iter().map(|child| &child.child).chain([&clauses.source.table]).cloned().collect()
            }
        },
    }
}

/// Any copy in a chunked step counts as one of its `source` too.
fn copied_by_block(catalog: &dyn Catalog, block: &Sql, source: Option<&TableName>) -> Vec<TableName> {
    let script = Script::of(catalog, block);
    let mut tables = Vec::new();
    for queried in script.statements.iter().filter_map(copied_by_statement) {
        tables.extend(source.cloned());
        tables.extend(queried);
    }
    for code in script.opaque_code.iter().filter(|code| code.has_any(&["INSERT", "MERGE", "CREATE", "COPY"])) {
        let named = catalog.tables().into_iter().filter(|table| code.has_any(&[&table.name]));
        tables.extend(source.cloned());
        tables.extend(named.map(|table| table.sibling(&table.name)));
    }
    with_tables_behind_views(catalog, tables)
}

/// The tables that a statement takes rows from, if it is one that copies rows.
fn copied_by_statement(sql: &Sql) -> Option<Vec<TableName>> {
    let part = match ddl::classify(sql) {
        StatementKind::CreateTable(_, Some(query)) => query,
        StatementKind::Rows | StatementKind::Bulk => sql.whole(),
        _ => return None,
    };
    let mut tables = Vec::new();
    match outline::statement(sql, part) {
        Ok(Statement::Select(query)) if part != sql.whole() => add_queried_tables(&query, &mut tables),
        Ok(Statement::Change(change)) if change.is_insert() => {
            for query in change.ctes.iter().map(|cte| &cte.query).chain(change.rows()) {
                add_queried_tables(query, &mut tables);
            }
        }
        Ok(_) => return None,
        Err(_) => return copied_by_tokens(sql, part),
    }
    Some(tables)
}

/// The same for a part of a statement that cannot be outlined: every name that it does not fill.
fn copied_by_tokens(sql: &Sql, part: Span) -> Option<Vec<TableName>> {
    let tokens = sql.dialect.significant(&sql.text, part);
    let mut filled = mentions::targets(sql.dialect, &tokens);
    filled.retain(|target| matches!(target.action, TargetAction::Insert | TargetAction::Create));
    if filled.is_empty() && part == sql.whole() && !tokens.first()?.is("COPY") {
        return None;
    }
    let names = mentions::mentions(sql.dialect, &tokens).into_iter().map(|mention| mention.name);
    Some(names.filter(|name| filled.iter().all(|target| target.table.span != name.span)).collect())
}

fn with_tables_behind_views(catalog: &dyn Catalog, mut tables: Vec<TableName>) -> Vec<TableName> {
    let mut seen = BTreeSet::new();
    let mut next = 0;
    while let Some(name) = tables.get(next) {
        if let Some(view) = catalog.table(name)
            && let TableKind::View(text) = &view.kind
            && seen.insert(view.sql())
        {
            match ddl::view(view.dialect, text) {
                Ok(query) => add_queried_tables(&query, &mut tables),
                Err(_) => {
                    let tokens = view.dialect.significant(text, Span::new(0, text.len()));
                    tables.extend(mentions::mentions(view.dialect, &tokens).into_iter().map(|mention| mention.name));
                }
            }
        }
        next += 1;
    }
    tables
}

fn add_queried_tables(query: &Query, tables: &mut Vec<TableName>) {
    for cte in &query.ctes {
        add_queried_tables(&cte.query, tables);
    }
    for FromItem { relation, .. } in query.cores.iter().flat_map(|core| &core.from) {
        match relation {
            Relation::Table { name, .. } => tables.push(name.clone()),
            Relation::Query(inner) => add_queried_tables(inner, tables),
        }
    }
}
