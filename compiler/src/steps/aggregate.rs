//! An `each chunk` that has been [split](crate::rewrite::aggregate) into partial aggregates and a merge. It has been
//! analysed and rewritten as [`statements`](super::statements) are.

use super::batch::{self, RowLock};
use super::walk::{self, FoundRows};
use crate::analyse::{Block, Checked, Context, Source};
use crate::effects::order;
use crate::generate::splice::BatchBounds;
use crate::generate::{Aggregate, ChunkAction, ChunkedStep};
use crate::judge::Judge;
use crate::rewrite::aggregate::SplitAggregate;
use crate::rules::{RuleInput, WorkKind};

/// `written` is the user's statement. What is wrong with that is reported in place of a failure to split it.
pub(super) fn compile(
    context: &Context,
    judge: &mut Judge,
    source: &Source,
    written: &Block,
    split: Checked<Box<SplitAggregate>>,
) -> Checked<ChunkedStep> {
    apply_rules(context, judge, source, written)?;
    let split = split?;
    let step = generate(context, source, written, &split)?;
    judge.speed(context, &step, &split.partial.effects);
    Ok(step)
}

fn apply_rules(context: &Context, judge: &mut Judge, source: &Source, written: &Block) -> Checked<()> {
    judge.batches(context, &RuleInput::new(context, source, &written.effects, WorkKind::Aggregate))
}

fn generate(context: &Context, source: &Source, written: &Block, split: &SplitAggregate) -> Checked<ChunkedStep> {
    let splicers = batch::splicers(source, &split.partial);
    let selection = batch::row_selection(source, &splicers);
    let aggregate = Aggregate {
        definitions: split.definitions.clone(),
        partial: splicers[0].bound(selection, None),
        merge: split.merge.clone(),
    };
    let mut step = batch::step(source, ChunkAction::Aggregate(aggregate));
    step.order_reason = order::reason_of_opaque_code(&written.effects);
    if matches!(selection, BatchBounds::BatchTable) {
        step.batch = Some(batch::table(source, &batch::chunk_columns(source, &split.partial), RowLock::NotNeeded));
    } else if let Some(search) = batch::statement_search(context, source, &splicers[0]) {
        step.search = Some(search);
    }
    walk::decide(context, source, &mut step, &split.partial.effects, FoundRows::MayStay)?;
    Ok(step)
}
