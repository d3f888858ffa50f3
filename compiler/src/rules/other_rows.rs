//! One source row's change must not remove or alter source rows of other batches.
//!
//! A lone statement that goes in the table's own order makes the same changes in the same order as it would without
//! batches. For it, such writes matter only if something reads them (`self_read`) or a foreign key depends on them
//! (`foreign_key`).

use super::hazard::USE_ONCE;
use super::{Hazard, RuleInput, WorkKind};
use crate::base::rule::Rule;
use crate::effects::{NewValue, Via, Write, WriteKind};

pub fn check(input: &RuleInput) -> Option<Hazard> {
    write_to_other_rows(input).or_else(|| input.effects.writes.iter().find_map(|write| shifted_key(input, write)))
}

fn write_to_other_rows(input: &RuleInput) -> Option<Hazard> {
    let write = input.writes_to_source().find(|write| !write.lineage.is_source_row() && !is_harmless(input, write))?;
    let help = match write.via {
        Via::Replace => format!("settle the clashes in an earlier step and write `UPDATE OR ABORT`, or {USE_ONCE}"),
        Via::Cascade => {
            format!("clear the references in an earlier step, then say `allow other_rows \"…\"`; or {USE_ONCE}")
        }
        _ => USE_ONCE.to_owned(),
    };
    let message = format!("this statement {}, beyond the row at hand", write.describe());
    let label = "one batch could change the rows of another";
    Some(Hazard::new(Rule::OtherRows, write.span, message).label(label).help(help))
}

/// Whether a write to other source rows is left for other rules to judge.
fn is_harmless(input: &RuleInput, write: &Write) -> bool {
    let keeps_table_order =
        matches!(input.effects.batch_accesses.as_slice(), [only] if only.source_item == Some(0)) && input.by.is_none();
    match write.kind {
        WriteKind::Insert { .. } => true,
        WriteKind::Update(_) => keeps_table_order && !changes_last_write(input, write),
        WriteKind::Delete => {
            write.via == Via::Cascade && (keeps_table_order || input.kind == WorkKind::DeleteWithChildren)
        }
    }
}

/// Where `AFTER` triggers run once the statement has changed all its rows, their writes come last. In batches, the
/// statement's own write of a later batch would.
fn changes_last_write(input: &RuleInput, write: &Write) -> bool {
    let mut direct = input.writes_to_source().filter(|own| own.is_direct() && !own.is_delete());
    input.source.dialect.after_triggers_see_whole_statement() && direct.any(|own| !own.commutes(write))
}

/// `SET place = place + 1` passes as a single statement under a deferrable unique key, but not at the end of a batch.
fn shifted_key(input: &RuleInput, write: &Write) -> Option<Hazard> {
    // A value that is drawn for each row is none that another row has now.
    let is_drawn = !input.effects.random_calls.is_empty() && input.kind != WorkKind::SavedChange;
    let may_shift = |value: &NewValue| *value == NewValue::Incremented || (*value == NewValue::Unknown && !is_drawn);
    let is_shifted = |column: &String| {
        write.kind.changes().iter().any(|change| change.column == *column && may_shift(&change.value))
    };
    let index = write.table.indexes.iter().find(|index| index.deferrable && index.depends_on.iter().any(is_shifted))?;
    let message = format!("this may shift the values of the deferrable unique key `{}`", index.name);
    let hazard = Hazard::new(Rule::OtherRows, write.span, message)
        .label("they would clash with those of the next batch")
        .help(format!("if they move clear of all the old ones, say `allow other_rows \"…\"`; or {USE_ONCE}"));
    Some(hazard)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::{DIALECTS, TestJob};

    #[test]
    fn a_trigger_may_delete_its_own_source_row_but_no_other() {
        for dialect in DIALECTS {
            let job = |body| {
                TestJob::only(dialect).trigger("UPDATE ON orders", body).each("orders", "UPDATE orders SET cents = 0")
            };
            job("DELETE FROM orders WHERE id = NEW.id + 1;").assert_refused(Rule::OtherRows, "beyond the row");
            job("DELETE FROM orders WHERE id = NEW.id;").assert_accepted();
        }
    }

    #[test]
    fn the_values_of_a_deferrable_key_must_not_shift() {
        let job = TestJob::postgres().ddl(
            "CREATE TABLE queue (id INTEGER PRIMARY KEY, place INTEGER, tries INTEGER, UNIQUE (place) DEFERRABLE)",
        );
        job.each("queue", "UPDATE queue SET place = place + 1").assert_refused(Rule::OtherRows, "deferrable");
        job.each("queue", "UPDATE queue SET tries = tries + 1").assert_accepted();
    }
}
