//! The task of running a chunk: its batches, by the database's protocol, and the skips and big families between them.

use super::runner::TaskRunner;
use crate::base::mutex::lock;
use crate::base::{FailedBatch, Fault};
use crate::batch::{self, BatchProtocol, ChunkCursor, drain, skip};
use crate::context::{AttemptOutcome, RunningStep, StepConnection, TaskOutcome};
use crate::records::checkpoint::Claim;
use crate::records::chunks::ChunkState;
use crate::records::skips::Skip;

pub struct ChunkRunner<'a> {
    cursor: ChunkCursor<'a>,
    protocol: Box<dyn BatchProtocol<'a> + 'a>,
    /// What the next attempt is to skip, in place of running a batch.
    pending_skip: Option<Skip>,
}

impl<'a> ChunkRunner<'a> {
    pub fn new(step: RunningStep<'a>, index: usize) -> Self {
        Self {
            cursor: ChunkCursor::new(step, &step.started.chunks[index]),
            protocol: batch::protocol(step.run.engine.writers()),
            pending_skip: None,
        }
    }
}

impl<'a> TaskRunner<'a> for ChunkRunner<'a> {
    fn attempt(&mut self, connection: &mut StepConnection<'a>) -> Result<AttemptOutcome, Fault> {
        let attempt = match &self.pending_skip {
            Some(skip) => skip::commit(&mut self.cursor, connection, skip)?,
            None if self.cursor.drain.is_under_way() => drain::run(&mut self.cursor, connection)?,
            None => self.protocol.run_batch(&mut self.cursor, connection)?,
        };
        self.pending_skip = None;
        if matches!(attempt, AttemptOutcome::End(TaskOutcome::Done)) {
            lock(&self.cursor.step.started.seen).note_chunk_ended(self.cursor.chunk.number);
        }
        Ok(attempt)
    }

    fn shrink_after(&mut self, fault: &Fault) -> bool {
        self.protocol.discard(fault);
        self.cursor.shrink_after(fault)
    }

    /// A skip that fails itself is not skipped in turn.
    fn skip_after(&mut self, fault: &Fault) -> bool {
        if self.pending_skip.is_some() {
            return false;
        }
        self.pending_skip = skip::for_fault(&self.cursor, fault);
        self.pending_skip.is_some()
    }

    fn note_retry(&mut self, fault: &Fault) {
        self.cursor.history.add_retry(fault);
    }

    fn record_failure(&mut self, connection: &mut StepConnection<'a>, fault: &Fault) -> Result<(), Fault> {
        self.cursor.history.add_error(&fault.message);
        let mut transaction = connection.begin()?;
        if let Claim::Claimed(claim) = transaction.claim_chunk(self.cursor.chunk.number)? {
            claim.mark(ChunkState::Failed, &self.cursor.history)?;
        }
        // If this cannot be done now, the next batch does it.
        let _ = self.cursor.step.executor().clean_up_after_stop(transaction.connection());
        transaction.commit()
    }

    fn current_batch(&self) -> Option<FailedBatch> {
        let range = self.cursor.range.as_ref().map_or_else(|| self.cursor.rest(), |batch| batch.keys.clone());
        Some(FailedBatch { chunk: self.cursor.chunk.number, range })
    }
}
