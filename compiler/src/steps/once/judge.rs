//! Judges a `once` step. Each function is named after the point at which the catalog shows what it needs.

use super::analyse::AnalysedStatement;
use super::schema_change::{Removal, RemovedTable};
use crate::analyse::{Checked, Context, validate};
use crate::judge::Judge;
use crate::rules::{repoint, volatile};
use crate::sql::ddl::{self, StatementKind};
use crate::sql::lexer::Token;
use crate::sql::{Sql, mentions};

pub(super) fn before_step(judge: &mut Judge, statements: &[Sql]) {
    judge.report(volatile::connection_state(statements));
}

/// Refuses to fill an unlogged table that the statement makes, which the catalog never shows. `later` are the
/// statements that follow it.
pub(super) fn new_unlogged_table(judge: &mut Judge, sql: &Sql, later: &[Sql]) {
    let tokens = sql.tokens();
    let is_unlogged = |pair: &[Token]| pair[0].is_any(&["CREATE", "INTO"]) && pair[1].is("UNLOGGED");
    let Some(keywords) = tokens.windows(2).position(is_unlogged) else { return };
    let start = mentions::skip_words(&tokens, keywords + 2, &["TABLE", "IF", "NOT", "EXISTS"]);
    let Some(table) = mentions::name_list(sql.dialect, &tokens, start).into_iter().next() else { return };
    let fills_it =
        |sql: &Sql| mentions::targets(sql.dialect, &sql.tokens()).iter().any(|target| target.table.name == table.name);
    let starts_with_rows = matches!(ddl::classify(sql), StatementKind::Rows | StatementKind::CreateTable(_, Some(_)));
    if starts_with_rows || later.iter().any(fills_it) {
        judge.refuse_unlogged(&table.to_string(), "an unlogged table", sql.locate(table.span));
    }
}

pub(super) fn before_replay(context: &Context, judge: &mut Judge, statement: &AnalysedStatement) -> Checked<()> {
    if let Some(removed) = &statement.removed
        && removed.removal == Removal::RenamedAway
    {
        let unreplayed = unreplayed_ddl(context);
        judge.report(repoint::renamed_away(
            context.catalog,
            &removed.table,
            context.has_foreign_keys(),
            &unreplayed,
            removed.span,
        ));
    }
    let Some(effects) = &statement.effects else { return Ok(()) };
    judge.any_sql(context, effects);
    judge.report(volatile::two_clocks(&statement.sql, effects));
    for write in &effects.writes {
        validate::refuse_attached(context.dialect(), &write.table.schema, write.span)?;
    }
    Ok(())
}

/// The statements of the step and of those before it, on an engine whose catalog does not show what they do.
fn unreplayed_ddl(context: &Context) -> Vec<Sql> {
    if context.dialect().can_replay_ddl() {
        return Vec::new();
    }
    let is_up_to_here =
        |index: &usize| *index == context.index || context.rendered.order.precedes(*index, context.index);
    let steps = (0..context.rendered.steps.len()).filter(is_up_to_here).map(|index| &context.rendered.steps[index]);
    steps.filter_map(|step| step.action.ddl_block()).flat_map(Sql::statements).collect()
}

pub(super) fn after_replay(context: &Context, judge: &mut Judge, statement: &AnalysedStatement) {
    if statement.is_about_schema() {
        judge.applied_ddl(context, &statement.sql);
    }
}

/// Judges the end of a step that has dropped a table to which others refer. `removed` is all that it has removed.
pub(super) fn after_dropping_parent(context: &Context, judge: &mut Judge, removed: &[RemovedTable]) {
    for removed in removed {
        judge.report(repoint::dropped(context.catalog, &removed.table, removed.span));
    }
}
