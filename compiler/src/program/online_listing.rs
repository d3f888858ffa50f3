//! The part of a listing that shows an online change.

use super::page::Page;
use crate::catalog::key::Segment;
use crate::generate::BatchRows;
use crate::generate::online::{Build, ChangeLog, ObjectKind, OnlineChange, TableCopy};

pub(super) fn write(page: &mut Page, change: &OnlineChange) {
    page.paragraph(change.way);
    if !change.create.is_empty() || !change.attach.is_empty() {
        page.paragraph("One short transaction sets this up. Until the switch, all of it can be taken back.");
        page.sql(change.create.iter().chain(&change.attach));
    }
    if let Some(copy) = &change.copy {
        page.paragraph("The rows are copied in batches, each with its checkpoint. :lo and :hi are a batch's ends.");
        page.sql(copy.step.statements(BatchRows::Review));
    }
    for build in &change.builds {
        write_build(page, build);
    }
    if let Some(copy) = &change.copy {
        write_catching_up(page, &copy.log);
        write_comparison(page, copy);
    }
    page.paragraph(if change.copy.is_some() {
        "One short transaction catches up for the last time, and switches to the new table."
    } else {
        "One short transaction makes the switch."
    });
    let switch = &change.switch;
    page.sql(switch.own_locks.iter().chain(&switch.locks).chain(&switch.statements));
    write_clean_up(page, change);
}

fn write_build(page: &mut Page, build: &Build) {
    page.paragraph(match build {
        Build::Indexes(indexes) if indexes.is_empty() => return,
        Build::Indexes(_) => "The new table gets its indexes, with no lock on the old one.",
        Build::ConcurrentIndex { .. } => "This runs outside any transaction, and keeps no writer waiting.",
        Build::Scan(_) => "This reads the table, and keeps no writer waiting.",
        Build::Tree(..) => {
            "The entries of an index are sorted with no lock held, and added in batches to a table with the same b-tree. \
             Once a checksum agrees, that is declared as this index, and gets any entries with NULLs in batches."
        }
    });
    page.sql(build.statements());
    if let Build::Tree(_, Some(log)) = build {
        write_catching_up(page, log);
    }
}

fn write_catching_up(page: &mut Page, log: &ChangeLog) {
    page.paragraph("The rows that the application has written meanwhile are removed and read again, :rows at a time.");
    page.sql(log.evict.iter().chain(&log.refill));
    for check in &log.checks {
        page.paragraph("The job fails if this returns a row, which would break a foreign key.");
        page.sql([&check.query]);
    }
    page.sql([&log.forget_due]);
}

fn write_comparison(page: &mut Page, copy: &TableCopy) {
    page.paragraph("The two tables are compared, a range of keys at a time. Any row that this finds is copied again.");
    let all_rows = Segment::default();
    page.sql([copy.mapping.mismatches(&all_rows), copy.mapping.orphans(&all_rows)].concat());
}

fn write_clean_up(page: &mut Page, change: &OnlineChange) {
    let leftovers = &change.switch.leftovers;
    let unvalidated: Vec<_> = leftovers.iter().filter(|object| object.kind == ObjectKind::Unvalidated).collect();
    if !unvalidated.is_empty() {
        page.paragraph("These constraints hold for all writes from then on, and are validated with no writer waiting.");
        page.sql(unvalidated.iter().map(|object| object.validate_statement()));
    }
    if leftovers.iter().any(|object| object.kind == ObjectKind::PartitionedKey) {
        page.paragraph("The partitioned table then takes over the foreign keys of its partitions.");
    }
    if leftovers.iter().any(|object| matches!(object.kind, ObjectKind::Table | ObjectKind::Index)) {
        page.paragraph("The old b-trees are emptied in batches, and dropped.");
    }
}
