//! One source row's change must not remove or alter source rows of other batches.
//!
//! A lone statement that walks in the table's own order makes the same changes in the same order as in one go. For
//! it, such writes matter only if something reads them (`self_read`) or a foreign key minds them (`foreign_key`).

use super::{IN_ONE_GO, RuleInput};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{NewValue, Via, Write, WriteKind};

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    reaches_others(facts).or_else(|| shifts_key(facts))
}

/// `SET place = place + 1` passes in one go under a deferrable unique key, but not at the end of each batch.
fn shifts_key(facts: &RuleInput) -> Option<Diagnostic> {
    facts.effects.writes.iter().find_map(|write| {
        let WriteKind::Update(columns) = &write.kind else { return None };
        let shifts = |name: &String| columns.contains(&(name.clone(), NewValue::Incremented));
        let index = write.table.indexes.iter().find(|index| index.deferrable && index.depends_on.iter().any(shifts))?;
        let message = format!("this shifts the values of the deferrable unique key `{}`", index.name);
        let refusal =
            Rule::OtherRows.refuse(write.span, message).label("they would clash with those of the next batch");
        Some(
            refusal
                .help(format!("if they move clear of all the old ones, say `allow other_rows \"…\"`; or {IN_ONE_GO}")),
        )
    })
}

fn reaches_others(facts: &RuleInput) -> Option<Diagnostic> {
    let in_order = facts.effects.batch_accesses.len() == 1
        && facts.effects.batch_accesses[0].source_item == Some(0)
        && facts.by.is_none();
    // PostgreSQL runs `AFTER` triggers when the statement has changed all its rows, so there the last write differs.
    let is_in_turn = |write: &Write| {
        let mut own = facts.source_writes().filter(|own| own.via == Via::Direct && own.kind != WriteKind::Delete);
        !facts.source.dialect.is_postgres() || own.all(|own| own.commutes(write))
    };
    let is_ordinary = |write: &Write| match write.kind {
        WriteKind::Insert { .. } => true,
        WriteKind::Update(_) => in_order && is_in_turn(write),
        WriteKind::Delete => in_order && write.via == Via::Cascade,
    };
    let write = facts.source_writes().find(|write| !write.row.is_source_row() && !is_ordinary(write))?;
    let help = match write.via {
        Via::Replace => format!("settle the clashes in an earlier step and write `UPDATE OR ABORT`, or {IN_ONE_GO}"),
        Via::Cascade => {
            format!("clear the references in an earlier step, then say `allow other_rows \"…\"`; or {IN_ONE_GO}")
        }
        _ => IN_ONE_GO.to_owned(),
    };
    let refusal =
        Rule::OtherRows.refuse(write.span, format!("this statement {}, beyond the row at hand", write.describe()));
    Some(refusal.label("one batch could change the rows of another").help(help))
}
