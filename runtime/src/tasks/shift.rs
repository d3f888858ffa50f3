//! One attempt at an order: what every kind of attempt shares.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rowmill_compiler::generate::ChunkAction;
use rowmill_compiler::program::{Step, Task};

use super::{Crew, Cursor, Plan, Site};
use crate::base::Fault;
use crate::base::mutex::lock;
use crate::db::{Access, Connection};
use crate::pace::throttle;
use crate::records::steps::Standing;
use crate::schedule::scheduler::{Duty, Report};

pub(super) struct Shift<'a> {
    pub crew: &'a Crew<'a>,
    pub step: &'a Step,
    pub site: &'a Site,
    pub connection: &'a mut dyn Connection,
}

/// A report ends the order. Without one, the attempt has got somewhere and there is more to do.
pub type Attempt = Result<Option<Report>, Fault>;

impl<'a> Shift<'a> {
    pub(super) fn attempt(&mut self, duty: Duty, cursor: &mut Cursor) -> Attempt {
        match (duty, &self.step.task) {
            (Duty::Start, _) => self.start(cursor),
            (Duty::Chunk(chunk), Task::Chunked(chunked)) => self.batch(chunked, chunk, cursor),
            (Duty::Chunk(_), _) => self.once(cursor),
            (Duty::Gate(wave), _) => self.gate(wave, cursor),
            (Duty::Finish, _) => self.finish(cursor),
        }
    }

    pub(super) fn plan(&self) -> Result<&'a Plan, Fault> {
        self.site.plan.get().ok_or_else(|| crate::base::FaultKind::Fatal.fault("the step has no plan"))
    }

    pub(super) fn hold(&self) -> Duration {
        let is_plain = self
            .step
            .chunked()
            .is_some_and(|chunked| matches!(chunked.action, ChunkAction::Statements(_) | ChunkAction::Move(_)));
        let asked = lock(self.crew.control).hold.or(self.step.pacing.hold);
        asked.unwrap_or_else(|| self.connection.usual_hold(is_plain))
    }

    /// Commits what `work` did if it succeeds, and else rolls it back. Nothing commits on records that have lost
    /// progress, nor on a schema that the rules have not judged.
    pub(super) fn transact<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &Standing) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.connection.begin(Access::Write)?;
        lock(&self.crew.waits)
            .retain(|worker, (_, is_throttled)| *is_throttled || *worker != std::thread::current().id());
        let result = self.verified(work).and_then(|value| self.connection.commit().map(|()| value));
        match result {
            Ok(_) => self.crew.has_committed.store(true, Relaxed),
            Err(_) => self.connection.rollback(),
        }
        result
    }

    fn verified<T>(&mut self, work: impl FnOnce(&mut Self, &Standing) -> Result<T, Fault>) -> Result<T, Fault> {
        let standing = self.verify_progress()?;
        if self.verifies_schema_last() {
            let value = work(self, &standing)?;
            return self.verify_schema_after_work().map(|()| value);
        }
        self.verify_schema()?;
        work(self, &standing)
    }

    pub(super) fn wait_while_paused(&self) -> Result<(), Fault> {
        while lock(self.crew.control).paused {
            self.crew.sleep(Duration::from_millis(50))?;
        }
        self.crew.go_on()
    }

    /// Waits until the step may change so many rows, and gives the number taken from its allowance.
    pub(super) fn wait_for_throttles(&mut self, rows: u64) -> Result<u64, Fault> {
        const POLL: Duration = Duration::from_millis(200);
        let mut is_rationed = false;
        loop {
            self.wait_while_paused()?;
            let rate = throttle::rate(self.step, &lock(self.crew.control)).filter(|_| rows > 0);
            let (reason, time) = match (throttle::reason(self.step, self.connection)?, rate) {
                (Some(reason), _) => (reason, POLL),
                (None, Some(rate)) if let Err(time) = self.site.allowance.take(rows, rate) => {
                    is_rationed = true;
                    (format!("the limit of {rate} rows/s"), time.min(POLL))
                }
                // A step that is held to a rate stays "throttled" while its batch runs.
                (None, _) if is_rationed => return Ok(rows),
                (None, _) => {
                    lock(&self.crew.waits)
                        .retain(|worker, (_, is_throttled)| !*is_throttled || *worker != std::thread::current().id());
                    return Ok(if rate.is_some() { rows } else { 0 });
                }
            };
            self.crew.set_wait(Some((reason, true)));
            self.crew.sleep(time)?;
        }
    }
}
