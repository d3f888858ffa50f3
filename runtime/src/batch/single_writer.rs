//! The batch protocol where one write lock covers the whole database.
//!
//! All that can be done without that lock is done first, by several workers side by side. They then take the lock one
//! at a time, and each checks that the checkpoint is still the one that its batch was cut from.

use super::prepared::Batch;
use super::{BatchProtocol, ChunkCursor, read_in_parts};
use crate::base::{Fault, FaultKind};
use crate::context::{AttemptOutcome, StepConnection, TaskOutcome};
use crate::pace::RatePermit;
use crate::records::checkpoint::Claim;
use crate::steps::Preparation;

#[derive(Default)]
pub struct SingleWriter<'a> {
    /// The next batch, once it is prepared. It is kept while the worker waits for the lock.
    prepared: Option<Batch<'a>>,
}

impl<'a> BatchProtocol<'a> for SingleWriter<'a> {
    fn run_batch(
        &mut self,
        cursor: &mut ChunkCursor<'a>,
        connection: &mut StepConnection<'a>,
    ) -> Result<AttemptOutcome, Fault> {
        let step = cursor.step;

        // Read what can be read while earlier chunks are being committed.
        if self.prepared.is_none() {
            cursor.range = None;
            self.read_ahead(cursor, connection)?;
        }

        // Wait until the step may go on.
        cursor.wait_for_earlier_chunks()?;
        let size = self.prepared.as_ref().map_or_else(|| cursor.next_size(), |batch| batch.range.size.rows);
        let permit = connection.wait_for_permit(size)?;
        cursor.history.start();

        // Cut the batch and prepare it, unless that has been done.
        let batch = match self.prepared.take() {
            Some(batch) => batch,
            None => cursor.cut_and_prepare(connection.sql(), size)?,
        };
        let batch = self.prepared.insert(batch);
        // What a program has worked out is worth committing even if the run is stopping, but not during a pause.
        if step.run.control().paused {
            step.run.wait_while_paused()?;
        }

        let attempt = commit(cursor, connection, batch, permit)
            .map_err(|fault| connection.explain(fault, &mut |connection| batch.apply_for_trial(connection)))?;
        self.prepared = None;
        Ok(attempt)
    }

    /// A batch that has only been waiting for the lock is still good.
    fn discard(&mut self, fault: &Fault) {
        if !matches!(fault.kind, FaultKind::Waiting | FaultKind::Busy) {
            self.prepared = None;
        }
    }
}

impl<'a> SingleWriter<'a> {
    fn read_ahead(&mut self, cursor: &mut ChunkCursor<'a>, connection: &mut StepConnection<'a>) -> Result<(), Fault> {
        // The time of a chunk that is next to commit includes its first read.
        if cursor.history.started_at.is_none() && cursor.is_next_to_commit() {
            connection.wait_for_throttles()?;
            cursor.history.start();
        }
        cursor.search_ahead(connection.sql())?;
        if cursor.step.executor().preparation() == Preparation::Reads && !cursor.search.is_used() {
            connection.wait_for_throttles()?;
            self.prepared = Some(read_in_parts::prepare(cursor, connection.sql())?);
        }
        Ok(())
    }
}

/// The half of a batch that holds the write lock.
fn commit(
    cursor: &mut ChunkCursor,
    connection: &mut StepConnection,
    batch: &Batch,
    permit: RatePermit,
) -> Result<AttemptOutcome, Fault> {
    let step = cursor.step;

    // Take the write lock, and claim the chunk.
    let mut transaction = connection.begin()?;
    let hold = step.context.lock_share.start_hold();
    transaction.verify_keys(&step.compiled().keyed)?;
    let mut claim = match transaction.claim_chunk(cursor.chunk.number)? {
        Claim::Claimed(claim) => claim,
        Claim::Ended => return Ok(AttemptOutcome::End(TaskOutcome::Done)),
        Claim::Locked => return Ok(AttemptOutcome::End(TaskOutcome::LockedElsewhere)),
    };
    if !cursor.is_level_with(&claim) {
        return Ok(AttemptOutcome::Continue);
    }

    // Do the work and move the checkpoint. What was costly to prepare is not given up.
    let may_give_up = step.executor().preparation() == Preparation::Nothing;
    let time_limit = if may_give_up { cursor.time_limit(claim.connection(), &batch.range) } else { None };
    let rows = batch.apply_and_advance(step, claim, &cursor.history, time_limit)?;
    transaction.renew_key_fingerprint(step.compiled(), batch.range.keys.hi.as_ref())?;
    transaction.commit()?;

    Ok(cursor.note_commit(connection.sql(), &batch.range, rows, hold.end(), permit))
}
