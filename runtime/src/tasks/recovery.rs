//! What to do about a fault: wait, shrink the batch, retry, skip or give up.

use std::time::{Duration, Instant};

use super::runner::TaskRunner;
use crate::base::{Event, Fault, FaultKind};
use crate::context::{RunContext, StepContext};
use crate::pace::backoff;

/// As long as SQLite's stock busy timeout. A lock that is held for longer uses up one retry.
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(5);
/// A row that has changed under the program this many times in a row is worth a word.
const NOTABLE_STALE_ATTEMPTS: u32 = 3;

/// It counts the faults since the last attempt that got somewhere.
pub struct Recovery<'a> {
    run: &'a RunContext<'a>,
    step: &'a StepContext<'a>,
    retries: u32,
    stale_attempts: u32,
    busy_since: Option<Instant>,
}

/// What the worker does next.
pub enum Decision {
    TryAgain,
    /// Close the connection, wait for this long, and try again with a new one.
    BackOff(Duration),
    GiveUp(Fault),
}

impl<'a> Recovery<'a> {
    pub fn new(run: &'a RunContext<'a>, step: &'a StepContext<'a>) -> Self {
        Self { run, step, retries: 0, stale_attempts: 0, busy_since: None }
    }

    /// `began` is the start of the attempt that has ended in the fault.
    pub fn decide(&mut self, runner: &mut dyn TaskRunner, fault: Fault, began: Instant) -> Decision {
        let has_shrunk = runner.shrink_after(&fault);
        let has_retries_left = self.retries < self.step.step.pacing.retry.times;
        match fault.kind {
            FaultKind::Stopped | FaultKind::Fatal | FaultKind::Outdated => Decision::GiveUp(fault),
            FaultKind::Waiting => {
                self.run.waits.wait_for(fault.message);
                Decision::TryAgain
            }
            FaultKind::Busy if self.busy_since.get_or_insert(began).elapsed() < LONGEST_LOCK_WAIT => {
                self.wait_for_lock()
            }
            FaultKind::CutAgain => {
                self.note_stale_attempt(has_shrunk);
                Decision::TryAgain
            }
            FaultKind::TooLong | FaultKind::Data | FaultKind::Pipe if has_shrunk => Decision::TryAgain,
            FaultKind::Busy | FaultKind::Transient | FaultKind::Pipe if has_retries_left => self.retry(runner, &fault),
            FaultKind::Busy | FaultKind::Transient if self.retries > 0 => {
                Decision::GiveUp(fault.kind.fault(format!("{fault}, after {} retries", self.retries)))
            }
            FaultKind::Busy | FaultKind::Transient => Decision::GiveUp(fault),
            FaultKind::TooLong | FaultKind::Data | FaultKind::Pipe => {
                if runner.skip_after(&fault) {
                    Decision::TryAgain
                } else {
                    Decision::GiveUp(fault)
                }
            }
        }
    }

    fn wait_for_lock(&self) -> Decision {
        self.run.waits.wait_for("a lock that another connection holds");
        // A server queues those who wait for a lock, so the application gets its turn only while rowmill stays out.
        let pause = if self.run.engine.writers().is_single() { 1 } else { 750 };
        match self.run.sleep(Duration::from_millis(pause)) {
            Ok(()) => Decision::TryAgain,
            Err(stopped) => Decision::GiveUp(stopped),
        }
    }

    fn note_stale_attempt(&mut self, has_shrunk: bool) {
        self.stale_attempts += 1;
        if !has_shrunk && self.stale_attempts > NOTABLE_STALE_ATTEMPTS {
            self.run.waits.wait_for("a row to stay unchanged while the program has it");
        } else {
            self.run.waits.end();
        }
    }

    fn retry(&mut self, runner: &mut dyn TaskRunner, fault: &Fault) -> Decision {
        self.retries += 1;
        self.busy_since = None;
        let delay = backoff(self.step.step.pacing.retry, self.retries);
        self.run.emit(Event::Retry {
            step: Some(self.step.step.name.clone()),
            chunk: runner.current_batch().map(|batch| batch.chunk),
            error: fault.message.clone(),
            attempt: self.retries,
            delay_seconds: delay.as_secs_f64(),
        });
        self.run.waits.wait_for(format!("a retry after: {}", fault.message.lines().next().unwrap_or_default()));
        runner.note_retry(fault);
        Decision::BackOff(delay)
    }
}
