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

        // Wait until the step may go on, and search for its rows if an index finds them.
        cursor.range = None;
        let size = cursor.next_size();
        let permit = connection.wait_for_permit(size)?;
        cursor.history.start();
        cursor.search_ahead(connection.sql())?;

        // Claim the chunk.
        let mut transaction = connection.begin()?;
        let mut claim = match transaction.claim_chunk(cursor.chunk.number)? {
            Claim::Claimed(claim) => claim,
            Claim::Ended => return Ok(AttemptOutcome::End(TaskOutcome::Done)),
            Claim::Locked => return Ok(AttemptOutcome::End(TaskOutcome::LockedElsewhere)),
        };
        if !self.database.try_take_slot(claim.connection(), step.id(), step.workers())? {
            return Ok(AttemptOutcome::End(TaskOutcome::DegreeUsedUp));
        }
        if !cursor.is_level_with(&claim) {
            drop(transaction);
            // The next batch may depend on the one that another process has just committed.
            if step.compiled().order_reason.is_some() {
                connection.wait_for_commits()?;
            }
            return Ok(AttemptOutcome::Continue);
        }

        // Cut the batch and prepare it.
        let batch = cursor.cut_and_prepare(claim.connection(), size)?;

        // Do the work and move the checkpoint. A batch is not given up if that would throw away a program's answers, or
        // the numbers that it has drawn from a sequence.
        let hold = step.context.lock_share.start_hold();
        let chunked = step.compiled();
        let is_cheap_to_repeat = step.executor().preparation() == Preparation::Nothing;
        let may_give_up = is_cheap_to_repeat && (chunked.order_reason.is_none() || chunked.family.is_some());
        let time_limit = if may_give_up { cursor.time_limit(claim.connection(), &batch.range) } else { None };
        let rows = batch.apply_and_advance(step, claim, &cursor.history, time_limit)?;
        // A batch that a crash of the server undoes loses its checkpoint too, and is done again. On a cluster it would
        // lose only the checkpoint.
        if transaction.connection().cluster()?.is_none()
            && let Some(session) = transaction.connection().server_session()
            && is_cheap_to_repeat
            && chunked.order_reason.is_none()
        {
            session.commit_without_waiting();
        }
        transaction.commit()?;

        Ok(cursor.note_commit(connection.sql(), &batch.range, rows, hold.end(), permit))
    }
}
