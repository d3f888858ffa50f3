//! A worker's connection for one step, with what watches the schema and the source's keys through it.

use std::time::Duration;

use super::transaction::Ddl;
use super::{RunContext, StepContext, StepTransaction};
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Purpose, Setup};
use crate::engine::{FailedWork, KeyVerifier, SchemaScope, SchemaWatcher};
use crate::pace::{Acquired, RatePermit, throttle};
use crate::records::steps::{self, StoredProgress};

/// How often a step that is held back looks again.
const THROTTLE_POLL: Duration = Duration::from_millis(200);

pub struct StepConnection<'a> {
    pub run: &'a RunContext<'a>,
    pub step: &'a StepContext<'a>,
    pub purpose: Purpose,
    connection: Box<dyn Connection>,
    schema: Box<dyn SchemaWatcher>,
    keys: Box<dyn KeyVerifier>,
    has_capture_attached: bool,
}

impl<'a> StepConnection<'a> {
    pub fn open(run: &'a RunContext<'a>, step: &'a StepContext<'a>, purpose: Purpose) -> Result<Self, Fault> {
        let setup = Setup { purpose, ..step.setup.clone() };
        let tables = step.step.footprint.tables().into_iter().map(str::to_owned).collect();
        Ok(Self {
            run,
            step,
            purpose,
            connection: run.engine.connect(&setup)?,
            schema: run.engine.schema_watcher(&setup, SchemaScope::Tables(tables)),
            keys: run.engine.key_verifier(),
            has_capture_attached: false,
        })
    }

    /// For reads. Writes go through [`begin`](Self::begin).
    pub fn sql(&mut self) -> &mut dyn Connection {
        &mut *self.connection
    }

    pub fn begin(&mut self) -> Result<StepTransaction<'_>, Fault> {
        self.begin_with(if self.step.chunked.is_some() { Ddl::None } else { Ddl::May })
    }

    /// For a transaction of a chunked step that may change the schema.
    pub fn begin_ddl(&mut self) -> Result<StepTransaction<'_>, Fault> {
        self.begin_with(Ddl::May)
    }

    fn begin_with(&mut self, ddl: Ddl) -> Result<StepTransaction<'_>, Fault> {
        if let Some(capture) = self.step.capture()
            && !self.has_capture_attached
        {
            self.run.engine.attach_capture(&mut *self.connection, capture)?;
            self.has_capture_attached = true;
        }
        StepTransaction::begin(self.run, self.step, &mut *self.connection, &mut *self.schema, &mut *self.keys, ddl)
    }

    /// See [`RunContext::wait_for_commits`].
    pub fn wait_for_commits(&mut self) -> Result<(), Fault> {
        self.run.wait_for_commits(&mut *self.connection)
    }

    /// See [`RunContext::verify_progress`].
    pub fn verify_progress(&mut self) -> Result<StoredProgress, Fault> {
        self.run.verify_progress(self.step, &mut *self.connection)
    }

    /// Fails unless the rules have judged the step's tables as they are now, under the same settings.
    pub fn verify_schema(&mut self) -> Result<(), Fault> {
        self.run.schemas.verify(&self.schema.read(&mut *self.connection)?)
    }

    /// An error may only show that the database has moved on, and then that is the fault to act on.
    pub fn root_cause(&mut self, fault: Fault) -> Fault {
        if matches!(self.connection.has_table("rowmill_step"), Ok(false)) {
            return steps::replaced();
        }
        let mut verified = self.verify_progress().map(drop);
        // A statement that fails outside a transaction can leave DDL of its own behind, such as an invalid index.
        let is_atomic = self.step.chunked.is_some() || !self.step.step.runs_outside_transaction();
        if verified.is_ok() && is_atomic {
            verified = self.verify_schema();
        }
        match verified {
            Err(cause) if cause.kind == FaultKind::Outdated => cause,
            _ => fault,
        }
    }

    /// See [`Engine::explain_fault`](crate::engine::Engine::explain_fault).
    pub fn explain(&mut self, fault: Fault, work: FailedWork) -> Fault {
        let tables: Vec<_> = self.step.step.footprint.writes.keys().map(String::as_str).collect();
        self.run.engine.explain_fault(&mut *self.connection, &tables, fault, work)
    }

    /// Waits for an `unpause`, the step's window and its throttles, but not for its rate.
    pub fn wait_for_throttles(&mut self) -> Result<(), Fault> {
        self.wait_while_throttled()?;
        self.run.waits.end_if(|wait| wait.is_throttle);
        Ok(())
    }

    /// Waits for all that, and until the step's rate allows so many rows.
    pub fn wait_for_permit(&mut self, rows: u64) -> Result<RatePermit<'a>, Fault> {
        let mut has_waited_for_rate = false;
        loop {
            self.wait_while_throttled()?;
            let Some(rate) = self.run.rate(self.step.step) else {
                self.run.waits.end_if(|wait| wait.is_throttle);
                return Ok(RatePermit::unlimited());
            };
            match self.step.rate_limiter.acquire(rows, rate) {
                Acquired::Permit(permit) => {
                    // A step that is held to a rate stays "throttled" while its batch runs.
                    self.run.waits.end_if(|wait| wait.is_throttle && !has_waited_for_rate);
                    return Ok(permit);
                }
                Acquired::Wait(time) => {
                    has_waited_for_rate = true;
                    self.run.waits.wait_for_throttle(format!("the limit of {rate} rows/s"));
                    self.run.sleep(time.min(THROTTLE_POLL))?;
                }
            }
        }
    }

    fn wait_while_throttled(&mut self) -> Result<(), Fault> {
        loop {
            self.run.wait_while_paused()?;
            if let Some(time) = self.step.lock_share.time_to_wait() {
                let percent = self.step.lock_share.percent();
                self.run.waits.wait_for_throttle(format!("the limit of {percent}% of the time"));
                self.run.sleep(time.min(THROTTLE_POLL))?;
                continue;
            }
            let Some(reason) = throttle::reason_to_wait(self.run.engine, &mut *self.connection, self.step.step)? else {
                return Ok(());
            };
            self.run.waits.wait_for_throttle(reason);
            self.run.sleep(THROTTLE_POLL)?;
        }
    }
}
