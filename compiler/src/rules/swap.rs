//! Dropping, emptying or renaming a table that an earlier step copied: what the application wrote since vanishes.
//!
//! The copy may have been made by an earlier `run`, from another schema. So this goes by the steps' text, and asks the
//! catalog only which table a name means.

use std::collections::BTreeSet;

use super::Rule;
use crate::catalog::{self, Body, Catalog, TableKind};
use crate::diagnostic::{Diagnostic, Span};
use crate::effects::{constant_statement, words};
use crate::job::{Action, Pipe, Step, Work};
use crate::order::StepOrder;
use crate::sql::ddl::{self, Kinded};
use crate::sql::mentions::{self, Action as Change};
use crate::sql::plpgsql::{self, Role};
use crate::sql::tree::{FromItem, Query, Relation, Statement};
use crate::sql::{Dialect, Sql, TableName, outline};

/// What a block runs, in itself and in the `DO` blocks and functions that it calls.
#[derive(Default)]
struct Script {
    statements: Vec<Sql>,
    /// The text of the code that cannot be read, with the statement that runs it.
    unread: Vec<(String, Span)>,
    called: BTreeSet<String>,
}

/// A table that a step takes away. With no name, it may be any.
struct Removal {
    table: Option<TableName>,
    span: Span,
}

pub fn check(catalog: &dyn Catalog, steps: &[Step<Sql>], order: &StepOrder, index: usize) -> Option<Diagnostic> {
    let Action::Once(block) = &steps[index].action else { return None };
    let removals = removals(catalog, &Script::of(catalog, block));
    if removals.is_empty() {
        return None;
    }
    let earlier: Vec<_> =
        (0..steps.len()).filter(|earlier| order.precedes(*earlier, index)).map(|earlier| &steps[earlier]).collect();
    let made: Vec<_> = earlier.iter().flat_map(|step| created(step)).collect();
    for step in &earlier {
        for copied in copied(catalog, step) {
            let is_copied = |name: &TableName| share_rows(catalog, block.dialect, name, &copied);
            let walks = matches!(&step.action, Action::Walk(walk) if is_copied(&walk.source.table));
            // Nobody else writes to a table that the job made to look things up in.
            if !walks && made.iter().any(is_copied) {
                continue;
            }
            if let Some(removal) = removals.iter().find(|removal| removal.table.as_ref().is_none_or(is_copied)) {
                return Some(refusal(&step.name.value, &copied, removal));
            }
        }
    }
    None
}

fn refusal(copier: &str, copied: &TableName, removal: &Removal) -> Diagnostic {
    let takes = if removal.table.is_some() { "takes" } else { "may take" };
    let message = format!("step `{copier}` copied `{}`, and this {takes} the original away", copied.name);
    let help =
        "stop whatever writes to it for the whole job, and say so in this step: `allow swap \"writers are stopped\"`";
    Rule::Swap.refuse(removal.span, message).label("what the application wrote since the copy would vanish").help(help)
}

/// A name that the catalog does not know may be that of a table in any schema.
fn share_rows(catalog: &dyn Catalog, dialect: Dialect, one: &TableName, other: &TableName) -> bool {
    if let (Some(one), Some(other)) = (catalog.table(one), catalog.table(other)) {
        return one.overlaps(&other);
    }
    let same = |one: &str, other: &str| one == other || (!dialect.is_postgres() && one.eq_ignore_ascii_case(other));
    let schemas = one.schema.as_ref().zip(other.schema.as_ref());
    same(&one.name, &other.name) && schemas.is_none_or(|(one, other)| same(one, other))
}

impl Script {
    fn of(catalog: &dyn Catalog, block: &Sql) -> Self {
        let mut script = Self { statements: block.statements(), ..Self::default() };
        let mut next = 0;
        while let Some(sql) = script.statements.get(next).cloned() {
            script.add_code_of(catalog, &sql);
            next += 1;
        }
        script
    }

    fn add_code_of(&mut self, catalog: &dyn Catalog, sql: &Sql) {
        if !matches!(ddl::classify(sql), Kinded::Rows | Kinded::Code) {
            return;
        }
        let tokens = sql.tokens();
        let span = sql.locate(tokens[0].span);
        if tokens[0].is("DO") {
            match plpgsql::block_body(&tokens) {
                Some(body) => self.add_source(&plpgsql::string_value(&body), span),
                None => self.unread.push((sql.text.clone(), span)),
            }
        }
        for call in mentions::mentions(sql.dialect, &tokens).into_iter().filter(|mention| mention.is_call) {
            let name = call.name.name.to_lowercase();
            if !self.called.insert(name.clone()) {
                continue;
            }
            for function in catalog.functions(&name) {
                match &function.body {
                    Body::Source(source) => self.add_source(source, span),
                    Body::Unreadable(text) => self.unread.push((format!("{text} {}", sql.text), span)),
                    Body::SelfContained => {}
                }
            }
        }
    }

    fn add_source(&mut self, source: &str, span: Span) {
        for piece in plpgsql::pieces(source) {
            let text = if piece.role == Role::Dynamic { constant_statement(&piece) } else { Some(piece.sql) };
            match text {
                Some(text) => self.statements.push(Sql::generated(Dialect::Postgres, &text, span)),
                None => self.unread.push((source.to_owned(), span)),
            }
        }
    }
}

fn says(text: &str, verbs: &[&str]) -> bool {
    words(text).any(|word| verbs.iter().any(|verb| verb.eq_ignore_ascii_case(word)))
}

fn removals(catalog: &dyn Catalog, script: &Script) -> Vec<Removal> {
    let mut removals = Vec::new();
    for sql in &script.statements {
        let tokens = sql.tokens();
        let mut tables = ddl::removed_tables(sql);
        let cascades =
            tokens.first().is_some_and(|first| first.is("TRUNCATE")) && tokens.iter().any(|token| token.is("CASCADE"));
        let mut next = 0;
        while cascades && let Some(name) = tables.get(next).cloned() {
            for child in catalog.table(&name).iter().flat_map(|table| catalog::referrers(catalog, table)) {
                if !tables.iter().any(|known| catalog.table(known).is_some_and(|known| known == child)) {
                    tables.push(TableName { span: name.span, ..child.sibling(&child.name) });
                }
            }
            next += 1;
        }
        for schema in ddl::removed_schemas(sql) {
            let inside = catalog.tables().into_iter().filter(|table| table.schema == schema.name);
            tables.extend(inside.map(|table| TableName { span: schema.span, ..table.sibling(&table.name) }));
        }
        removals.extend(tables.into_iter().map(|table| Removal { span: sql.locate(table.span), table: Some(table) }));
    }
    let unread = script.unread.iter().filter(|(text, _)| says(text, &["DROP", "TRUNCATE", "RENAME", "SCHEMA"]));
    removals.extend(unread.map(|(_, span)| Removal { table: None, span: *span }));
    removals
}

fn created(step: &Step<Sql>) -> Vec<TableName> {
    let Action::Once(block) = &step.action else { return Vec::new() };
    let mut tables = Vec::new();
    for sql in block.statements() {
        match ddl::classify(&sql) {
            Kinded::CreateTable(made, _) => tables.push(made),
            Kinded::Rows => {
                let targets = mentions::targets(sql.dialect, &sql.tokens()).into_iter();
                tables.extend(targets.filter(|target| target.action == Change::Create).map(|target| target.table));
            }
            _ => {}
        }
    }
    tables
}

/// The tables whose rows a step puts into another table, or into a file.
fn copied(catalog: &dyn Catalog, step: &Step<Sql>) -> Vec<TableName> {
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
    for (text, _) in script.unread.iter().filter(|(text, _)| says(text, &["INSERT", "MERGE", "CREATE", "COPY"])) {
        let named = catalog.tables().into_iter().filter(|table| says(text, &[&table.name]));
        tables.extend(source.cloned().into_iter().chain(named.map(|table| table.sibling(&table.name))));
    }
    with_tables_behind_views(catalog, tables)
}

/// The tables that a statement takes rows from, if it is one that copies rows.
fn copied_by(sql: &Sql) -> Option<Vec<TableName>> {
    let part = match ddl::classify(sql) {
        Kinded::CreateTable(_, Some(query)) => query,
        Kinded::Rows | Kinded::Bulk => sql.whole(),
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
