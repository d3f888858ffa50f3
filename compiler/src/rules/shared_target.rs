//! Two statements that write one table: in one go the first ends before the second starts, but batches take turns.

use super::RuleInput;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{ReadKind, Via, Write, WriteKind};

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    let writes = &facts.effects.writes;
    let pairs = writes.iter().flat_map(|first| writes.iter().map(move |second| (first, second)));
    let mut pairs =
        pairs.filter(|(first, second)| first.statement < second.statement && first.table.overlaps(&second.table));
    let (first, second) = pairs.find(|(first, second)| clash(facts, first, second))?;
    let message = format!("this statement {}, and an earlier one {}", second.describe(), first.describe());
    let (label, help) = if first.generates_ids() || second.generates_ids() {
        (
            "new rows would get other ids than in one go",
            "give each statement a step of its own, or if the ids do not matter say `allow shared_target \"…\"`",
        )
    } else if facts.is_move() {
        (
            "a row could be changed by one batch before another copies it",
            "if these rows only ever refer to rows of their own source row, say `allow shared_target \"…\"`",
        )
    } else {
        (
            "one batch could undo or meet what another wrote",
            "tie both to the source's key, or give each a step of its own",
        )
    };
    Some(Rule::SharedTarget.refuse(second.span, message).label(label).help(help))
}

fn clash(facts: &RuleInput, first: &Write, second: &Write) -> bool {
    let both_moved = facts.is_move()
        && [first, second]
            .iter()
            .all(|write| matches!(write.via, Via::Direct | Via::Cascade) && write.kind == WriteKind::Delete);
    // A trigger sees the whole row, whichever columns were set.
    let watched = (first.fires_trigger || second.fires_trigger)
        && !first.row.shares_path(&second.row)
        && first.kind != second.kind;
    let is_moot = is_moot(facts, first, second) || is_moot(facts, second, first);
    !both_moved
        && !is_moot
        && (!first.commutes(second) || watched || meets(facts, first, second) || meets(facts, second, first))
}

/// Whether it is all one if a foreign key or trigger updates a row before a statement deletes it.
pub fn is_moot(facts: &RuleInput, update: &Write, delete: &Write) -> bool {
    let (table, WriteKind::Update(columns)) = (&update.table, &update.kind) else { return false };
    let stays_in_row = |write: &Write| {
        matches!(write.kind, WriteKind::Update(_)) && write.table == *table && write.row.is_same(&update.row, table)
    };
    let is_by_own_trigger = |write: &&Write| write.statement == update.statement && write.via.is_trigger_of(table);
    (&delete.kind, &delete.via, delete.fires_trigger) == (&WriteKind::Delete, &Via::Direct, false)
        && update.via != Via::Direct
        && !facts.is_move()
        && table.routines.is_empty()
        && columns.iter().all(|(name, _)| !table.unique_keys().iter().flatten().any(|key| key == name))
        && facts.effects.writes.iter().filter(is_by_own_trigger).all(stays_in_row)
}

/// Whether the unique keys that one write looks up are changed by the other.
fn meets(facts: &RuleInput, looker: &Write, other: &Write) -> bool {
    let mut reads =
        facts.effects.reads.iter().filter(|read| read.statement == Some(looker.statement) && other.affects(read));
    reads.any(|read| match read.kind {
        // Two plain inserts of one key fail in either order.
        ReadKind::UniqueCheck { resolves_conflict } => {
            resolves_conflict || !matches!(other.kind, WriteKind::Insert { .. })
        }
        _ => false,
    })
}
