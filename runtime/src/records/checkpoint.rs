//! Moves a chunk's checkpoint. Exactly-once rests on this file.
//!
//! The only way to move a checkpoint is through a [`ClaimedChunk`], and the only way to get one is to [`claim`] it in
//! an open [`Transaction`]. The claim reads the checkpoint under a lock, and borrows the transaction. So the work that
//! is done through it, and the checkpoint's move, are committed or rolled back together, and nobody else can start
//! from the same checkpoint in between.

use rowmill_compiler::catalog::key::Bound;

use super::ChunkId;
use super::chunks::{self, ChunkState, Going, RowCounts};
use super::encoding::{Record, now, read_one, to_json, to_name};
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Transaction, params};

pub enum Claim<'t> {
    Claimed(ClaimedChunk<'t>),
    /// It is done or skipped already.
    Ended,
    /// Another process has claimed it.
    Locked,
}

/// A chunk that has not ended, locked until its transaction ends.
pub struct ClaimedChunk<'t> {
    connection: &'t mut dyn Connection,
    id: ChunkId,
    stored: StoredChunk,
}

struct StoredChunk {
    state: ChunkState,
    checkpoint: Option<Bound>,
    going: Option<Going>,
}

/// What a worker has yet to record about a chunk. A fault cannot be recorded in the transaction that it ends.
#[derive(Clone, Debug, Default)]
pub struct ChunkHistory {
    pub started_at: Option<String>,
    pub faults: u64,
    pub last_error: Option<String>,
}

/// Where a batch leaves its chunk.
pub struct Advance<'a> {
    /// The new checkpoint. It is absent if the chunk has no upper bound, and the batch took all that was left.
    pub checkpoint: Option<&'a Bound>,
    pub ends_chunk: bool,
    pub rows: RowCounts,
}

/// On SQLite the transaction's write lock is the claim. PostgreSQL locks the row, and gives none if another has it.
pub fn claim<'t>(transaction: &'t mut Transaction, id: ChunkId) -> Result<Claim<'t>, Fault> {
    let connection = transaction.connection();
    let lock = connection.dialect().claim_lock();
    let sql = format!("SELECT state, reached, going FROM rowmill_chunk WHERE step = :1 AND chunk = :2{lock}");
    let read = |row: Record| {
        Ok(StoredChunk { state: row.variant("state")?, checkpoint: row.json("reached")?, going: row.json("going")? })
    };
    match read_one(connection, &sql, params![id.step, id.number], read)? {
        Some(stored) if stored.state.has_ended() => Ok(Claim::Ended),
        Some(stored) => Ok(Claim::Claimed(ClaimedChunk { connection, id, stored })),
        None if chunks::state(connection, id)?.is_some() => Ok(Claim::Locked),
        None => Err(FaultKind::Outdated.fault("the chunk is no longer in the records")),
    }
}

impl ClaimedChunk<'_> {
    /// For the work that is to commit with the checkpoint.
    pub fn connection(&mut self) -> &mut dyn Connection {
        self.connection
    }

    pub fn id(&self) -> ChunkId {
        self.id
    }

    pub fn state(&self) -> ChunkState {
        self.stored.state
    }

    /// Every key up to this one has been dealt with.
    pub fn checkpoint(&self) -> Option<&Bound> {
        self.stored.checkpoint.as_ref()
    }

    pub fn going(&self) -> Option<&Going> {
        self.stored.going.as_ref()
    }

    /// Records how far the family of the row after the checkpoint has been taken apart.
    pub fn set_going(self, going: &Going, rows: RowCounts, history: &ChunkHistory) -> Result<(), Fault> {
        self.update(None, Some(going), ChunkState::Running, rows, history)
    }

    /// Moves the checkpoint past a batch.
    pub fn advance(self, advance: Advance, history: &ChunkHistory) -> Result<(), Fault> {
        let state = if advance.ends_chunk { ChunkState::Done } else { ChunkState::Running };
        self.update(advance.checkpoint, None, state, advance.rows, history)
    }

    /// Changes the chunk's state, and leaves its checkpoint where it is.
    pub fn mark(mut self, state: ChunkState, history: &ChunkHistory) -> Result<(), Fault> {
        let going = self.stored.going.take();
        self.update(None, going.as_ref(), state, RowCounts::default(), history)
    }

    fn update(
        self,
        checkpoint: Option<&Bound>,
        going: Option<&Going>,
        state: ChunkState,
        rows: RowCounts,
        history: &ChunkHistory,
    ) -> Result<(), Fault> {
        let sql = "UPDATE rowmill_chunk SET reached = coalesce(:3, reached), state = :4, changed = changed + :5, \
                   left_alone = left_alone + :6, faults = faults + :7, error = coalesce(:8, error), \
                   started_at = coalesce(started_at, :9), ended_at = :10, going = :11 WHERE step = :1 AND chunk = :2";
        let ended_at = match state {
            ChunkState::Pending | ChunkState::Running => None,
            ChunkState::Done | ChunkState::Failed | ChunkState::Skipped => Some(now()),
        };
        let values = params![
            self.id.step,
            self.id.number,
            to_json(checkpoint),
            to_name(state),
            rows.changed,
            rows.left_alone,
            history.faults,
            history.last_error.clone(),
            history.started_at.clone(),
            ended_at,
            to_json(going)
        ];
        self.connection.execute(sql, values)?;
        Ok(())
    }
}

impl ChunkHistory {
    /// Notes the time, unless the chunk has started already.
    pub fn start(&mut self) {
        self.started_at.get_or_insert_with(now);
    }

    /// Notes the fault that ends the chunk.
    pub fn add_error(&mut self, message: &str) {
        self.faults += 1;
        self.last_error = Some(message.to_owned());
    }

    /// Notes a fault that is retried. The lines after the first are a program's own, and may quote rows that are about
    /// to be erased.
    pub fn add_retry(&mut self, fault: &Fault) {
        self.faults += 1;
        self.last_error = fault.message.lines().next().map(str::to_owned);
    }

    /// After a commit that has recorded the faults.
    pub fn clear_faults(&mut self) {
        self.faults = 0;
        self.last_error = None;
    }
}
