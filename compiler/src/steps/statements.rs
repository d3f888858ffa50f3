//! `each chunk`: statements that change rows, which run for every batch with its bounds spliced in.

use std::sync::Arc;

use super::batch::{self, RowLock};
use super::walk::{self, FoundRows};
use super::{aggregate, family, generated, job_indexes, shards};
use crate::analyse::{self, Block, Checked, Context, Source};
use crate::effects::order;
use crate::generate::splice::{BatchBounds, Splicer};
use crate::generate::{BoundedSql, ChunkAction, ChunkedStep};
use crate::job::pacing::{Chunking, OnError};
use crate::judge::Judge;
use crate::rewrite::push_down::Pushed;
use crate::rewrite::{self, Rewritten, RewrittenWork, SavedStatement, plain_text, push_down};
use crate::rules::{self, Hazard, RuleInput, WorkKind};
use crate::sql::Sql;

pub(super) fn compile(context: &mut Context, judge: &mut Judge, source: &Source, sql: &Sql) -> Checked<ChunkedStep> {
    let mut source = source.clone();
    let sql = plain_text::rewrite(context, &mut source, sql);
    let written = analyse(context, &source, &sql)?;
    let Rewritten { source, block, work } = rewrite::rewrite(context, source, written);
    context.add_to_footprint(&block.effects);
    let (mut source, mut block) = match work {
        RewrittenWork::Statements => {
            apply_rules(context, judge, &source, &block)?;
            (source, block)
        }
        RewrittenWork::Aggregate(split) => {
            let step = aggregate::compile(context, judge, source.clone(), &block, split)?;
            return Ok(ChunkedStep { other_form: saved_form(context, &source, &block).map(Arc::new), ..step });
        }
        RewrittenWork::Saved(saved) => {
            judge.any_sql(context, &block.effects);
            let SavedStatement { source, block, kind } = *saved?;
            judge.batches(context, &RuleInput::new(context, &source, &block.effects, kind))?;
            if kind == WorkKind::SavedInsert {
                return Ok(generate_saved_insert(&source, &block));
            }
            (source, block)
        }
    };
    let saved_summary = saved_summary_form(context, &source, &block);
    let pushed = push_down::apply(context, &mut source, &mut block);
    let mut step = generate(context, &source, &block)?;
    if let Some(saved) = saved_summary
        && let Some(query) = repeated_work_query(&source, &pushed)
    {
        step.other_form = Some(Arc::new(ChunkedStep { suits_if: Some(query), ..saved }));
    }

    if step.batch.is_some() && row_lock(&source, &block) == RowLock::Held {
        judge.row_locks(&source);
    }
    // Without bounds inside it, the statement only runs as it stands on a small table.
    if step.other_form.is_none() || !pushed.is_empty() {
        job_indexes::add(context, judge, &mut step, &block.effects, &pushed);
    }
    Ok(step)
}

fn analyse(context: &mut Context, source: &Source, sql: &Sql) -> Checked<Block> {
    let statements = analyse::outline_changes(context, sql, "each chunk")?;
    Block::analyse(context, source, statements)
}

fn apply_rules(context: &Context, judge: &mut Judge, source: &Source, block: &Block) -> Checked<()> {
    judge.batches(context, &RuleInput::new(context, source, &block.effects, WorkKind::Statements))
}

fn generate(context: &Context, source: &Source, block: &Block) -> Checked<ChunkedStep> {
    shards::check_writing_with(source, block)?;
    let splicers = batch::splicers(source, block);
    let selection = batch::row_selection(source, &splicers);
    let order_reason = order_reason(source, block);
    // On SQLite the order is free of cost, and shows in a table's hidden rowids.
    let keeps_order = order_reason.is_some() || context.dialect().visits_rows_in_table_order();
    let bound = |splicer: &Splicer| splicer.bound(selection, keeps_order);

    let mut step = batch::step(source, &block.effects, ChunkAction::Statements(splicers.iter().map(bound).collect()));
    step.order_reason = order_reason;
    let mut is_search_exact = splicers.len() > 1;
    if matches!(selection, BatchBounds::BatchTable) {
        step.batch = Some(batch::table(source, &batch::chunk_columns(source, block), row_lock(source, block)));
    } else if let Some(search) = batch::statement_search(context, source, &splicers[0]) {
        step.search = Some(search);
        is_search_exact = true;
    }
    let deletes_its_rows = family::source_delete(source, block).is_some();
    if (is_search_exact || !deletes_its_rows) && !source.has_linked_rows() {
        step.family = family::of_step(context, source, &step, block);
    }
    let found_rows = if is_search_exact && deletes_its_rows { FoundRows::Deleted } else { FoundRows::MayStay };
    walk::decide(context, source, &mut step, &block.effects, found_rows)?;
    Ok(step)
}

/// An aggregate as a step that saves its whole result first. Only a writer that locks the database gains by that, and
/// only a step whose chunks are not the user's concern can do without those of its source.
fn saved_form(context: &mut Context, source: &Source, written: &Block) -> Option<ChunkedStep> {
    let step = context.step();
    let has_own_chunks = step.pacing.chunking != Chunking::Auto
        || !step.pacing.waves.sizes.is_empty()
        || step.pacing.on_error != OnError::Stop;
    if !context.dialect().writer_locks_database() || has_own_chunks || source.filters.once.is_some() {
        return None;
    }
    let SavedStatement { source, block, kind } = rewrite::saved_statement(context, source, written, false)?.ok()?;
    if rules::hazards(&RuleInput::new(context, &source, &block.effects, kind)).next().is_some() {
        return None;
    }
    let step = generate_saved_insert(&source, &block);
    generated::validate(context.catalog, &step, source.span).ok()?;
    Some(step)
}

/// An `UPDATE` from a summary of its own source, as a step that saves its values first.
fn saved_summary_form(context: &mut Context, source: &Source, written: &Block) -> Option<ChunkedStep> {
    let step = context.step();
    if source.saved_result.is_some() || source.has_chunk_by || step.pacing.on_error != OnError::Stop {
        return None;
    }
    let SavedStatement { source, block, kind } = rewrite::saved_summary(context, source, written)?;
    let is_refused = |hazard: Hazard| !step.allows(hazard.rule);
    let locks_hide_rows = source.table.row_security.as_ref().is_some_and(|security| security.locks_hide_rows);
    let has_hazard = rules::hazards(&RuleInput::new(context, &source, &block.effects, kind)).any(is_refused);
    if has_hazard || locks_hide_rows {
        return None;
    }
    let step = generate(context, &source, &block).ok()?;
    generated::validate(context.catalog, &step, source.span).ok()?;
    Some(step)
}

/// A query that gives a row if each batch would work out far more of such a summary than its own share. Absent if its
/// bounds rule that out.
fn repeated_work_query(source: &Source, pushed: &[Pushed]) -> Option<String> {
    const LARGE_TABLE: u64 = 10_000;
    const SAMPLED_ROWS: u64 = 200;
    const MOST_ROWS_READ_FOR_ONE: u64 = 16;
    let table = source.table.sql();
    let Some(Pushed { bounds, .. }) = pushed.first() else {
        return Some(format!("SELECT 1 FROM {table} LIMIT 1 OFFSET {LARGE_TABLE}"));
    };
    let joined = &bounds.joined.source_column;
    let column = match &bounds.partition {
        Some(partition) => partition.column.clone(),
        None if source.keyed.key.names().next() == Some(joined) => return None,
        None => source.table.dialect.ident(joined),
    };
    let sample =
        format!("SELECT {column} FROM {table} ORDER BY {} LIMIT {SAMPLED_ROWS}", source.keyed.key.order_by(""));
    let many = SAMPLED_ROWS * MOST_ROWS_READ_FOR_ONE;
    Some(format!("SELECT 1 FROM {table} WHERE {column} IN ({sample}) OR {column} IS NULL LIMIT 1 OFFSET {many}"))
}

/// The statement reads its rows from the batch's list, and so needs no bounds.
fn generate_saved_insert(source: &Source, block: &Block) -> ChunkedStep {
    let action = ChunkAction::Statements(vec![BoundedSql::text(&block.statements[0].sql.text)]);
    ChunkedStep {
        search: None,
        order_reason: order_reason(source, block),
        ..batch::step(source, &block.effects, action)
    }
}

fn order_reason(source: &Source, block: &Block) -> Option<String> {
    if source.has_linked_rows() {
        return Some("keeps rows that refer to each other in one batch".to_owned());
    }
    order::reason_to_run_in_order(&block.effects)
}

/// The rows in the batch table must stay as they are if several statements go by them, or if one changes them.
fn row_lock(source: &Source, block: &Block) -> RowLock {
    let changes_source = block.effects.writes.iter().any(|write| write.is_direct() && write.table == source.table);
    let statements = block.statements.iter().filter(|statement| statement.has_own_text()).count();
    if statements > 1 || changes_source { RowLock::Held } else { RowLock::NotNeeded }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyse::source;
    use crate::base::rule::Rule;
    use crate::generate::BatchRows;
    use crate::job::{self, StepAction};
    use crate::test_job::TestJob;

    /// Takes the context's step through the first stage alone.
    fn analysed(context: &mut Context) -> (Source, Block) {
        let StepAction::Chunked(clauses) = &context.step().action else { panic!("the step is not chunked") };
        let job::Work::Each(sql) = &clauses.work else { panic!("the step has no `each chunk`") };
        let keyed = source::keyed_table(context, clauses).unwrap();
        let filters = source::filters(context, &keyed.table, clauses).unwrap();
        let source = Source::new(clauses, keyed, filters);
        let block = analyse(context, &source, sql).unwrap();
        (source, block)
    }

    #[test]
    fn only_the_judge_refuses_a_hazard() {
        TestJob::new().each("orders", "UPDATE orders SET id = id + 1").with_context(|context| {
            let (source, block) = analysed(context);
            let errors = apply_rules(context, &mut Judge::new(context.step()), &source, &block).unwrap_err();
            assert_eq!(errors[0].rule, Some(Rule::KeyChange));
            let sql = generate(context, &source, &block).unwrap().statements(BatchRows::Review);
            assert!(sql[0].starts_with("UPDATE orders"), "{sql:?}");
        });
    }

    #[test]
    fn only_several_statements_need_a_batch_table() {
        for count in [1, 2] {
            TestJob::new().each("orders", &"UPDATE orders SET cents = 0;".repeat(count)).with_context(|context| {
                let (source, block) = analysed(context);
                assert_eq!(generate(context, &source, &block).unwrap().batch.is_some(), count > 1);
            });
        }
    }
}
