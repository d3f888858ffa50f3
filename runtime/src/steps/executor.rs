//! What a chunked kind of step must do.
//!
//! A batch has two halves. It is first *prepared*, which changes nothing and may be thrown away. It is then *applied*,
//! in the transaction that moves its checkpoint.

use std::time::Duration;

use rowmill_compiler::program::Step;

use super::{LeftAlone, RowSelection};
use crate::base::{Fault, Request};
use crate::db::{Connection, Setup};
use crate::engine::{Engine, MoveDestination};
use crate::records::StepId;
use crate::records::steps::StepRecord;

/// What an executor may take from its run.
pub struct StepEnvironment<'a> {
    pub engine: &'a dyn Engine,
    pub request: &'a Request<'a>,
    pub step: &'a Step,
    pub id: StepId,
    /// That of the step's connections.
    pub setup: Setup,
}

/// There is one for each chunked step, which all its workers share.
pub trait BatchExecutor: Sync {
    fn preparation(&self) -> Preparation {
        Preparation::Nothing
    }

    /// The first half of a batch. `stats` is filled in as far as it gets, even if it fails.
    fn prepare<'b>(
        &'b self,
        connection: &mut dyn Connection,
        rows: RowSelection<'b>,
        stats: &mut ReadStats,
    ) -> Result<Box<dyn PreparedBatch + 'b>, Fault>;

    /// The number of rows that the first batch is prepared for.
    fn first_read_size(&self) -> u64 {
        256
    }

    /// How to size the next preparation after one of `rows` rows, if not by the time that a read may usually take.
    fn read_pace(&self, _rows: u64, _took: Duration, _stats: &ReadStats) -> Option<ReadPace> {
        None
    }

    /// Whether a limit on rows a second counts the rows that are changed. If not, it counts those that are read.
    fn rate_counts_changed_rows(&self) -> bool {
        true
    }

    /// Where it moves rows to, if it does.
    fn destination(&self) -> Option<&dyn MoveDestination> {
        None
    }

    /// Makes the step's own tables, in the transaction that stores its plan.
    fn create_tables(&self, _connection: &mut dyn Connection) -> Result<(), Fault> {
        Ok(())
    }

    /// Before the first batch of each process, with no transaction open. Says whether it may have changed the schema.
    fn open(&self, _connection: &mut dyn Connection, _record: &StepRecord) -> Result<bool, Fault> {
        Ok(false)
    }

    /// When the step stops short of its end, in a transaction: undoes whatever a batch has done outside its own.
    fn clean_up_after_stop(&self, _connection: &mut dyn Connection) -> Result<(), Fault> {
        Ok(())
    }

    /// After the last batch, with no transaction open: ends what it has kept running between batches.
    fn close(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// After the last batch, in the transaction that ends the step. Gives the number of rows that this changes.
    fn finish(&self, _connection: &mut dyn Connection) -> Result<u64, Fault> {
        Ok(0)
    }

    /// For `rowmill try`: stands in for [`open`](Self::open), in a transaction that is rolled back.
    fn open_for_trial(&self, _connection: &mut dyn Connection) -> Result<(), Fault> {
        Ok(())
    }
}

pub trait PreparedBatch {
    /// The second half of a batch, inside its transaction.
    fn apply(&self, connection: &mut dyn Connection) -> Result<Applied, Fault>;

    /// For `rowmill try`: does as much of that as a rollback can undo, and gives the number of rows changed.
    fn apply_for_trial(&self, connection: &mut dyn Connection) -> Result<u64, Fault> {
        Ok(self.apply(connection)?.changed)
    }
}

/// What the first half of a batch consists of. The batch protocols go by this, and not by the kind of step.
#[derive(Clone, Copy, PartialEq)]
pub enum Preparation {
    /// Nothing: the statements find their rows when they are applied. So a batch is cheap to give up and run again.
    Nothing,
    /// Reads, which are kept short. One transaction may apply several of them.
    Reads,
    /// The user's program. Its time goes into the rows that match, and batches may commit in any order.
    Pipe,
}

/// What a preparation has measured.
#[derive(Default)]
pub struct ReadStats {
    /// The number of rows that it has read, if it has counted them.
    pub rows_read: Option<u64>,
    /// What it keeps in memory until it is applied.
    pub rows_kept: u64,
    pub bytes_kept: usize,
    pub has_started_program: bool,
}

/// The time that a preparation counts as having taken, and the time that the next should take.
pub struct ReadPace {
    pub took: Duration,
    pub target: Duration,
}

pub struct Applied {
    pub changed: u64,
    pub left_alone: LeftAlone,
}
