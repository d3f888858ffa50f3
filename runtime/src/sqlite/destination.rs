//! Moves rows, within one file or to another.

use std::sync::Mutex;

use rowmill_compiler::generate::Move;

use super::archive::{self, Archive, Copies, checks};
use super::files;
use crate::base::Fault;
use crate::base::mutex::lock;
use crate::db::{Access, Connection, params};
use crate::engine::{MoveDestination, MovingStep, check_moved_rows};
use crate::records::{self, MoveBatchId, StepId, steps};

/// The copies and the deletes are in one transaction.
pub struct SameFile;

/// The copies commit first, as [`archive`] explains.
pub struct OtherFile {
    pub step: StepId,
    /// Present if the list of each batch's copies is saved for an undo of this job.
    pub undoable_job: Option<String>,
    /// For all that is done under the source's write lock. It is kept open between batches.
    pub for_batches: Mutex<Archive>,
    /// For the start of the step. It may wait for a lock, and is closed after its use.
    pub for_start: Mutex<Archive>,
}

impl MoveDestination for SameFile {
    fn open(&self, source: &mut dyn Connection, action: &Move, step: &MovingStep) -> Result<(), Fault> {
        source.in_transaction(Access::Write, |source| {
            for table in step.missing_destinations(action, |table| source.has_table(&table.to.name))? {
                source.execute_all(table.create_destination())?;
            }
            Ok(())
        })
    }

    fn move_rows(&self, source: &mut dyn Connection, action: &Move) -> Result<u64, Fault> {
        let mut copied = Vec::new();
        for table in &action.tables {
            copied.push(source.execute(&table.copy(), params![])?);
        }
        delete_copied(source, action, &copied)
    }
}

impl OtherFile {
    fn add_step(
        archive: &mut Archive,
        source: &mut dyn Connection,
        action: &Move,
        step: &MovingStep,
    ) -> Result<(), Fault> {
        verify_archive(archive, source, action, step)?;
        archive.add_step(action, step, &source.value::<String>("PRAGMA encoding", params![])?)?;
        // Another database may have added itself since the first look.
        verify_archive(archive, source, action, step)
    }

    fn move_batch(&self, archive: &mut Archive, source: &mut dyn Connection, action: &Move) -> Result<u64, Fault> {
        let last_batch = steps::last_move_batch(source, self.step)?;
        let this_batch = MoveBatchId(records::random_id());
        archive.undo_uncommitted_copies(self.step, last_batch)?;
        archive.write(|db| {
            let mut copies = Vec::new();
            for table in &action.tables {
                copies.push(Copies::make(source, db, table)?);
            }
            // Whatever can go wrong with the deletes does so before the copies are committed.
            let moved = delete_copied(source, action, &copies.iter().map(Copies::count).collect::<Vec<_>>())?;
            source.set_time_limit(None);
            if moved > 0 {
                let listed = Copies::to_json(&copies)?;
                Archive::record_batch(db, self.step, last_batch, this_batch, &listed)?;
                if let Some(job) = &self.undoable_job {
                    records::undo::add_copies(source, job, self.step, &listed)?;
                }
                steps::set_last_move_batch(source, self.step, this_batch)?;
            }
            Ok(moved)
        })
    }

    /// For work after which no batch follows, so that the file is closed.
    fn end_with(&self, work: impl FnOnce(&mut Archive) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut archive = lock(&self.for_batches);
        let result = work(&mut archive);
        archive.disconnect();
        result.map_err(|fault| archive.explain(fault))
    }
}

impl MoveDestination for OtherFile {
    fn open(&self, source: &mut dyn Connection, action: &Move, step: &MovingStep) -> Result<(), Fault> {
        let mut archive = lock(&self.for_start);
        let result = Self::add_step(&mut archive, source, action, step);
        archive.disconnect();
        result.map_err(|fault| archive.explain(fault))?;
        let path = files::relative(&archive.path, &archive.source);
        if step.record.archive.as_ref() == Some(&path) {
            return Ok(());
        }
        source.in_transaction(Access::Write, |source| steps::set_archive(source, self.step, &path))
    }

    fn move_rows(&self, source: &mut dyn Connection, action: &Move) -> Result<u64, Fault> {
        let mut archive = lock(&self.for_batches);
        self.move_batch(&mut archive, source, action).map_err(|fault| archive.explain(fault))
    }

    fn undo_uncommitted_copies(&self, source: &mut dyn Connection) -> Result<(), Fault> {
        let committed = steps::last_move_batch(source, self.step)?;
        self.end_with(|archive| archive.undo_uncommitted_copies(self.step, committed))
    }

    fn close(&self, source: &mut dyn Connection) -> Result<(), Fault> {
        let committed = steps::last_move_batch(source, self.step)?;
        self.end_with(|archive| archive.end_step(self.step, committed))
    }
}

fn verify_archive(
    archive: &mut Archive,
    source: &mut dyn Connection,
    action: &Move,
    step: &MovingStep,
) -> Result<(), Fault> {
    match checks::of_step(archive, source, action, step)? {
        Some(refusal) => Err(archive::as_fault(refusal)),
        None => Ok(()),
    }
}

/// Deletes the batch's rows, children first, and gives their number. `copied` has a count for each table.
fn delete_copied(source: &mut dyn Connection, action: &Move, copied: &[u64]) -> Result<u64, Fault> {
    for (table, copied) in action.tables.iter().zip(copied).rev() {
        let deleted = source.execute(&table.delete(), params![])?;
        check_moved_rows(table, *copied, deleted)?;
    }
    Ok(copied.iter().sum())
}
