//! An `each chunk` that has been [split](crate::rewrite::aggregate) into partial aggregates and a merge. It has been
//! analysed and rewritten as [`statements`](super::statements) are.

use super::batch::{self, RowLock};
use super::job_indexes;
use super::walk::{self, FoundRows};
use crate::analyse::{Block, Checked, Context, Source};
use crate::effects::order;
use crate::generate::splice::BatchBounds;
use crate::generate::{Aggregate, ChunkAction, ChunkedStep};
use crate::judge::Judge;
use crate::rewrite::aggregate::SplitAggregate;
use crate::rewrite::push_down;
use crate::rules::{RuleInput, WorkKind};

/// `written` has the user's statements. What is wrong with those is reported in place of a failure to split the first.
pub(super) fn compile(
    context: &mut Context,
    judge: &mut Judge,
    mut source: Source,
    written: &Block,
    split: Checked<Box<SplitAggregate>>,
) -> Checked<ChunkedStep> {
    let has_deletes = written.statements.len() > 1;
    let kind = if has_deletes { WorkKind::RollUp } else { WorkKind::Aggregate };
    judge.batches(context, &RuleInput::new(context, &source, &written.effects, kind))?;
    let mut split = split?;
    source.rewrites.push(
        "The statement is split into partial aggregates and a merge, since only that needs all the rows.".to_owned(),
    );
    let pushed = push_down::apply(context, &mut source, &mut split.partial);
    let mut step = generate(context, &source, written, &split)?;
    if has_deletes {
        judge.row_locks(&source);
    }
    job_indexes::add(
        context,
        judge,
        &mut step,
        if has_deletes { &written.effects } else { &split.partial.effects },
        &pushed,
    );
    Ok(step)
}

fn generate(context: &Context, source: &Source, written: &Block, split: &SplitAggregate) -> Checked<ChunkedStep> {
    let partial = batch::splicers(source, &split.partial);
    let deletes = batch::splicers(source, written).split_off(1);
    let selection = if deletes.is_empty() { batch::row_selection(source, &partial) } else { BatchBounds::BatchTable };
    let aggregate = Aggregate {
        definitions: split.definitions.clone(),
        partial: partial[0].bound(selection, false),
        merge: split.merge.clone(),
        deletes: deletes.iter().map(|delete| delete.bound(selection, false)).collect(),
    };
    let mut step = batch::step(source, &written.effects, ChunkAction::Aggregate(aggregate));
    if !deletes.is_empty() {
        step.order_reason = order::reason_to_run_in_order(&written.effects);
        step.batch = Some(batch::table(source, &batch::chunk_columns(source, written), RowLock::Held));
        walk::decide(context, source, &mut step, &written.effects, FoundRows::MayStay)?;
        return Ok(step);
    }
    step.order_reason = order::reason_of_opaque_code(&written.effects);
    if matches!(selection, BatchBounds::BatchTable) {
        step.batch = Some(batch::table(source, &batch::chunk_columns(source, &split.partial), RowLock::NotNeeded));
    } else if let Some(search) = batch::statement_search(context, source, &partial[0]) {
        step.search = Some(search);
    }
    walk::decide(context, source, &mut step, &split.partial.effects, FoundRows::MayStay)?;
    Ok(step)
}
