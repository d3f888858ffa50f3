//! `{{ chunk }}` holds every row that the filter picked, not those that some statement's own `WHERE` goes on to pick.

use super::RuleInput;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{Via, WriteKind};

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    let batch_accesses = &facts.effects.batch_accesses;
    if !batch_accesses.iter().any(|shape| shape.source_item.is_none() && !shape.chunks.is_empty()) {
        return None;
    }
    let direct = facts
        .source_writes()
        .filter(|write| write.via == Via::Direct && !matches!(write.kind, WriteKind::Insert { .. }));
    let span = direct.into_iter().find_map(|write| batch_accesses[write.statement].own_condition)?;
    let refusal = Rule::OwnWhere.refuse(span, "this condition narrows one statement, but not `{{ chunk }}`");
    Some(
        refusal
            .label("the other statements would act on rows that this leaves out")
            .help("move the condition into `filter { … }`"),
    )
}
