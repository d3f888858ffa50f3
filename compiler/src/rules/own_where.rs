//! `{{ chunk }}` holds every row that the filter picked, not those that some statement's own `WHERE` goes on to pick.

use super::Facts;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{Via, WriteKind};

pub fn check(facts: &Facts) -> Option<Diagnostic> {
    let shapes = &facts.effects.shapes;
    if !shapes.iter().any(|shape| shape.source_item.is_none() && !shape.chunks.is_empty()) {
        return None;
    }
    let direct = facts
        .source_writes()
        .filter(|write| write.via == Via::Direct && !matches!(write.kind, WriteKind::Insert { .. }));
    let span = direct.into_iter().find_map(|write| shapes[write.statement].own_condition)?;
    let refusal = Rule::OwnWhere.refuse(span, "this condition narrows one statement, but not `{{ chunk }}`");
    Some(
        refusal
            .label("the other statements would act on rows that this leaves out")
            .help("move the condition into `filter { … }`"),
    )
}
