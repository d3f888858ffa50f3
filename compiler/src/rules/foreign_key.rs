//! Foreign keys are checked when a batch ends. A reference that one batch breaks and a later one would mend
//! passes in one go, but stops the job halfway.

use super::{IN_ONE_GO, RuleInput};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::catalog::{ForeignKey, ReferentialAction, Table};
use crate::effects::{NewValue, Write, WriteKind};

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    let writes = facts.effects.writes.iter().filter(|_| facts.foreign_keys);
    let (child, parent) = writes.clone().find_map(|child| {
        let keys = keys_of(facts, &child.table);
        Some((child, writes.clone().find(|parent| breaks_between_batches(facts, child, &keys, parent))?))
    })?;
    let message = if child.table == parent.table {
        format!("`{}` refers to itself, and this statement {}", child.table.sql(), parent.describe())
    } else {
        format!(
            "`{}` refers to `{}`, and the step {} and {}",
            child.table.sql(),
            parent.table.sql(),
            parent.describe(),
            child.describe()
        )
    };
    let unchecked = if facts.source.dialect.is_postgres() {
        ""
    } else {
        "say `foreign keys off` and end the job with a `check`; or "
    };
    let help = format!(
        "deal with the references in a step of their own, and say `allow foreign_key \"…\"`; or {unchecked}{IN_ONE_GO}"
    );
    Some(
        Rule::ForeignKey
            .refuse(parent.span, message)
            .label("a row and the row it refers to could fall in different batches")
            .help(help),
    )
}

/// The foreign keys that hold for some of a table's rows: its own, and those of the tables that share rows with it.
fn keys_of(facts: &RuleInput, table: &Table) -> Vec<ForeignKey> {
    let relatives = facts.catalog.tables().into_iter().filter(|other| other.is_below(table) || table.is_below(other));
    table.foreign_keys.iter().cloned().chain(relatives.flat_map(|other| other.foreign_keys.clone())).collect()
}

fn breaks_between_batches(facts: &RuleInput, child: &Write, keys: &[ForeignKey], parent: &Write) -> bool {
    let both_moved =
        child.table != parent.table && [child, parent].iter().all(|write| facts.moved.contains(&write.table));
    keys.iter().filter(|key| !both_moved && key.applies_to(&parent.table)).any(|key| {
        let pairs = key.pairs(&child.table, &parent.table);
        let rekeys = pairs.iter().any(|(_, theirs)| parent.updates(theirs));
        let repoints = pairs.iter().any(|(own, _)| child.updates(own));
        let orphans = (parent.kind == WriteKind::Delete && key.on_delete == ReferentialAction::Forbid)
            || (rekeys && key.on_update == ReferentialAction::Forbid);
        let lets_go = child.kind == WriteKind::Delete || repoints;
        let refers = match &child.kind {
            WriteKind::Insert { columns } => pairs.iter().all(|(own, _)| {
                columns.contains(own) || child.table.column(own).is_some_and(|column| column.has_default)
            }),
            WriteKind::Update(columns) => {
                child.via != crate::effects::Via::Cascade
                    && columns
                        .iter()
                        .any(|(name, value)| *value != NewValue::Null && pairs.iter().any(|(own, _)| own == name))
            }
            WriteKind::Delete => false,
        };
        let provides = matches!(parent.kind, WriteKind::Insert { .. }) || rekeys;
        let together = pairs
            .iter()
            .all(|(own, theirs)| child.row.symbol(own).is_some_and(|symbol| Some(symbol) == parent.row.symbol(theirs)));
        // What is known of an updated row is its old values, which say nothing of where it points next.
        (orphans && lets_go && !(together && parent.row.is_joined())) || (refers && provides && (!together || repoints))
    })
}
