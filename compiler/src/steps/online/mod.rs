//! `alter` and `rebuild`: changes of a table that the application goes on writing to.
//!
//! The engine itself says what a definition becomes. SQLite tries the change on the copy of its schema, and PostgreSQL on
//! an empty temporary table. What neither reads nor writes rows then runs as it is, like a `once` step.

mod postgres_alter;
mod postgres_keys;
mod postgres_rebuild;
mod rows;
mod sqlite_alter;
mod sqlite_rebuild;

use std::rc::Rc;

use super::once::{self, RemovedTable};
use super::tried_ddl;
use crate::analyse::{Checked, Context, validate};
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::{Table, TableKind};
use crate::dialect::Dialect;
use crate::generate::Once;
use crate::generate::online::OnlineChange;
use crate::job::{RebuildClauses, StepAction};
use crate::judge::Judge;
use crate::program::StepBody;
use crate::sql::ddl::{self, StatementKind};
use crate::sql::{Sql, TableName};

/// For a step whose action is `alter` or `rebuild`. `removed` is as for a `once` step.
pub(crate) fn compile(context: &mut Context, judge: &mut Judge, removed: &mut Vec<RemovedTable>) -> Checked<StepBody> {
    match &context.step().action {
        StepAction::Alter(block) => alter(context, judge, block, removed),
        StepAction::Rebuild(clauses) => Ok(StepBody::Online(Box::new(rebuild(context, judge, clauses)?))),
        _ => unreachable!("the step changes no table online"),
    }
}

/// `block` has one statement.
fn alter(context: &mut Context, judge: &mut Judge, block: &Sql, removed: &mut Vec<RemovedTable>) -> Checked<StepBody> {
    let sql = block.trimmed();
    check_kind(&sql)?;
    let change = match context.dialect() {
        Dialect::Sqlite => sqlite_alter::plan(context, judge, &sql)?,
        Dialect::Postgres => postgres_alter::plan(context, judge, &sql)?,
    };
    if let Some(change) = &change
        && !context.dialect().can_replay_ddl()
    {
        context.footprint.write(&change.table, "change of schema");
    }
    Ok(match change {
        None => StepBody::Once(Once { is_quick: true, ..once::compile(context, judge, block, removed)? }),
        Some(change) => {
            // The plain statement is judged, and shows later steps the schema that this one leaves.
            if context.dialect().can_replay_ddl() {
                once::compile(context, judge, block, removed)?;
            } else if context.doubts.is_some() {
                tried_ddl::replay(context, &sql)?;
            }
            StepBody::Online(Box::new(change))
        }
    })
}

/// How SQLite builds the index of a `CREATE INDEX`, if it can online. The catalog does not get that index.
pub(super) fn sqlite_index(context: &mut Context, statement: &str, span: Span) -> Option<OnlineChange> {
    let sql = Sql::generated(Dialect::Sqlite, statement, span);
    sqlite_alter::create_index(context, &sql, &ddl::CreateIndex::of(Dialect::Sqlite, statement)?).ok()?
}

fn rebuild(context: &mut Context, judge: &mut Judge, clauses: &RebuildClauses<Sql>) -> Checked<OnlineChange> {
    let table = changed_table(context, &clauses.table, clauses.table.span)?;
    context.footprint.write(&table, "rebuild");
    if let Some(doubts) = context.doubts.as_mut().filter(|_| clauses.definition.is_some()) {
        doubts.add_name(&table.name);
    }
    match context.dialect() {
        Dialect::Sqlite => sqlite_rebuild::of_clauses(context, judge, &table, clauses),
        Dialect::Postgres => postgres_rebuild::of_clauses(context, judge, &table, clauses),
    }
}

fn check_kind(sql: &Sql) -> Checked<()> {
    let tokens = sql.tokens();
    let has = |word: &str| tokens.iter().any(|token| token.is(word));
    let is_about = |word: &str| tokens[0].is("ALTER") && tokens.get(1).is_some_and(|second| second.is(word));
    let constrains_domain = is_about("DOMAIN") && (has("ADD") || (has("SET") && has("NULL"))) && !has("VALID");
    let moves_storage = has("TABLESPACE") && (is_about("INDEX") || is_about("MATERIALIZED") || has("ALL"));
    let span = sql.locate(sql.whole());
    match ddl::classify(sql) {
        _ if ddl::filling_query(sql).is_some() || constrains_domain || moves_storage => {
            Err(has_no_online_way(span).into())
        }
        _ if tokens[0].is_any(&["REINDEX", "CLUSTER", "VACUUM"]) => {
            Err(has_no_online_way(span).help("`rebuild TABLE` writes a table and its indexes anew").into())
        }
        StatementKind::CreateTable(..)
        | StatementKind::DropTable(_)
        | StatementKind::RenameTable(..)
        | StatementKind::Schema(_) => Ok(()),
        _ if tokens[0].is_any(&["CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE"]) => Ok(()),
        _ => {
            let error = Diagnostic::error("`alter` takes only statements that change the schema").at(span);
            Err(error.help("give this a step of its own, with `each chunk { … }` or `once { … }`").into())
        }
    }
}

fn has_no_online_way(span: Span) -> Diagnostic {
    Diagnostic::error("rowmill has no way to do this without a long lock")
        .at(span)
        .help("if that is acceptable, run it with `once { … }`")
}

/// The table that is to be changed, whose definition must be at hand.
fn changed_table(context: &Context, name: &TableName, span: Span) -> Checked<Rc<Table>> {
    if context.catalog.table(name).is_none() && !context.catalog.is_complete() {
        let error =
            Diagnostic::error(format!("this is compiled from the definition of `{name}`, which is not at hand"));
        return Err(error.at(span).help("add `--db` or `--schema`").into());
    }
    let table = context.table(&TableName { span, ..name.clone() })?;
    validate::refuse_attached(table.dialect, &table.schema, span)?;
    if table.kind != TableKind::Ordinary || table.refreshed_by.is_some() {
        return Err(has_no_online_way(span).label("only an ordinary table can be changed online").into());
    }
    Ok(table)
}

fn cannot_rebuild(table: &Table, span: Span, why: &str) -> Diagnostic {
    Diagnostic::error(format!("`{}` cannot be rebuilt: {why}", table.name)).at(span)
}

/// The statements of `as`, of which the first must define the table under its own name.
fn definition_statements(context: &Context, table: &Table, block: &Sql) -> Checked<Vec<Sql>> {
    let statements = block.statements();
    for (position, sql) in statements.iter().enumerate() {
        let is_own = |name: &TableName| context.catalog.table(name).is_some_and(|named| *named == *table);
        let has_word = |at: usize, word: &str| sql.tokens()[at].is(word);
        let is_expected = match ddl::classify(sql) {
            StatementKind::CreateTable(name, None) if position == 0 => is_own(&name) && has_word(1, "TABLE"),
            StatementKind::CreateTable(_, None) => {
                sql.tokens().windows(2).any(|pair| pair[0].is("PARTITION") && pair[1].is("OF"))
            }
            StatementKind::Schema(on) if position > 0 && sql.dialect == Dialect::Sqlite => match on {
                Some(on) => has_word(0, "CREATE") && is_own(&on),
                None => sqlite_rebuild::dropped_object(table, sql).is_some(),
            },
            _ => position > 0 && ddl::CreateIndex::of(sql.dialect, &sql.text).is_some_and(|index| is_own(&index.table)),
        };
        if !is_expected {
            let error =
                Diagnostic::error(format!("`as` starts with `CREATE TABLE {} (…)`", table.dialect.ident(&table.name)));
            let help =
                "write the new definition under the table's own name; its partitions and more indexes may follow";
            return Err(error.at(sql.locate(sql.whole())).help(help).into());
        }
    }
    Ok(statements)
}
