//! Undo. Each transaction of an `undoable` job [saves](saving) its changes as a batch. The one step of `rowmill undo` has the list of
//! those batches for its source, and [puts](restoring) each back.

mod merge;
mod ranges;
mod restoring;
pub mod saving;

use std::collections::HashSet;

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::undo::Undo;

use self::restoring::Restorer;
use super::online::removal;
use super::{Applied, BatchExecutor, ChangedRow, LeftAlone, PreparedBatch, ReadStats, RowSelection, StepEnvironment};
use crate::base::Fault;
use crate::db::{Access, Connection, Setup, params};
use crate::engine::Engine;
use crate::records::runs::RunRecord;
use crate::records::undo::{self, SavedBatch};

pub struct UndoExecutor<'a> {
    undo: &'a Undo,
    engine: &'a dyn Engine,
    job: &'a str,
}

struct UndoBatch<'a> {
    executor: &'a UndoExecutor<'a>,
    range: KeyRange,
}

/// Erases what a job's last run has saved, in short transactions, where dropping it at once would hold the write lock for long.
pub fn erase_in_batches(engine: &dyn Engine, last: &RunRecord) -> Result<(), Fault> {
    // Records of format 1 have no job text, and nothing saved.
    if !engine.writers().is_single() || last.job_text.is_none() {
        return Ok(());
    }
    let owner = undo::owner(&last.job);
    let mut connection = engine.connect(&Setup::default())?;
    if removal::removable(&mut *connection, owner)?.is_empty() {
        return Ok(());
    }
    connection.in_transaction(Access::Write, |connection| undo::give_up(connection, &last.job))?;
    removal::discard(engine, owner)
}

impl<'a> UndoExecutor<'a> {
    pub fn new(undo: &'a Undo, environment: &StepEnvironment<'a>) -> Self {
        Self { undo, engine: environment.engine, job: &environment.request.job.name }
    }

    /// Gives the copies that stay.
    fn remove_copies(&self, connection: &mut dyn Connection, batch: &SavedBatch) -> Result<Vec<ChangedRow>, Fault> {
        let needed = |connection: &mut dyn Connection, columns: &[String]| {
            let mut digests = HashSet::new();
            for query in self.undo.tables.iter().filter_map(|logged| logged.digests_of_left_rows(columns)) {
                digests.extend(connection.column::<i64>(&query, params![batch.position])?);
            }
            Ok(digests)
        };
        let kept = self.engine.remove_copies(connection, batch, &needed)?;
        undo::keep_batch(connection, self.job, batch.position, 0, kept.copies)?;
        let position = Bound(vec![batch.position.into()]);
        Ok(kept
            .reasons
            .into_iter()
            .map(|(row_key, error)| ChangedRow { position: position.clone(), row_key, error })
            .collect())
    }
}

impl BatchExecutor for UndoExecutor<'_> {
    fn prepare<'b>(
        &'b self,
        _connection: &mut dyn Connection,
        rows: RowSelection<'b>,
        _stats: &mut ReadStats,
    ) -> Result<Box<dyn PreparedBatch + 'b>, Fault> {
        Ok(Box::new(UndoBatch { executor: self, range: rows.range }))
    }

    fn finish(&self, connection: &mut dyn Connection) -> Result<u64, Fault> {
        undo::drop_all(connection, self.job)?;
        Ok(0)
    }
}

impl PreparedBatch for UndoBatch<'_> {
    fn apply(&self, connection: &mut dyn Connection) -> Result<Applied, Fault> {
        let UndoExecutor { undo, engine, job } = *self.executor;
        let mut applied = Applied { changed: 0, left_alone: LeftAlone::default() };
        let triggers = engine.hold_triggers_off(connection, undo)?;
        for batch in undo::batches_in(connection, job, &self.range)? {
            if batch.copies.is_some() {
                applied.left_alone.changed.extend(self.executor.remove_copies(connection, &batch)?);
                continue;
            }
            let (restored, left) = Restorer::new(undo, &batch)?.restore(connection, &triggers)?;
            undo::keep_batch(connection, job, batch.position, left.len(), None)?;
            applied.changed += restored;
            applied.left_alone.changed.extend(left);
        }
        connection.execute_all(&triggers.turn_on)?;
        Ok(applied)
    }

    /// A copy that is removed from another file would not come back.
    fn apply_for_trial(&self, _connection: &mut dyn Connection) -> Result<u64, Fault> {
        Ok(0)
    }
}
