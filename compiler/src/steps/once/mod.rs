//! A `once` step: statements of any kind, which run as they are in one transaction.
//!
//! Each statement meets the schema that those before it leave. So they go through the stages one by one, and each
//! one's DDL is replayed on the catalog before the next is analysed.

mod analyse;
mod judge;
mod schema_change;

use self::analyse::{CatalogState, Placement};
pub(crate) use self::schema_change::RemovedTable;
use crate::analyse::{Checked, Context, clock, statement_kind};
use crate::base::quote;
use crate::catalog::{MAIN, Table};
use crate::generate::Once;
use crate::judge::Judge;
use crate::sql::Sql;

/// `removed` has the tables that the job has dropped or replaced so far, and gains those of this step.
pub(crate) fn compile(
    context: &mut Context,
    judge: &mut Judge,
    block: &Sql,
    removed: &mut Vec<RemovedTable>,
) -> Checked<Once> {
    let statements = block.statements();
    let removed_before = removed.len();
    let mut catalog_state = CatalogState::Current;
    let mut once = Once::default();
    judge::before_step(judge, &statements);
    for (position, sql) in statements.iter().enumerate() {
        let placement = analyse::placement(&statements, position)?;
        judge::new_unlogged_table(judge, sql, &statements[position + 1..]);
        if let Some(doubts) = &context.doubts {
            catalog_state =
                if doubts.cover(sql.dialect, &sql.text) { CatalogState::Stale } else { CatalogState::Current };
        } else if !sql.dialect.can_replay_ddl() && statement_kind::may_change_schema(sql) {
            catalog_state = CatalogState::Stale;
        }
        let statement = analyse::statement(context, sql, catalog_state, removed)?;
        judge::before_replay(context, judge, &statement)?;
        analyse::replay(context, &statement, catalog_state)?;
        judge::after_replay(context, judge, &statement);
        generate(context, &statement.sql, placement, &mut once)?;
        removed.extend(statement.removed);
    }
    let removed_here = &removed[removed_before..];
    if removed_here.iter().any(RemovedTable::is_dropped_parent) {
        judge::after_dropping_parent(context, judge, removed_here);
        if context.has_foreign_keys() {
            once.checked_keys = Some(tables_with_keys_at_risk(context));
        }
    }
    Ok(once)
}

/// Adds one statement to the step.
fn generate(context: &Context, sql: &Sql, placement: Placement, once: &mut Once) -> Checked<()> {
    if let Placement::OutsideTransaction { builds_index } = placement {
        once.outside_transaction = true;
        once.builds_index = builds_index;
    }
    match clock::do_block_with_fixed_clock(context.catalog, sql)? {
        Some(block) => once.statements.extend([clock::SET_CLOCK.to_owned(), block.text]),
        None => once.statements.push(sql.text.clone()),
    }
    Ok(())
}

/// The tables with a foreign key of which the step writes either end.
fn tables_with_keys_at_risk(context: &Context) -> Vec<String> {
    let is_written =
        |name: &str| context.footprint.writes.keys().any(|written| written.eq_ignore_ascii_case(&quote::ident(name)));
    let is_at_risk = |table: &Table| {
        table.schema == MAIN && table.foreign_keys.iter().any(|key| is_written(&table.name) || is_written(&key.parent))
    };
    context.catalog.tables().iter().filter(|table| is_at_risk(table)).map(|table| table.name.clone()).collect()
}
