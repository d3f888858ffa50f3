//! `on error skip`: moves the checkpoint past a row that fails, or ends its chunk, and records that. Saved rows that
//! have changed are recorded in the same way.

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::job::pacing::OnError;

use super::ChunkCursor;
use crate::base::{Event, Fault, FaultKind};
use crate::context::{AttemptOutcome, StepConnection, TaskOutcome};
use crate::records::checkpoint::{Advance, Claim, ClaimedChunk};
use crate::records::chunks::{ChunkState, RowCounts};
use crate::records::skips::{self, Skip};
use crate::records::{self, ChunkId};
use crate::steps::ChangedRow;

/// What the step's `on error` skips after a fault that no smaller batch gets past, if anything.
pub fn for_fault(cursor: &ChunkCursor, fault: &Fault) -> Option<Skip> {
    let chunk = cursor.chunk.number;
    let mut error = fault.message.clone();
    if cursor.drain.going.is_some() {
        error += "; some of the row's children have gone already";
    }
    match (cursor.step.pacing().on_error, &cursor.range) {
        (OnError::SkipChunk, _) => {
            let range = cursor.rest();
            let key = format!("chunk {chunk}: {range}").into();
            Some(Skip { id: 0, chunk, is_chunk: true, range, key, error })
        }
        // A batch of one row that is not full has none, so no row is to blame.
        (OnError::SkipRows(_), Some(batch)) if batch.size.is_full => {
            let key = records::shown(row_key(cursor.step.compiled(), &batch.keys).as_ref());
            Some(Skip { id: 0, chunk, is_chunk: false, range: batch.keys.clone(), key, error })
        }
        _ => None,
    }
}

/// The key of the one row in a range, without the columns of `by`; or a pipe's group.
pub(super) fn row_key(chunked: &ChunkedStep, range: &KeyRange) -> Option<Bound> {
    let position = range.hi.as_ref()?;
    let value = |name: &str| Some(position.0[chunked.order().names().position(|part| part == name)?].clone());
    match chunked.keyed.row_key.names().map(value).collect() {
        Some(values) => Some(Bound(values)),
        None => Some(position.clone()),
    }
}

/// Records the saved rows of a batch that someone has changed. Each gets a range that holds no other position.
pub(super) fn record_changed_rows(
    claim: &mut ClaimedChunk,
    batch: &KeyRange,
    rows: &[ChangedRow],
) -> Result<(), Fault> {
    let ChunkId { step, number: chunk } = claim.id();
    let mut all = Vec::new();
    let mut lo = batch.lo.clone();
    for of_position in rows.chunk_by(|one, next| one.position == next.position) {
        let hi = Some(of_position[0].position.clone());
        for row in of_position {
            let range = KeyRange::new(lo.clone(), hi.clone());
            let key = records::shown(Some(&row.row_key));
            all.push(Skip { id: 0, chunk, is_chunk: false, range, key, error: row.error.clone() });
        }
        lo = hi;
    }
    skips::add_changed_rows(claim.connection(), step, &all)
}

/// Records a skip, in a transaction of its own. It is dropped if the checkpoint has moved since the fault.
pub fn commit(cursor: &mut ChunkCursor, connection: &mut StepConnection, skip: &Skip) -> Result<AttemptOutcome, Fault> {
    let step = cursor.step;
    cursor.wait_for_earlier_chunks()?;
    let mut transaction = connection.begin()?;
    transaction.verify_keys(&step.compiled().keyed)?;
    let mut claim = match transaction.claim_chunk(cursor.chunk.number)? {
        Claim::Claimed(claim) => claim,
        Claim::Ended => return Ok(AttemptOutcome::End(TaskOutcome::Done)),
        Claim::Locked => return Ok(AttemptOutcome::End(TaskOutcome::LockedElsewhere)),
    };
    if !cursor.is_level_with(&claim) {
        return Ok(AttemptOutcome::Continue);
    }
    let count = skips::add(claim.connection(), step.id(), skip)?;
    if let OnError::SkipRows(most) = step.pacing().on_error
        && count > most
    {
        let message = format!("{}; that is one bad row more than the {most} that may be skipped", skip.error);
        return Err(FaultKind::Fatal.fault(message));
    }
    let ends_chunk = skip.range.hi == cursor.chunk.range.hi;
    if skip.is_chunk {
        let mut history = cursor.history.clone();
        history.add_error(&skip.error);
        claim.mark(ChunkState::Skipped, &history)?;
    } else {
        let advance = Advance { checkpoint: skip.range.hi.as_ref(), ends_chunk, rows: RowCounts::default() };
        claim.advance(advance, &cursor.history)?;
    }
    transaction.commit()?;
    step.run.emit(Event::Skipped { step: step.name(), key: skip.key_text(), error: skip.error.clone() });
    if skip.is_chunk {
        return Ok(AttemptOutcome::End(TaskOutcome::Done));
    }
    Ok(cursor.note_single_row(&skip.range, ends_chunk))
}
