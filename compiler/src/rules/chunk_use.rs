//! `{{ chunk }}` is only safe where each row that a statement changes belongs to one source row.

use super::RuleInput;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{BatchAccess, NewValue, Via, WriteKind};

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    let key = facts.row_key.columns("");
    facts.effects.batch_accesses.iter().enumerate().find_map(|(statement, shape)| {
        if let Some((span, _)) = shape.chunks.iter().find(|(_, at_hand)| !at_hand) {
            let help = match shape.source_item {
                Some(_) => "a statement on the source reaches only the batch's own rows; give it a step of its own, without `{{ chunk }}`".to_owned(),
                None => format!("use it in the outermost FROM, or as a term of its own: `WHERE … IN (SELECT {key} FROM {{{{ chunk }}}}) AND …`"),
            };
            let refusal = Rule::ChunkUse.refuse(*span, "here `{{ chunk }}` does not confine the statement to the batch");
            return Some(refusal.label("the result would depend on which rows share a batch").help(help));
        }
        if shape.query_blocks.is_empty() || shape.tied || is_harmless_twice(facts, statement, shape) {
            return None;
        }
        let message = format!("the rows of this statement are not tied to a unique key of `{}`", facts.source.sql());
        let help = format!("match them on `{key}`, or give the statement a step of its own, with its table as the `source`");
        Some(Rule::ChunkUse.refuse(shape.head, message).label("several batches could reach the same row").help(help))
    })
}

fn is_harmless_twice(facts: &RuleInput, statement: usize, shape: &BatchAccess) -> bool {
    let mut writes = facts.effects.writes.iter().filter(|write| write.statement == statement);
    let deletes = writes.clone().any(|write| write.via == Via::Direct && write.kind == WriteKind::Delete);
    let stamps = |columns: &[(String, NewValue)]| {
        columns.iter().all(|(_, value)| matches!(value, NewValue::Constant(_) | NewValue::Null))
    };
    shape.idempotent
        && (deletes
            || writes.all(|write| {
                write.via == Via::Direct || matches!(&write.kind, WriteKind::Update(columns) if stamps(columns))
            }))
}
