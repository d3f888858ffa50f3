//! With `by`, rows come in another order than the single statement's. That must not show in the result.

use super::{Facts, Rule};
use crate::diagnostic::Diagnostic;
use crate::effects::{Effects, ReadKind, WriteKind};

pub fn check(facts: &Facts) -> Option<Diagnostic> {
    let (span, columns) = facts.by?;
    let asks_for_it = |shape: &crate::effects::Shape| shape.levels.iter().any(|level| level.order_by.len() >= columns);
    if facts.effects.shapes.iter().all(asks_for_it) {
        return None;
    }
    let refusal = Rule::RowOrder
        .refuse(span, format!("the order of rows matters here: the step {}", facts.effects.minds_order()?));
    let help = "leave `by` out, or if this order will do say `allow row_order \"…\"`";
    Some(refusal.label("this is not the order in which one statement would go").help(help))
}

impl Effects {
    /// What the step does that comes out otherwise if its rows come in another order.
    pub fn minds_order(&self) -> Option<String> {
        if let Some(write) = self.writes.iter().find(|write| write.numbers_rows()) {
            return Some(format!("{}, which numbers its rows", write.describe()));
        }
        let updates_key = |read: &crate::effects::Read| {
            self.writes.iter().any(|write| !matches!(write.kind, WriteKind::Insert { .. }) && write.disturbs(read))
        };
        let read = self.reads.iter().find(|read| match read.kind {
            ReadKind::Probe { settles } => !read.row.is_tied() && (settles || updates_key(read)),
            ReadKind::Running => self.writes.iter().any(|write| write.disturbs(read)),
            _ => false,
        });
        if let Some(read) = read {
            let verb = if read.kind == ReadKind::Running {
                "reads its own changes to"
            } else {
                "has rows compete for a unique key of"
            };
            return Some(format!("{verb} `{}`{}", read.table.sql(), read.via));
        }
        let write = self.writes.iter().find(|one| self.writes.iter().any(|other| !one.commutes(other)))?;
        Some(format!("{}, where the last row wins", write.describe()))
    }
}
