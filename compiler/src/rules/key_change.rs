//! Changing the key, or inserting into the source: rows land ahead of the walk and are met again.

use super::{IN_ONE_GO, RuleInput};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{Impact, WriteKind};

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    by_writes(facts).or_else(|| by_dynamic_update(facts)).or_else(|| by_opaque_code(facts))
}

/// SQL that is built at run time may be for any table, so the name of a column of the key is enough.
fn by_dynamic_update(facts: &RuleInput) -> Option<Diagnostic> {
    facts.effects.opaque.iter().find_map(|code| {
        let column = facts.row_key.names().find(|column| code.assigned.iter().any(|assigned| assigned == column))?;
        let message = format!("{} builds SQL that sets `{column}`, by which the step walks", code.what);
        let help = format!("if that is another table's column, say `allow key_change \"…\"`; else {IN_ONE_GO}");
        Some(
            Rule::KeyChange
                .refuse(code.span, message)
                .label("rows could land ahead of the walk, and be met again")
                .help(help),
        )
    })
}

/// Other code that cannot be read is trusted to leave the row's own key alone, and no other column.
fn by_opaque_code(facts: &RuleInput) -> Option<Diagnostic> {
    let (span, _) = facts.by?;
    let code = facts.effects.opaque(Impact::ChangesOwnRow)?;
    let refusal =
        Rule::KeyChange.refuse(span, format!("rowmill cannot see whether {} changes these columns", code.what));
    let help = "leave `by` out, or if it leaves them alone say `allow key_change \"…\"`";
    Some(refusal.label("rows could land ahead of the walk, and be met again").help(help))
}

fn by_writes(facts: &RuleInput) -> Option<Diagnostic> {
    facts.source_writes().find_map(|write| {
        let source = facts.source.sql();
        let refusal = if matches!(write.kind, WriteKind::Insert { .. }) {
            Rule::KeyChange
                .refuse(write.span, format!("this statement {}, the table that the step walks", write.describe()))
                .help(format!("copy the rows to a new table in one step and walk that in the next, or {IN_ONE_GO}"))
        } else {
            let column = facts.key.names().chain(facts.row_key.names()).find(|column| write.updates(column))?;
            let names_rows = facts.row_key.names().any(|name| name == column);
            let help = if names_rows {
                format!("copy the rows to a new table with their new keys, or {IN_ONE_GO}")
            } else {
                "leave `by` out, or walk by other columns".to_owned()
            };
            let message = format!("this statement changes `{column}`{}, by which the step walks `{source}`", write.via);
            Rule::KeyChange.refuse(write.span, message).help(help)
        };
        Some(refusal.label("rows could land ahead of the walk, and be met again"))
    })
}
