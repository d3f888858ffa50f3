//! Reads the source in the order of its row key, in spite of `by`, where a trigger or a function may change the
//! columns after `by` and nothing in the step needs their order.

use super::Rewritten;
use crate::analyse::Context;
use crate::base::rule::Rule;
use crate::rules::{Cause, RuleInput, WorkKind, key_change};

pub(super) fn rewrite(context: &mut Context, mut step: Rewritten) -> Rewritten {
    if applies(context, &step) {
        step.source.keyed.key = step.source.keyed.row_key.clone();
        let note = "`by` is set aside, since a trigger or a function may change its columns";
        context.footprint.notes.push(note.to_owned());
    }
    step
}

fn applies(context: &Context, step: &Rewritten) -> bool {
    let effects = &step.block.effects;
    let input = RuleInput::new(context, &step.source, effects, WorkKind::Statements);
    let needs_order_of_by = step.source.has_chunk_by
        || context.step().allows(Rule::RowOrder)
        || context.step().allows(Rule::KeyChange)
        || effects.query_blocks().any(|block| !block.order_by.is_empty());
    input.by.is_some()
        && !needs_order_of_by
        && key_change::hazards(&input).any(|hazard| hazard.cause == Some(Cause::CodeChangesOrderKey))
}
