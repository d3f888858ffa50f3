//! The batch protocol where transactions lock rows, and several processes may work on one job.
//!
//! The chunk is claimed first, and the batch is cut and prepared under that claim, so that no two processes do the same
//! work. The claim is only a lock on the chunk's record, which keeps none of the application's writers waiting.

use super::{BatchProtocol, ChunkCursor};
use crate::base::Fault;
use crate::context::{AttemptOutcome, StepConnection, TaskOutcome};
use crate::engine::SharedDatabase;
use crate::records::checkpoint::Claim;
use crate::steps::Preparation;

pub struct ManyWriters<'a> {
    pub database: &'a dyn SharedDatabase,
}

impl<'a> BatchProtocol<'a> for ManyWriters<'_> {
    fn run_batch(
        &mut self,
        cursor: &mut ChunkCursor<'a>,
        connection: &mut StepConnection<'a>,
    ) -> Result<AttemptOutcome, Fault> {
        let step = cursor.step;

        // Wait until the step may go on.
        cursor.range = None;
        let size = cursor.next_size();
        let permit = connection.wait_for_permit(size)?;
        cursor.history.start();

        // Claim the chunk, and go on from whatever checkpoint it has.
        let mut transaction = connection.begin()?;
        let mut claim = match transaction.claim_chunk(cursor.chunk.number)? {
            Claim::Claimed(claim) => claim,
            Claim::Ended => return Ok(AttemptOutcome::End(TaskOutcome::Done)),
            Claim::Locked => return Ok(AttemptOutcome::End(TaskOutcome::LockedElsewhere)),
        };
        if !self.database.try_take_slot(claim.connection(), step.id(), step.workers())? {
            return Ok(AttemptOutcome::End(TaskOutcome::DegreeUsedUp));
        }
        if claim.checkpoint() != cursor.checkpoint.as_ref() {
            cursor.restart_at(claim.checkpoint());
        }

        // Cut the batch and prepare it.
        let batch = cursor.cut_and_prepare(claim.connection(), size)?;

        // Do the work and move the checkpoint. A batch is not given up if that would throw away a program's answers, or
        // the numbers that it has drawn from a sequence.
        let hold = step.context.lock_share.start_hold();
        let has_time_limit =
            step.executor().preparation() == Preparation::Nothing && step.compiled().order_reason.is_none();
        let rows = batch.apply_and_advance(step, claim, &cursor.history, has_time_limit)?;
        transaction.commit()?;

        Ok(cursor.note_commit(connection.sql(), &batch.range, rows, hold.end(), permit))
    }
}
