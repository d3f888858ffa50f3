//! Two statements write one table. Run as single statements, the first ends before the second starts. In batches they
//! alternate, so one may undo or meet what the other wrote for an earlier batch.

use std::collections::HashMap;

use super::{Hazard, RuleInput};
use crate::base::rule::Rule;
use crate::effects::{Read, ReadKind, Via, Write};

/// The look-ups of unique keys, by statement.
type UniqueChecks<'a> = HashMap<Option<usize>, Vec<&'a Read>>;

pub fn check(input: &RuleInput) -> Option<Hazard> {
    let writes = &input.effects.writes;
    let mut unique_checks: UniqueChecks = HashMap::new();
    for read in input.effects.reads.iter().filter(|read| matches!(read.kind, ReadKind::UniqueCheck { .. })) {
        unique_checks.entry(read.statement).or_default().push(read);
    }
    // Two such writes never conflict, and a step may have thousands.
    let stays_in_row = |write: &Write| {
        write.lineage.is_source_row() && !write.is_insert() && !unique_checks.contains_key(&Some(write.statement))
    };
    let all: Vec<_> = writes.iter().collect();
    let reaching_further: Vec<_> = writes.iter().filter(|write| !stays_in_row(write)).collect();
    writes.iter().find_map(|first| {
        let candidates = if stays_in_row(first) { &reaching_further } else { &all };
        let mut later = candidates
            .iter()
            .filter(|second| first.statement < second.statement && first.table.overlaps(&second.table));
        let second = later.find(|second| conflict(input, &unique_checks, first, second))?;
        Some(hazard(input, first, second))
    })
}

fn hazard(input: &RuleInput, first: &Write, second: &Write) -> Hazard {
    let message = format!("this statement {}, and an earlier one {}", second.describe(), first.describe());
    let hazard = Hazard::new(Rule::SharedTarget, second.span, message);
    if first.generates_ids() || second.generates_ids() {
        hazard
            .label("new rows would get other ids than in one go")
            .help("give each statement a step of its own, or if the ids do not matter say `allow shared_target \"…\"`")
    } else if input.is_move() {
        hazard
            .label("a row could be changed by one batch before another copies it")
            .help("if these rows only ever refer to rows of their own source row, say `allow shared_target \"…\"`")
    } else {
        hazard
            .label("one batch could undo or meet what another wrote")
            .help("tie both to the source's key, or give each a step of its own")
    }
}

/// Whether the order of two writes to one table, made for different source rows, can show in the result.
fn conflict(input: &RuleInput, unique_checks: &UniqueChecks, first: &Write, second: &Write) -> bool {
    let is_delete_of_move =
        |write: &Write| input.is_move() && write.is_delete() && matches!(write.via, Via::Direct | Via::Cascade);
    if is_delete_of_move(first) && is_delete_of_move(second) {
        return false;
    }
    if is_erased_by(input, first, second) || is_erased_by(input, second, first) {
        return false;
    }
    // A trigger sees the whole row, whichever columns were set.
    let trigger_sees_order = (first.fires_trigger || second.fires_trigger)
        && !first.lineage.shares_path(&second.lineage)
        && first.kind != second.kind;
    !first.commutes(second)
        || trigger_sees_order
        || affects_unique_checks(unique_checks, second, first.statement)
        || affects_unique_checks(unique_checks, first, second.statement)
}

/// Whether it makes no difference if a foreign key or a trigger updates a row before a statement deletes it.
pub(super) fn is_erased_by(input: &RuleInput, update: &Write, delete: &Write) -> bool {
    let table = &update.table;
    let is_plain_delete = delete.is_delete() && delete.is_direct() && !delete.fires_trigger;
    if !is_plain_delete || !update.is_update() || update.is_direct() || input.is_move() || !table.routines.is_empty() {
        return false;
    }
    let changes_unique_key = table.unique_keys().iter().flatten().any(|column| update.updates(column));
    let stays_in_row =
        |write: &Write| write.is_update() && write.table == *table && write.lineage.is_same_row(&update.lineage, table);
    let mut by_own_triggers = input.writes_of(update.statement).filter(|write| write.via.is_trigger_of(table));
    !changes_unique_key && by_own_triggers.all(stays_in_row)
}

/// Whether a write changes what another statement finds when it looks up a unique key.
fn affects_unique_checks(unique_checks: &UniqueChecks, write: &Write, statement: usize) -> bool {
    let mut reads = unique_checks.get(&Some(statement)).into_iter().flatten().filter(|read| write.affects(read));
    reads.any(|read| match read.kind {
        // Two plain inserts of one key fail in either order.
        ReadKind::UniqueCheck { resolves_conflict } => resolves_conflict || !write.is_insert(),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn a_delete_must_not_meet_what_an_earlier_batch_inserted() {
        let replace_by = |column| {
            let statements = format!(
                "DELETE FROM archive WHERE id IN (SELECT {column} FROM {{{{ chunk }}}}); \
                 INSERT INTO archive (id, cents) SELECT {column}, cents FROM orders"
            );
            TestJob::new().each("orders\nallow self_read \"tested apart\"", &statements)
        };
        replace_by("customer_id").assert_refused(Rule::SharedTarget, "an earlier one deletes from");
        replace_by("id").assert_accepted();
    }

    #[test]
    fn two_inserts_conflict_if_the_table_numbers_its_rows() {
        let insert_twice = |table| {
            let insert = format!("INSERT INTO {table} (cents) SELECT cents FROM orders;");
            TestJob::new()
                .ddl("CREATE TABLE log (id INTEGER PRIMARY KEY, cents INTEGER)")
                .edit_table("log", |log| log.columns[0].is_sequential = true)
                .each("orders", &insert.repeat(2))
        };
        insert_twice("log").assert_refused(Rule::SharedTarget, "an earlier one inserts into");
        insert_twice("totals").assert_accepted();
    }
}
