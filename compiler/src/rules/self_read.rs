//! A step must not read what it writes, beyond what belongs to the same source row: later batches would see the
//! changes of earlier ones.

use super::hazard::{SAVE_ALONE, USE_ONCE};
use super::shared_target::is_erased_by;
use super::{Hazard, RuleInput};
use crate::base::rule::Rule;
use crate::effects::{Read, ReadKind, Via, Write};

/// A read, and a write that would change its answer between batches.
pub(crate) struct Conflict<'a> {
    pub read: &'a Read,
    pub write: &'a Write,
}

pub fn check(input: &RuleInput) -> Option<Hazard> {
    let Conflict { read, write } = conflicts(input).next()?;
    Some(if read.kind == ReadKind::SavedRow { changed_saved_row(read, write) } else { changed_read(read, write) })
}

/// Each such read, with the first such write.
pub(crate) fn conflicts<'a>(input: &'a RuleInput) -> impl Iterator<Item = Conflict<'a>> {
    let all: Vec<_> = input.effects.writes.iter().collect();
    let to_other_rows: Vec<_> = input.effects.writes.iter().filter(|write| !write.lineage.is_source_row()).collect();
    input.effects.reads.iter().filter_map(move |read| {
        // A source row is not affected by a write to another, and a step may have thousands of both.
        let candidates = if read.lineage.is_source_row() && !read.depends_on_nulls { &to_other_rows } else { &all };
        let write = candidates.iter().find(|write| write.affects(read) && matters(input, read, write))?;
        Some(Conflict { read, write })
    })
}

fn changed_saved_row(read: &Read, write: &Write) -> Hazard {
    Hazard::new(Rule::SelfRead, read.span, format!("the step {}, beyond the row at hand", write.describe()))
        .label("a saved row that it changed would be left alone")
        .help("save the keys to a table in an earlier `once` step, and `filter` by that table")
}

fn changed_read(read: &Read, write: &Write) -> Hazard {
    let reader = if read.statement.is_some() { "statement" } else { "filter" };
    let table = read.table.sql();
    let message = if write.is_delete() && write.is_direct() {
        format!("this {reader} reads `{table}`{}, which the step deletes from", read.via)
    } else {
        format!("this {reader} reads `{table}`{}, and the step {}", read.via, write.describe())
    };
    let help = if read.lineage.shares_path(&write.lineage) {
        "write `NOT EXISTS (…)`, which a NULL in another row cannot upset"
    } else if read.statement.is_none() {
        "write `filter once { … }` to pick the rows before anything changes"
    } else if matches!(read.via, Via::Trigger(_) | Via::Policy(_)) && read.statement == Some(write.statement) {
        USE_ONCE
    } else if read.kind == ReadKind::Running {
        "give each statement a step of its own"
    } else {
        SAVE_ALONE
    };
    Hazard::new(Rule::SelfRead, read.span, message).label("later chunks would see earlier chunks' changes").help(help)
}

/// Whether a read that the write affects would see something else in batches than in a single statement.
fn matters(input: &RuleInput, read: &Read, write: &Write) -> bool {
    let is_read_of_move = input.is_move() && read.statement.is_some() && read.via == Via::Direct;
    // A row that is deleted on another's account is simply gone. Whether that is safe is for `other_rows` to judge.
    let is_deleted_source_row = read.lineage.is_source_row() && write.is_delete() && !read.depends_on_nulls;
    // A saved row that a foreign key's action would reach is brought into the same batch, and checked before that.
    let is_linked_row = input.has_linked_rows && read.kind == ReadKind::SavedRow && write.via == Via::Cascade;
    if is_read_of_move || is_deleted_source_row || is_linked_row {
        return false;
    }
    let is_same_statement = read.statement == Some(write.statement);
    match read.kind {
        ReadKind::BeforeStep | ReadKind::UniqueCheck { .. } => false,
        ReadKind::Running if only_touches_deleted_row(input, read, write) => false,
        // SQLite only stores its counters when a statement ends.
        ReadKind::Running => !is_same_statement || read.table.name == "sqlite_sequence",
        ReadKind::Target => !((is_same_statement && write.is_direct()) || are_both_deletes(input, read, write)),
        ReadKind::Snapshot | ReadKind::SavedRow => true,
    }
}

/// A trigger that only touches its own row does not run once that is deleted, and is not missed.
fn only_touches_deleted_row(input: &RuleInput, read: &Read, delete: &Write) -> bool {
    let fires_trigger = |update: &&Write| {
        Some(update.statement) == read.statement
            && update.table == read.table
            && update.via != read.via
            && update.is_update()
    };
    let mut updates = input.effects.writes.iter().filter(fires_trigger).peekable();
    read.via.is_trigger_of(&read.table)
        && updates.peek().is_some()
        && updates
            .all(|update| read.lineage.is_same_row(&update.lineage, &read.table) && is_erased_by(input, update, delete))
}

/// A row that two statements delete is gone whichever comes first.
fn are_both_deletes(input: &RuleInput, read: &Read, write: &Write) -> bool {
    let mut of_reader =
        input.effects.writes.iter().filter(|own| Some(own.statement) == read.statement && own.is_direct());
    write.is_delete() && of_reader.all(Write::is_delete)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    #[test]
    fn other_rows_may_only_be_read_in_columns_that_stay_as_they_are() {
        let job = TestJob::new();
        job.each("orders", "UPDATE orders SET cents = (SELECT max(cents) FROM orders)")
            .assert_saved_for(Rule::SelfRead, "this statement reads");
        job.each("orders", "UPDATE orders SET cents = (SELECT max(placed) FROM orders)").assert_unsaved();
    }

    #[test]
    fn filter_once_reads_before_anything_changes() {
        let job = |filter| {
            let source = format!("orders\n{filter} {{ cents < (SELECT avg(cents) FROM orders) }}");
            TestJob::new().each(&source, "DELETE FROM orders")
        };
        job("filter").assert_saved_for(Rule::SelfRead, "this filter reads");
        job("filter once").assert_unsaved();
    }

    #[test]
    fn a_null_of_another_batch_upsets_not_in_but_not_not_exists() {
        let copy = |condition| {
            let statement = format!("INSERT INTO totals SELECT code, 0 FROM coupons WHERE {condition}");
            TestJob::new()
                .ddl("CREATE TABLE coupons (id INTEGER PRIMARY KEY, code INTEGER UNIQUE)")
                .each("coupons", &statement)
        };
        copy("code NOT IN (SELECT customer_id FROM totals)").assert_saved_for(Rule::SelfRead, "totals`");
        copy("NOT EXISTS (SELECT 1 FROM totals WHERE customer_id = code)").assert_unsaved();
    }
}
