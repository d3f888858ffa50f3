//! Reading what the step writes, other than what belongs to the row at hand: later batches would see earlier ones.

use super::RuleInput;
use super::shared_target::is_moot;
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{Read, ReadKind, Via, Write, WriteKind};

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    let effects = facts.effects;
    let pairs = effects.reads.iter().flat_map(|read| effects.writes.iter().map(move |write| (read, write)));
    let (read, write) = pairs.into_iter().find(|(read, write)| write.affects(read) && matters(facts, read, write))?;
    if read.kind == ReadKind::Saved {
        let message = format!("the step {}, beyond the row at hand", write.describe());
        let refusal =
            Rule::SelfRead.refuse(read.span, message).label("a saved row that it changed would be left alone");
        return Some(refusal.help("save the keys to a table in an earlier `once` step, and `filter` by that table"));
    }
    let reader = if read.statement.is_some() { "statement" } else { "filter" };
    let table = read.table.sql();
    let message = match (&write.kind, &write.via) {
        (WriteKind::Delete, Via::Direct) => {
            format!("this {reader} reads `{table}`{}, which the step deletes from", read.via)
        }
        _ => format!("this {reader} reads `{table}`{}, and the step {}", read.via, write.describe()),
    };
    let help = match read.statement {
        _ if read.row.shares_path(&write.row) => "write `NOT EXISTS (…)`, which a NULL in another row cannot upset".to_owned(),
        None => "write `filter once { … }` to pick the rows before anything changes".to_owned(),
        Some(_) if read.kind == ReadKind::Running => "give each statement a step of its own".to_owned(),
        Some(_) => "to pick rows, move the condition into `filter once { … }`; for values, save them to a table in an earlier `once` step".to_owned(),
    };
    Some(Rule::SelfRead.refuse(read.span, message).label("later chunks would see earlier chunks' changes").help(help))
}

fn matters(facts: &RuleInput, read: &Read, write: &Write) -> bool {
    let same_statement = read.statement == Some(write.statement);
    let is_moved = facts.is_move() && read.statement.is_some() && read.via == Via::Direct;
    // A row that is deleted on another's account is simply gone; whether that is safe is for `other_rows`.
    let just_gone = read.row.is_source_row() && write.kind == WriteKind::Delete && !read.depends_on_nulls;
    match read.kind {
        _ if is_moved || just_gone => false,
        ReadKind::Before | ReadKind::UniqueCheck { .. } => false,
        ReadKind::Running if stamps_doomed_row(facts, read, write) => false,
        // SQLite only stores its counters when a statement ends.
        ReadKind::Running => !same_statement || read.table.name == "sqlite_sequence",
        ReadKind::Target => !((same_statement && write.via == Via::Direct) || both_delete(facts, read, write)),
        ReadKind::Snapshot | ReadKind::Saved => true,
    }
}

/// A trigger that only touches its own row does not run once that is deleted, and is not missed.
fn stamps_doomed_row(facts: &RuleInput, read: &Read, delete: &Write) -> bool {
    let fires_it = |update: &&Write| {
        Some(update.statement) == read.statement
            && update.table == read.table
            && update.via != read.via
            && matches!(update.kind, WriteKind::Update(_))
    };
    let mut updates = facts.effects.writes.iter().filter(fires_it).peekable();
    read.via.is_trigger_of(&read.table)
        && updates.peek().is_some()
        && updates.all(|update| read.row.is_same(&update.row, &read.table) && is_moot(facts, update, delete))
}

/// A row that two deletes are after is gone whichever comes first.
fn both_delete(facts: &RuleInput, read: &Read, write: &Write) -> bool {
    let mut own =
        facts.effects.writes.iter().filter(|own| Some(own.statement) == read.statement && own.via == Via::Direct);
    write.kind == WriteKind::Delete && own.all(|own| own.kind == WriteKind::Delete)
}
