//! Dropping, emptying or renaming a table that an earlier step copied: what the application wrote since vanishes.
//!
//! The copy may have been made by an earlier `run`, from another schema. So this goes by the steps' text, and asks the
//! catalog only which table a name means.

mod copies;
mod script;

use self::copies::{copied, created};
use self::script::Script;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::base::span::Span;
use crate::catalog::{self, Catalog};
use crate::dialect::Dialect;
use crate::job::order::StepOrder;
use crate::job::{Action, Step};
use crate::sql::{Sql, TableName, ddl};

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
    let unread = script.unread.iter().filter(|code| code.has_any(&["DROP", "TRUNCATE", "RENAME", "SCHEMA"]));
    removals.extend(unread.map(|code| Removal { table: None, span: code.span }));
    removals
}
