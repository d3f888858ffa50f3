//! What to do about a fault: wait, shrink the batch, retry, skip or give up.

use std::time::{Duration, Instant};

use super::runner::TaskRunner;
use crate::base::{Event, Fault, FaultKind};
use crate::context::{RunContext, StepContext};
use crate::pace::{WAITING_PAUSE, backoff};

/// As long as SQLite's stock busy timeout. A lock that is held for longer uses up one retry.
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(5);
/// So many times in a row may a batch that cannot get smaller change under the program.
const MOST_STALE_ATTEMPTS: u32 = 5;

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
                self.try_again_after(WAITING_PAUSE)
            }
            FaultKind::Busy if self.may_wait_for_lock(began) => self.wait_for_lock(&fault),
            FaultKind::CutAgain | FaultKind::TooLong | FaultKind::Data | FaultKind::Pipe if has_shrunk => {
                Decision::TryAgain
            }
            FaultKind::CutAgain => self.after_stale_attempt(runner, &fault),
            FaultKind::Busy | FaultKind::Transient | FaultKind::Pipe if has_retries_left => self.retry(runner, &fault),
            FaultKind::Busy | FaultKind::Transient if self.retries > 0 => {
                Decision::GiveUp(fault.kind.fault(format!("{fault}, after {} retries", self.retries)))
            }
            FaultKind::Busy | FaultKind::Transient => Decision::GiveUp(fault),
            FaultKind::TooLong | FaultKind::Data | FaultKind::Pipe => skip_or_give_up(runner, fault),
        }
    }

    /// On a server a statement waits for as long as a lock is held, and so does a step unless it has a `retry`.
    fn may_wait_for_lock(&mut self, began: Instant) -> bool {
        let has_limit = self.run.engine.writers().is_single() || self.step.step.pacing.retry.is_written;
        !has_limit || self.busy_since.get_or_insert(began).elapsed() < LONGEST_LOCK_WAIT
    }

    fn wait_for_lock(&self, fault: &Fault) -> Decision {
        let holder = fault.blocker.as_deref().unwrap_or("another connection");
        self.run.waits.wait_for(format!("a lock that {holder} holds"));
        // A server queues those who wait for a lock, so the application gets its turn only while rowmill stays out.
        self.try_again_after(Duration::from_millis(if self.run.engine.writers().is_single() { 1 } else { 750 }))
    }

    fn after_stale_attempt(&mut self, runner: &mut dyn TaskRunner, fault: &Fault) -> Decision {
        self.stale_attempts += 1;
        if self.stale_attempts < MOST_STALE_ATTEMPTS {
            return self.try_again_after(WAITING_PAUSE * (self.stale_attempts - 1).pow(2));
        }
        self.stale_attempts = 0;
        let message = format!(
            "{fault}, {MOST_STALE_ATTEMPTS} times in a row; have `read` leave out what keeps changing, such as a \
             counter of the application's or the time"
        );
        skip_or_give_up(runner, FaultKind::Data.fault(message))
    }

    fn try_again_after(&self, pause: Duration) -> Decision {
        match self.run.sleep(pause) {
            Ok(()) => Decision::TryAgain,
            Err(stopped) => Decision::GiveUp(stopped),
        }
    }

    fn retry(&mut self, runner: &mut dyn TaskRunner, fault: &Fault) -> Decision {
        self.retries += 1;
        self.busy_since = None;
        let delay = backoff(self.step.step.pacing.retry, self.retries);
        self.run.emit(Event::Retry {
            step: Some(self.step.step.name.clone()),
            chunk: runner.current_batch().map(|batch| batch.chunk),
            error: fault.to_string(),
            attempt: self.retries,
            delay_seconds: delay.as_secs_f64(),
        });
        self.run.waits.wait_for(format!("a retry after: {}", fault.message.lines().next().unwrap_or_default()));
        runner.note_retry(fault);
        Decision::BackOff(delay)
    }
}

fn skip_or_give_up(runner: &mut dyn TaskRunner, fault: Fault) -> Decision {
    if runner.skip_after(&fault) { Decision::TryAgain } else { Decision::GiveUp(fault) }
}
