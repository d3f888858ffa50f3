//! `move to`: each batch copies its rows, and those of their children, and deletes them. How that is made safe depends
//! on where they go, which is up to the engine's [`MoveDestination`].

use rowmill_compiler::base::rule::Rule;
use rowmill_compiler::generate::Move;

use super::{Applied, BatchExecutor, PreparedBatch, ReadStats, RowSelection, StepEnvironment};
use crate::base::Fault;
use crate::db::{Connection, params};
use crate::engine::{MoveDestination, MovingStep, destination_label};
use crate::records::steps::StepRecord;

pub struct MoveExecutor<'a> {
    action: &'a Move,
    destination: Box<dyn MoveDestination>,
    job: &'a str,
    may_share_archive: bool,
}

struct MoveBatch<'a> {
    executor: &'a MoveExecutor<'a>,
    rows: RowSelection<'a>,
}

/// The destinations that the step began with, so that one which goes missing is noticed.
pub fn stored_types(action: &Move) -> impl Iterator<Item = (String, String)> {
    action.tables.iter().map(|table| (destination_label(table), "a table".to_owned()))
}

impl<'a> MoveExecutor<'a> {
    pub fn new(action: &'a Move, environment: &StepEnvironment<'a>) -> Self {
        let job = &*environment.request.job.name;
        let allows = |rule: Rule| environment.step.allows.iter().any(|allow| allow.rule.value == rule);
        let saves_copies = environment.step.capture.is_some() && !allows(Rule::LossyMove);
        Self {
            action,
            destination: environment.engine.move_destination(
                &environment.setup,
                environment.id,
                if saves_copies { Some(job) } else { None },
            ),
            job,
            may_share_archive: allows(Rule::SharedArchive),
        }
    }
}

impl BatchExecutor for MoveExecutor<'_> {
    fn prepare<'b>(
        &'b self,
        _connection: &mut dyn Connection,
        rows: RowSelection<'b>,
        _stats: &mut ReadStats,
    ) -> Result<Box<dyn PreparedBatch + 'b>, Fault> {
        Ok(Box::new(MoveBatch { executor: self, rows }))
    }

    fn destination(&self) -> Option<&dyn MoveDestination> {
        Some(&*self.destination)
    }

    fn open(&self, connection: &mut dyn Connection, record: &StepRecord) -> Result<bool, Fault> {
        let step = MovingStep::new(connection, self.job, record, self.may_share_archive)?;
        self.destination.open(connection, self.action, &step)?;
        Ok(true)
    }

    fn clean_up_after_stop(&self, connection: &mut dyn Connection) -> Result<(), Fault> {
        self.destination.undo_uncommitted_copies(connection)
    }

    fn finish(&self, connection: &mut dyn Connection) -> Result<u64, Fault> {
        self.destination.close(connection)?;
        Ok(0)
    }

    fn open_for_trial(&self, connection: &mut dyn Connection) -> Result<(), Fault> {
        if self.action.file.is_some() {
            return Ok(());
        }
        connection.execute_all(self.action.tables.iter().map(|table| table.create_destination_table()))
    }
}

impl PreparedBatch for MoveBatch<'_> {
    fn apply(&self, connection: &mut dyn Connection) -> Result<Applied, Fault> {
        let rows = self.rows.select(connection)?;
        let changed = self.executor.destination.move_rows(connection, self.executor.action)?;
        Ok(Applied { changed, left_alone: rows.left_alone })
    }

    /// Copies in another file would outlast the rollback, so those are left out.
    fn apply_for_trial(&self, connection: &mut dyn Connection) -> Result<u64, Fault> {
        let action = self.executor.action;
        if action.file.is_none() {
            return Ok(self.apply(connection)?.changed);
        }
        self.rows.select(connection)?;
        let mut deleted = 0;
        for table in action.tables.iter().rev() {
            deleted += connection.execute(&table.delete(), params![])?;
        }
        Ok(deleted)
    }
}
