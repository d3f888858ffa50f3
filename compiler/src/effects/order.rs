//! Why the order in which a step meets its rows can show in its result. Each reason is a phrase for messages, of
//! which the step or the statement is the subject.

use super::{Effects, Impact, Read, ReadKind, Write};

/// Why the batches must run one after another, in key order, if they must.
pub fn reason_to_run_in_order(effects: &Effects) -> Option<String> {
    if let Some(reason) = reason_of_step(effects) {
        return Some(reason);
    }
    if effects.uses_sequence {
        return Some("draws numbers from a sequence".to_owned());
    }
    reason_of_opaque_code(effects)
}

pub fn reason_of_opaque_code(effects: &Effects) -> Option<String> {
    let code = effects.first_opaque(Impact::ReadsAnyTable)?;
    Some(format!("runs code that rowmill cannot read ({})", code.description))
}

/// What the step is known to do that comes out otherwise if its rows come in another order.
pub fn reason_of_step(effects: &Effects) -> Option<String> {
    let writes: Vec<_> = effects.writes.iter().collect();
    generates_ids(&writes)
        .or_else(|| reads_earlier_rows(effects.reads.iter(), &writes))
        .or_else(|| last_row_wins(&writes, &writes))
}

/// The same for one statement, apart from its own change to a row and from conflicts that are errors. The first is for
/// the rule `chunk_use` to judge, and the second stop the job and so leave no other result.
pub fn reason_of_statement(effects: &Effects, statement: usize) -> Option<String> {
    let writes: Vec<_> = effects.writes.iter().filter(|write| write.statement == statement).collect();
    let indirect: Vec<_> = writes.iter().copied().filter(|write| !write.is_direct()).collect();
    let reads = effects.reads.iter().filter(|read| {
        read.statement == Some(statement) && read.kind != ReadKind::UniqueCheck { resolves_conflict: false }
    });
    generates_ids(&writes).or_else(|| reads_earlier_rows(reads, &writes)).or_else(|| last_row_wins(&indirect, &writes))
}

fn generates_ids(writes: &[&Write]) -> Option<String> {
    let write = writes.iter().find(|write| write.generates_ids())?;
    Some(format!("{}, which numbers its rows", write.describe()))
}

fn reads_earlier_rows<'a>(mut reads: impl Iterator<Item = &'a Read>, writes: &[&Write]) -> Option<String> {
    reads.find_map(|read| {
        let frees_keys = || writes.iter().any(|write| !write.is_insert() && write.affects(read));
        let verb = match read.kind {
            ReadKind::UniqueCheck { resolves_conflict }
                if !read.lineage.is_joined() && (resolves_conflict || frees_keys()) =>
            {
                "has rows compete for a unique key of"
            }
            ReadKind::Running if writes.iter().any(|write| write.affects(read)) => "reads its own changes to",
            _ => return None,
        };
        Some(format!("{verb} `{}`{}", read.table.sql(), read.via))
    })
}

fn last_row_wins(candidates: &[&Write], writes: &[&Write]) -> Option<String> {
    let write = candidates.iter().find(|candidate| writes.iter().any(|other| !candidate.commutes(other)))?;
    Some(format!("{}, where the last row wins", write.describe()))
}
