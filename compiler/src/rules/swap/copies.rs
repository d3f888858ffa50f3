//! Finds the tables that a step makes, and those whose rows it copies.

use std::collections::BTreeSet;

use super::script::Script;
use crate::base::span::Span;
use crate::catalog::{Catalog, TableKind};
use crate::job::{Action, Pipe, Step, Work};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::mentions::{self, Action as Change};
use crate::sql::tree::{FromItem, Query, Relation, Statement};
use crate::sql::{Sql, TableName, outline};

/// The tables that a step makes.
pub fn created(step: &Step<Sql>) -> Vec<TableName> {
    let Action::Once(block) = &step.action else { return Vec::new() };
    let mut tables = Vec::new();
    for sql in block.statements() {
        match ddl::classify(&sql) {
            StatementKind::CreateTable(made, _) => tables.push(made),
            StatementKind::Rows => {
                let targets = mentions::targets(sql.dialect, &sql.tokens()).into_iter();
                tables.extend(targets.filter(|target| target.action == Change::Create).map(|target| target.table));
            }
            _ => {}
        }
    }
    tables
}

/// The tables whose rows a step puts into another table, or into a file.
pub fn copied(catalog: &dyn Catalog, step: &Step<Sql>) -> Vec<TableName> {
    let (block, source) = match &step.action {
        Action::Check(_) => return Vec::new(),
        Action::Once(block) => (block, None),
        Action::Walk(walk) => match &walk.work {
            Work::Each(block) | Work::Pipe(Pipe { write: block, .. }) => (block, Some(&walk.source.table)),
            Work::Move { children, .. } => {
                return children.iter().map(|child| &child.child).chain([&walk.source.table]).cloned().collect();
            }
        },
    };
    let script = Script::of(catalog, block);
    let mut tables = Vec::new();
    for read in script.statements.iter().filter_map(copied_by) {
        tables.extend(source.cloned().into_iter().chain(read));
    }
    for code in script.unread.iter().filter(|code| code.has_any(&["INSERT", "MERGE", "CREATE", "COPY"])) {
        let named = catalog.tables().into_iter().filter(|table| code.has_any(&[&table.name]));
        tables.extend(source.cloned().into_iter().chain(named.map(|table| table.sibling(&table.name))));
    }
    with_tables_behind_views(catalog, tables)
}

/// The tables that a statement takes rows from, if it is one that copies rows.
fn copied_by(sql: &Sql) -> Option<Vec<TableName>> {
    let part = match ddl::classify(sql) {
        StatementKind::CreateTable(_, Some(query)) => query,
        StatementKind::Rows | StatementKind::Bulk => sql.whole(),
        _ => return None,
    };
    let mut tables = Vec::new();
    match outline::statement(sql, part) {
        Ok(Statement::Select(query)) if part != sql.whole() => add_tables(&query, &mut tables),
        Ok(Statement::Change(change)) if change.is_insert() => {
            let ctes = change.ctes.iter().map(|cte| &cte.query);
            ctes.chain(change.rows()).for_each(|query| add_tables(query, &mut tables));
        }
        Ok(_) => return None,
        Err(_) => {
            let tokens = sql.dialect.significant(&sql.text, part);
            let targets = mentions::targets(sql.dialect, &tokens);
            let filled: Vec<_> =
                targets.iter().filter(|target| matches!(target.action, Change::Insert | Change::Create)).collect();
            if filled.is_empty() && part == sql.whole() && !tokens.first()?.is("COPY") {
                return None;
            }
            let names = mentions::mentions(sql.dialect, &tokens).into_iter().map(|mention| mention.name);
            tables.extend(names.filter(|name| filled.iter().all(|target| target.table.span != name.span)));
        }
    }
    Some(tables)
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
                Ok(query) => add_tables(&query, &mut tables),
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

fn add_tables(query: &Query, tables: &mut Vec<TableName>) {
    query.ctes.iter().for_each(|cte| add_tables(&cte.query, tables));
    for FromItem { relation, .. } in query.cores.iter().flat_map(|core| &core.from) {
        match relation {
            Relation::Table { name, .. } => tables.push(name.clone()),
            Relation::Query(inner) => add_tables(inner, tables),
        }
    }
}
