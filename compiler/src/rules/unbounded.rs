//! A statement with nothing to bound would run whole in every batch.

use super::RuleInput;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    let shape =
        facts.effects.batch_accesses.iter().find(|shape| shape.query_blocks.is_empty() && shape.chunks.is_empty())?;
    let (source, key) = (facts.source.sql(), facts.row_key.columns(""));
    let message = format!("this statement has `{source}` neither as its target nor in its outermost FROM");
    let help = format!(
        "pick the source's rows with `filter {{ … }}` and tie it to them, as in `WHERE … IN (SELECT {key} FROM {{{{ chunk }}}})`; or move it to a `once` step"
    );
    Some(Rule::Unbounded.refuse(shape.head, message).label("it would run whole in every batch").help(help))
}
