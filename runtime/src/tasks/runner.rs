//! What each kind of task must do.

use crate::base::{FailedBatch, Fault};
use crate::context::{AttemptOutcome, StepConnection};

pub trait TaskRunner<'a> {
    /// Does some of the task. After a fault it may be called again, perhaps with a new connection.
    fn attempt(&mut self, connection: &mut StepConnection<'a>) -> Result<AttemptOutcome, Fault>;

    /// Called after every fault. Says whether the next attempt has fewer rows, and so may get past it.
    fn shrink_after(&mut self, _fault: &Fault) -> bool {
        false
    }

    /// Called when no retry is left. Says whether the next attempt skips what has failed.
    fn skip_after(&mut self, _fault: &Fault) -> bool {
        false
    }

    /// Called before the wait for a retry, which gets a new connection.
    fn note_retry(&mut self, _fault: &Fault) {}

    /// Marks the task as failed in the records, where it has a place there.
    fn record_failure(&mut self, _connection: &mut StepConnection<'a>, _fault: &Fault) -> Result<(), Fault> {
        Ok(())
    }

    /// The batch that it is on, for messages.
    fn current_batch(&self) -> Option<FailedBatch> {
        None
    }
}
