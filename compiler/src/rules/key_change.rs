//! A step must not change the source's key, or insert into the source: rows would land in key ranges that are yet to
//! come, and be met again.

use super::hazard::{SAVE_ALONE, USE_ONCE};
use super::{Cause, Hazard, RuleInput, WorkKind};
use crate::base::rule::Rule;
use crate::effects::{Impact, OpaqueCode, Write};

const MET_AGAIN: &str = "rows could land ahead of the walk, and be met again";

pub fn check(input: &RuleInput) -> Option<Hazard> {
    hazards(input).next()
}

/// Every hazard of this rule, the most certain first.
pub fn hazards(input: &RuleInput) -> impl Iterator<Item = Hazard> {
    let writes = input.writes_to_source().filter_map(|write| write_to_source(input, write));
    let dynamic_updates = input.effects.opaque_code.iter().filter_map(|code| dynamic_update(input, code));
    writes.chain(dynamic_updates).chain(opaque_change_of_by(input))
}

fn write_to_source(input: &RuleInput, write: &Write) -> Option<Hazard> {
    // A saved row is met once, wherever the statement puts it.
    if input.kind == WorkKind::SavedChange && write.is_direct() {
        return None;
    }
    if write.is_insert() {
        let message = format!("this statement {}, the table that the step walks", write.describe());
        let help = format!("copy the rows to a new table in one step and walk that in the next, or {USE_ONCE}");
        return Some(Hazard::new(Rule::KeyChange, write.span, message).label(MET_AGAIN).help(help));
    }
    let in_order_key = input.key.names().find(|column| write.updates(column));
    let column = in_order_key.or_else(|| input.row_key.names().find(|column| write.updates(column)))?;
    let is_of_row_key = input.row_key.names().any(|name| name == column);
    let help = if is_of_row_key && write.is_direct() {
        format!("{SAVE_ALONE}; or {USE_ONCE}")
    } else if is_of_row_key {
        format!("copy the rows to a new table with their new keys, or {USE_ONCE}")
    } else {
        "`by` walks by all the columns of the index that it starts; leave it out, or name other columns".to_owned()
    };
    let source = input.source.sql();
    let message = format!("this statement changes `{column}`{}, by which the step walks `{source}`", write.via);
    let hazard = Hazard::new(Rule::KeyChange, write.span, message).label(MET_AGAIN).help(help);
    Some(if is_of_row_key { hazard } else { hazard.caused_by(Cause::ChangesOrderKey) })
}

/// SQL that is built at run time may be for any table, so the name of a column of the key is enough.
fn dynamic_update(input: &RuleInput, code: &OpaqueCode) -> Option<Hazard> {
    let column =
        input.row_key.names().find(|column| code.assigned_columns.iter().any(|assigned| assigned == column))?;
    let message = format!("{} builds SQL that sets `{column}`, by which the step walks", code.description);
    let help = format!("if that is another table's column, say `allow key_change \"…\"`; else {USE_ONCE}");
    Some(Hazard::new(Rule::KeyChange, code.span, message).label(MET_AGAIN).help(help))
}

/// Other code that cannot be read is trusted to leave the row's own key alone, and no other column.
fn opaque_change_of_by(input: &RuleInput) -> Option<Hazard> {
    let by = input.by?;
    let code = input.effects.first_opaque(Impact::ChangesOwnRow)?;
    let message = format!("rowmill cannot see whether {} changes these columns", code.description);
    let hazard = Hazard::new(Rule::KeyChange, by.span, message)
        .caused_by(Cause::ChangesOrderKey)
        .label(MET_AGAIN)
        .help("leave `by` out, or if it leaves them alone say `allow key_change \"…\"`");
    Some(hazard)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn a_column_may_only_change_if_the_step_does_not_go_by_it() {
        let job = TestJob::new();
        job.each("orders", "UPDATE orders SET id = id + 1000").assert_saved_for(Rule::KeyChange, "changes `id`");
        job.each("orders by placed", "UPDATE orders SET placed = 0").assert_unsaved();
        job.each("orders", "UPDATE orders SET placed = 0").assert_unsaved();
    }

    #[test]
    fn rows_may_be_copied_to_any_table_but_the_source() {
        let copy_to = |table| TestJob::new().each("orders", &format!("INSERT INTO {table} SELECT * FROM orders"));
        copy_to("orders").assert_saved_for(Rule::KeyChange, "inserts into");
        copy_to("archive").assert_unsaved();
    }
}
