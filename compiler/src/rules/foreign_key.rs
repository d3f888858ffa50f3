//! Foreign keys are checked when a batch ends. A reference that one batch breaks and a later one would mend
//! passes in a single statement, but stops the job halfway.

use super::hazard::USE_ONCE;
use super::{Hazard, RuleInput};
use crate::base::rule::Rule;
use crate::catalog::{ColumnPair, ForeignKey, ReferentialAction, Table};
use crate::effects::{NewValue, Via, Write, WriteKind};

pub fn check(input: &RuleInput) -> Option<Hazard> {
    if !input.foreign_keys {
        return None;
    }
    for child in &input.effects.writes {
        let keys = keys_of(input, &child.table);
        if keys.is_empty() {
            continue;
        }
        for parent in input.effects.writes.iter().filter(|parent| !share_batch(input, child, parent)) {
            if keys.iter().any(|key| key.applies_to(&parent.table) && breaks_between_batches(input, key, child, parent))
            {
                return Some(hazard(input, child, parent));
            }
        }
    }
    None
}

fn hazard(input: &RuleInput, child: &Write, parent: &Write) -> Hazard {
    let child_table = child.table.sql();
    let message = if child.table == parent.table {
        format!("`{child_table}` refers to itself, and this statement {}", parent.describe())
    } else {
        let parent_table = parent.table.sql();
        format!(
            "`{child_table}` refers to `{parent_table}`, and the step {} and {}",
            parent.describe(),
            child.describe()
        )
    };
    let mut help = "deal with the references in a step of their own, and say `allow foreign_key \"…\"`; or ".to_owned();
    if parent.is_delete() {
        help += "use `delete with children`, if the rows that refer to it are to go too; or ";
    }
    if input.source.dialect.can_disable_foreign_keys() {
        help += "say `foreign keys off` and end the job with a `check`; or ";
    }
    Hazard::new(Rule::ForeignKey, parent.span, message)
        .label("a row and the row it refers to could fall in different batches")
        .help(help + USE_ONCE)
}

/// The foreign keys that hold for some of a table's rows: its own, and those of the tables that share rows with it.
fn keys_of(input: &RuleInput, table: &Table) -> Vec<ForeignKey> {
    let relatives = input.catalog.tables().into_iter().filter(|other| other.is_below(table) || table.is_below(other));
    table.foreign_keys.iter().cloned().chain(relatives.flat_map(|other| other.foreign_keys.clone())).collect()
}

/// `move to` takes a child table's rows in the same batch as their parents, and so do the links between saved rows.
fn share_batch(input: &RuleInput, child: &Write, parent: &Write) -> bool {
    let is_linked = |write: &Write| !write.is_update() && (write.is_direct() || write.via == Via::Cascade);
    if input.has_linked_rows && is_linked(child) && is_linked(parent) && child.is_insert() == parent.is_insert() {
        return true;
    }
    child.table != parent.table && input.moved.contains(&child.table) && input.moved.contains(&parent.table)
}

/// Whether the key only holds once both writes are done, and they may be done in different batches.
fn breaks_between_batches(input: &RuleInput, key: &ForeignKey, child: &Write, parent: &Write) -> bool {
    let pairs = key.pairs(&child.table, &parent.table);
    let child_columns: Vec<_> = pairs.iter().map(|pair| &pair.child).collect();
    let parent_changes_key = pairs.iter().any(|pair| parent.updates(&pair.parent));
    let child_changes_key = child_columns.iter().any(|own| child.updates(own));
    let are_joined_by_key =
        pairs.iter().all(|pair| child.lineage.has_equal_value(&pair.child, &parent.lineage, &pair.parent));

    let parent_removes_key = (parent.is_delete() && key.on_delete == ReferentialAction::Forbid)
        || (parent_changes_key && key.on_update == ReferentialAction::Forbid);
    let child_removes_reference = child.is_delete() || child_changes_key;
    let parent_may_go_first =
        parent_removes_key && child_removes_reference && !(are_joined_by_key && parent.lineage.is_joined());

    // A statement cannot know the ids that the database is yet to give to its own rows.
    let is_generated = |pair: &ColumnPair| {
        matches!(&parent.kind, WriteKind::Insert { columns } if !columns.contains(&pair.parent))
            && parent.generates_ids()
    };
    let refers_to_older_rows = std::ptr::eq(child, parent) && pairs.iter().any(is_generated);
    let parent_adds_key = (parent.is_insert() && !refers_to_older_rows) || parent_changes_key;
    let is_returned = |pair: &ColumnPair| {
        let values = &input.effects.batch_accesses[child.statement].returned_values;
        values.iter().any(|value| {
            value.column == pair.child && value.from_table == parent.table.sql() && value.from_column == pair.parent
        })
    };
    let refers_to_own_batch = child.is_direct() && pairs.iter().all(is_returned);
    // What is known of an updated row is its old values, which say nothing of where it points next.
    let child_may_come_first = !refers_to_own_batch
        && parent_adds_key
        && adds_reference(child, &child_columns)
        && (!are_joined_by_key || child_changes_key);

    parent_may_go_first || child_may_come_first
}

/// Whether a write may make a row refer to another through these columns.
fn adds_reference(write: &Write, key_columns: &[&String]) -> bool {
    match &write.kind {
        WriteKind::Insert { columns } => key_columns
            .iter()
            .all(|name| columns.contains(name) || write.table.column(name).is_some_and(|column| column.has_default)),
        WriteKind::Update(changes) => {
            write.via != Via::Cascade
                && changes.iter().any(|change| change.value != NewValue::Null && key_columns.contains(&&change.column))
        }
        WriteKind::Delete => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_job::TestJob;

    const STAFF: &str = "CREATE TABLE staff (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES staff, pay INTEGER)";

    #[test]
    fn a_row_could_be_deleted_before_those_that_refer_to_it() {
        let job = TestJob::new().ddl(STAFF);
        job.each("staff", "DELETE FROM staff").assert_saved_for(Rule::ForeignKey, "refers to itself");
        job.each("staff", "UPDATE staff SET pay = 1").assert_unsaved();
    }

    #[test]
    fn children_may_be_deleted_in_the_batch_of_their_parent() {
        let delete = "DELETE FROM lines WHERE order_id IN (SELECT id FROM {{ chunk }}); DELETE FROM orders";
        let job = TestJob::new().ddl("CREATE TABLE lines (id INTEGER PRIMARY KEY, order_id INTEGER REFERENCES orders)");
        job.each("orders", delete).assert_unsaved();
    }

    #[test]
    fn keys_that_are_off_cannot_break() {
        TestJob::sqlite().ddl(STAFF).clause("foreign keys off").each("staff", "DELETE FROM staff").assert_unsaved();
    }
}
