//! The task of running a `once` or `check` step.
//!
//! The step has one chunk in the records, which is claimed and ended like any other. The step ends in the same
//! transaction, since the schema that it was compiled for may be gone afterwards.

use rowmill_compiler::generate::Once;

use super::page_freer::PageFreer;
use super::runner::TaskRunner;
use crate::base::{Event, Fault};
use crate::context::{
    AttemptOutcome, RunContext, StartedStep, StepConnection, StepContext, StepTransaction, TaskOutcome,
};
use crate::db::{Connection, Purpose, Setup, params};
use crate::engine::{SchemaScope, SharedDatabase, Writers};
use crate::records::checkpoint::{Advance, ChunkHistory, Claim};
use crate::records::chunks::{self, ChunkState, RowCounts};
use crate::records::{self, ChunkId};
use crate::steps::{check, once};

pub(super) const ONLY_CHUNK: usize = 1;

#[derive(Clone, Copy)]
pub enum UnchunkedWork<'a> {
    Check(&'a str),
    Once(&'a Once),
}

pub struct UnchunkedRunner<'a> {
    work: UnchunkedWork<'a>,
    started: &'a StartedStep,
    history: ChunkHistory,
    /// Present if the step is an incremental vacuum.
    page_freer: Option<PageFreer>,
}

impl<'a> TaskRunner<'a> for UnchunkedRunner<'a> {
    fn attempt(&mut self, connection: &mut StepConnection<'a>) -> Result<AttemptOutcome, Fault> {
        connection.wait_for_throttles()?;
        if self.page_freer.is_none() || self.history.started_at.is_none() {
            self.history.started_at = Some(records::now());
        }
        connection.verify_progress()?;
        let id = connection.step.id;
        let state = chunks::state(connection.sql(), ChunkId { step: id, number: ONLY_CHUNK })?;
        let outcome = if state.is_some_and(ChunkState::has_ended) {
            TaskOutcome::Done
        } else if let Some(page_freer) = &mut self.page_freer
            && page_freer.free_more(connection)?
        {
            return Ok(AttemptOutcome::Continue);
        } else {
            self.run(connection)?
        };
        if matches!(outcome, TaskOutcome::Done) {
            let changed = chunks::totals(connection.sql(), id)?.changed;
            connection.run.emit(Event::StepDone {
                step: connection.step.step.name.clone(),
                rows: if changed > 0 { Some(changed) } else { None },
                left_alone: 0,
                seconds: self.started.since.elapsed().as_secs_f64(),
            });
        }
        Ok(AttemptOutcome::End(outcome))
    }

    fn note_retry(&mut self, fault: &Fault) {
        self.history.add_retry(fault);
    }

    fn record_failure(&mut self, connection: &mut StepConnection<'a>, fault: &Fault) -> Result<(), Fault> {
        self.history.add_error(&fault.message);
        let mut transaction = connection.begin()?;
        if let Claim::Claimed(claim) = transaction.claim_chunk(ONLY_CHUNK)? {
            claim.mark(ChunkState::Failed, &self.history)?;
        }
        transaction.commit()
    }
}

impl<'a> UnchunkedRunner<'a> {
    pub fn new(work: UnchunkedWork<'a>, started: &'a StartedStep) -> Self {
        let page_freer = match work {
            UnchunkedWork::Once(once) => once.incremental_vacuum().map(PageFreer::new),
            UnchunkedWork::Check(_) => None,
        };
        Self { work, started, history: ChunkHistory::default(), page_freer }
    }

    fn run(&self, connection: &mut StepConnection) -> Result<TaskOutcome, Fault> {
        match (self.work, connection.run.engine.writers()) {
            (UnchunkedWork::Check(query), _) => {
                check::expect_no_rows(connection.sql(), query, "the check")?;
                self.claim_and_end(connection.begin()?, |_| Ok(0))
            }
            (UnchunkedWork::Once(once), _) if !once.outside_transaction => self
                .run_in_transaction(connection, once)
                .map_err(|fault| connection.explain(fault, &mut |connection| once::run(connection, once).map(drop))),
            // What the single writer cannot run in a transaction, such as `VACUUM`, does no harm if it runs twice.
            (UnchunkedWork::Once(once), Writers::Single) => {
                if self.page_freer.is_none() {
                    once::run(connection.sql(), once)?;
                }
                connection.run.engine.truncate_log();
                self.claim_and_end(connection.begin()?, |_| Ok(0))
            }
            (UnchunkedWork::Once(once), Writers::Many(database)) => self.run_beside_claim(connection, once, database),
        }
    }

    /// Claims the chunk, does `work` through the claim, and commits the end of the step. `work` gives the rows changed.
    fn claim_and_end(
        &self,
        mut transaction: StepTransaction,
        work: impl FnOnce(&mut dyn Connection) -> Result<u64, Fault>,
    ) -> Result<TaskOutcome, Fault> {
        let mut claim = match transaction.claim_chunk(ONLY_CHUNK)? {
            Claim::Claimed(claim) => claim,
            Claim::Ended => return Ok(TaskOutcome::Done),
            Claim::Locked => return Ok(TaskOutcome::LockedElsewhere),
        };
        let rows = RowCounts { changed: work(claim.connection())?, left_alone: 0 };
        claim.advance(Advance { checkpoint: None, ends_chunk: true, rows }, &self.history)?;
        transaction.finish_step()?;
        transaction.commit()?;
        Ok(TaskOutcome::Done)
    }

    fn run_in_transaction(&self, connection: &mut StepConnection, once: &Once) -> Result<TaskOutcome, Fault> {
        let run = connection.run;
        let step = connection.step;
        let broken_references = once::count_broken_references(connection.sql(), once)?;
        self.claim_and_end(connection.begin()?, |connection| {
            let changed = once::run(connection, once)?;
            if connection.server_session().is_some() {
                // A role that the step has taken on must not hide the records.
                connection.execute("SET LOCAL role TO DEFAULT", params![])?;
            }
            run.note_own_ddl(step, connection)?;
            once::verify_references(connection, once, broken_references)?;
            Ok(changed)
        })
    }

    /// Runs a statement that no transaction can hold on a second connection, while the claim keeps other processes off.
    fn run_beside_claim(
        &self,
        connection: &mut StepConnection,
        once: &Once,
        database: &dyn SharedDatabase,
    ) -> Result<TaskOutcome, Fault> {
        let run = connection.run;
        let step = connection.step;
        let was_begun = self.mark_as_begun(connection)?;
        self.claim_and_end(connection.begin()?, |claim| {
            let mut second = connect_beside(run, step, claim)?;
            if let Some(index) = &once.builds_index
                && database.recover_index(&mut *second, &index.name, &index.table)?
                && was_begun
            {
                // An earlier attempt was cut short, but the server has finished its index.
                return Ok(0);
            }
            once::run(&mut *second, once)
        })
    }

    /// Commits that the statement is about to run, and says whether an earlier attempt has got this far.
    fn mark_as_begun(&self, connection: &mut StepConnection) -> Result<bool, Fault> {
        let mut transaction = connection.begin()?;
        match transaction.claim_chunk(ONLY_CHUNK)? {
            Claim::Claimed(claim) if claim.state() == ChunkState::Pending => {
                claim.mark(ChunkState::Running, &self.history)?
            }
            _ => return Ok(true),
        }
        transaction.commit()?;
        Ok(false)
    }
}

/// Opens a connection for statements that no transaction can hold, while another waits in the one that has the `claim`.
pub(super) fn connect_beside(
    run: &RunContext,
    step: &StepContext,
    claim: &mut dyn Connection,
) -> Result<Box<dyn Connection>, Fault> {
    claim.allow_idle_transaction(true);
    // The server only hears of that with a statement.
    claim.execute("SELECT 1", params![])?;
    let setup = Setup { purpose: Purpose::OutsideTransaction, ..step.setup.clone() };
    let mut second = run.engine.connect(&setup)?;
    let mut watcher = run.engine.schema_watcher(&setup, SchemaScope::Tables(Vec::new()));
    run.schemas.verify_settings(&watcher.read(&mut *second)?)?;
    Ok(second)
}
