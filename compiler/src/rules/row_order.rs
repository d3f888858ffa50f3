//! Where rows come in another order than the single statement's, that must not show in the result.

use super::{Kind, RuleInput};
use crate::base::diagnostic::Diagnostic;
use crate::base::rule::Rule;
use crate::effects::{Effects, Impact, Read, ReadKind, Via, Write, WriteKind};

pub fn check(facts: &RuleInput) -> Option<Diagnostic> {
    by_columns(facts).or_else(|| by_parents(facts))
}

/// In one go SQLite changes another table's rows in that table's own order, and not parent by parent.
fn by_parents(facts: &RuleInput) -> Option<Diagnostic> {
    let effects = facts.effects;
    let applies = facts.kind == Kind::Statements && !facts.source.dialect.is_postgres();
    let follows_source = |write: &Write| {
        let id = write.table.rowid.as_ref().and_then(|rowid| write.row.symbol(rowid));
        id.is_some_and(|id| id.source_column().is_some() && id.source_column() == facts.source.rowid.as_deref())
    };
    let mut changes = effects.writes.iter().filter(|write| {
        write.via == Via::Direct && !matches!(write.kind, WriteKind::Insert { .. }) && write.table != *facts.source
    });
    changes.find_map(|change| {
        (applies
            && !follows_source(change)
            && effects.batch_accesses[change.statement].source_item.is_none_or(|item| item > 0))
        .then_some(())?;
        let writes: Vec<_> = effects.writes.iter().filter(|write| write.statement == change.statement).collect();
        // A clash that is an error stops the job; it leaves no other result.
        let reads = effects.reads.iter().filter(|read| {
            read.statement == Some(change.statement) && read.kind != ReadKind::UniqueCheck { resolves_conflict: false }
        });
        // The statement's own change to a row is for `chunk_use` to judge.
        let reason = order_reason(&writes, reads, |write| write.via != Via::Direct)?;
        let (table, source) = (change.table.sql(), facts.source.sql());
        let refusal =
            Rule::RowOrder.refuse(change.span, format!("the order of rows matters here: the statement {reason}"));
        let help =
            format!("give it a step with `source {table}`, or if this order will do say `allow row_order \"…\"`");
        Some(refusal.label(format!("the rows of `{table}` would come in the order of `{source}`")).help(help))
    })
}

fn by_columns(facts: &RuleInput) -> Option<Diagnostic> {
    let (span, columns) = facts.by?;
    let asks_for_it =
        |shape: &crate::effects::BatchAccess| shape.query_blocks.iter().any(|level| level.order_by.len() >= columns);
    if facts.effects.batch_accesses.iter().all(asks_for_it) {
        return None;
    }
    let refusal = Rule::RowOrder
        .refuse(span, format!("the order of rows matters here: the step {}", facts.effects.order_reason()?));
    let help = "leave `by` out, or if this order will do say `allow row_order \"…\"`";
    Some(refusal.label("this is not the order in which one statement would go").help(help))
}

impl Effects {
    /// What the step does that comes out otherwise if its rows come in another order.
    pub fn order_reason(&self) -> Option<String> {
        order_reason(&Vec::from_iter(&self.writes), self.reads.iter(), |_| true)
    }

    /// Why the batches must run one after another, in the order of the walk, if they must.
    pub fn needs_order(&self) -> Option<String> {
        let uses_sequence = self.uses_sequence.then(|| "draws numbers from a sequence".to_owned());
        self.order_reason().or(uses_sequence).or_else(|| self.runs_opaque_code())
    }

    pub fn runs_opaque_code(&self) -> Option<String> {
        Some(format!("runs code that rowmill cannot read ({})", self.opaque(Impact::ReadsAnyTable)?.what))
    }
}

fn order_reason<'a>(
    writes: &[&Write],
    mut reads: impl Iterator<Item = &'a Read>,
    may_win: impl Fn(&Write) -> bool,
) -> Option<String> {
    if let Some(write) = writes.iter().find(|write| write.generates_ids()) {
        return Some(format!("{}, which numbers its rows", write.describe()));
    }
    let updates_key =
        |read: &Read| writes.iter().any(|write| !matches!(write.kind, WriteKind::Insert { .. }) && write.affects(read));
    let read = reads.find(|read| match read.kind {
        ReadKind::UniqueCheck { resolves_conflict } => {
            !read.row.is_joined() && (resolves_conflict || updates_key(read))
        }
        ReadKind::Running => writes.iter().any(|write| write.affects(read)),
        _ => false,
    });
    if let Some(read) = read {
        let verb = if read.kind == ReadKind::Running {
            "reads its own changes to"
        } else {
            "has rows compete for a unique key of"
        };
        return Some(format!("{verb} `{}`{}", read.table.sql(), read.via));
    }
    let write = writes.iter().find(|one| may_win(one) && writes.iter().any(|other| !one.commutes(other)))?;
    Some(format!("{}, where the last row wins", write.describe()))
}
