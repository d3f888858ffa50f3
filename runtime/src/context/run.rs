//! What all the workers of a round share.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::job::pacing::Pacing;
use rowmill_compiler::program::Step;

use super::schemas::JudgedSchemas;
use super::step::ChunkedContext;
use super::waits::Waits;
use super::{StartedStep, StepContext, Task, TaskOutcome, notices};
use crate::admission::Admitted;
use crate::base::mutex::lock;
use crate::base::{Event, Failure, Fault, FaultKind, Request};
use crate::db::Connection;
use crate::engine::live::Control;
use crate::engine::{Engine, SchemaScope};
use crate::pace::{WAITING_PAUSE, throttle};
use crate::records::runs::RunRecord;
use crate::records::steps::StoredProgress;
use crate::records::{self, StepId};
use crate::steps::{self, BatchExecutor, Preparation, RowSelection, RowSource, SavedRows, StepEnvironment};

/// From a worker to the coordinator.
pub enum Message {
    Event(Event),
    Ended(Task, TaskOutcome),
    Failed(Task, Box<Failure>),
}

/// What lasts as long as the command, through every round.
#[derive(Default)]
pub struct CommandState {
    pub control: Mutex<Control>,
    /// When each step was started, once that has been reported.
    pub started_steps: Mutex<HashMap<StepId, Instant>>,
    /// For a step and a wave, how many statements of `between waves` have run. One such as `CLUSTER` changes the
    /// schema, and so ends its round, and must not run again in each of the next.
    pub run_between_waves: Mutex<HashMap<(StepId, usize), usize>>,
    /// How often an online change has had to start over.
    pub restarts: Mutex<HashMap<StepId, u32>>,
}

pub struct RunContext<'a> {
    pub engine: &'a dyn Engine,
    pub request: &'a Request<'a>,
    pub record: &'a RunRecord,
    pub command: &'a CommandState,
    /// One for each step of the program.
    pub steps: Vec<StepContext<'a>>,
    pub schemas: JudgedSchemas,
    pub waits: Waits,
    /// Whether any transaction of this round has committed.
    pub has_committed: AtomicBool,
    pub has_lost_commits: AtomicBool,
    is_halted: AtomicBool,
    messages: Sender<Message>,
}

/// A chunked step that has started, with all that its tasks go by.
#[derive(Clone, Copy)]
pub struct RunningStep<'a> {
    pub run: &'a RunContext<'a>,
    pub context: &'a StepContext<'a>,
    pub chunked: &'a ChunkedContext<'a>,
    pub started: &'a StartedStep,
}

impl<'a> RunContext<'a> {
    pub fn new(
        engine: &'a dyn Engine,
        request: &'a Request,
        admitted: &'a Admitted,
        command: &'a CommandState,
        messages: Sender<Message>,
    ) -> Self {
        let Admitted { program, run, .. } = admitted;
        let mut contexts = Vec::new();
        for (index, (step, record)) in program.steps.iter().zip(&run.steps).enumerate() {
            let earlier = (0..run.steps.len()).filter(|earlier| program.order.precedes(*earlier, index));
            let earlier_steps = earlier.map(|earlier| run.steps[earlier].id).collect();
            let mut setup = steps::connection_setup(request.job, step, &admitted.setup);
            setup.notices = Some(notices::sink(&step.name, messages.clone()));
            let environment = StepEnvironment { engine, request, step, id: record.id, setup };
            contexts.push(StepContext::new(environment, record.revision, earlier_steps));
        }
        Self {
            engine,
            request,
            record: run,
            command,
            steps: contexts,
            schemas: JudgedSchemas::new(admitted.schemas.clone()),
            waits: Waits::default(),
            has_committed: AtomicBool::new(false),
            has_lost_commits: AtomicBool::new(false),
            is_halted: AtomicBool::new(false),
            messages,
        }
    }

    /// Absent unless the step is chunked and has started.
    pub fn running_step(&self, index: usize) -> Option<RunningStep<'_>> {
        let context = &self.steps[index];
        Some(RunningStep { run: self, context, chunked: context.chunked.as_ref()?, started: context.started.get()? })
    }

    pub fn send(&self, message: Message) {
        // The coordinator outlives its workers.
        let _ = self.messages.send(message);
    }

    pub fn emit(&self, event: Event) {
        self.send(Message::Event(event));
    }

    /// Every worker stops before its next batch.
    pub fn halt(&self) {
        self.is_halted.store(true, Relaxed);
    }

    /// Adds the schema that a step's open transaction has made, where the compiler has foreseen that.
    pub fn note_own_ddl(&self, step: &StepContext, connection: &mut dyn Connection) -> Result<(), Fault> {
        if connection.dialect().replays_ddl_when_compiling() {
            self.schemas.add(self.engine.schema_watcher(&step.setup, SchemaScope::All).read(connection)?);
        }
        Ok(())
    }

    /// Fails if the run is stopping.
    pub fn check_not_stopped(&self) -> Result<(), Fault> {
        if self.is_halted.load(Relaxed) || self.request.interrupt.load(Relaxed) {
            return Err(Fault::stopped());
        }
        Ok(())
    }

    /// Fails as soon as the run is stopping.
    pub fn sleep(&self, time: Duration) -> Result<(), Fault> {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.check_not_stopped()?;
            std::thread::sleep(left.min(Duration::from_millis(25)));
        }
        Ok(())
    }

    /// On a cluster, waits until all that has been committed so far is committed on every node, and so can be read.
    pub fn wait_for_commits(&self, connection: &mut dyn Connection) -> Result<(), Fault> {
        loop {
            match connection.check_commits() {
                Err(fault) if fault.kind == FaultKind::Waiting => self.waits.wait_for(fault.message),
                result => return result,
            }
            self.sleep(WAITING_PAUSE)?;
        }
    }

    /// What `pause` and `tune` have asked for.
    pub fn control(&self) -> Control {
        lock(&self.command.control).clone()
    }

    pub fn wait_while_paused(&self) -> Result<(), Fault> {
        while self.control().paused {
            self.sleep(Duration::from_millis(50))?;
        }
        self.check_not_stopped()
    }

    /// How many workers a step may have now.
    pub fn degree(&self, step: &Step) -> usize {
        self.control().degree.unwrap_or_else(|| self.request.degree(step))
    }

    /// How long a transaction of a step should hold its locks now.
    pub fn hold(&self, step: &StepContext, connection: &dyn Connection) -> Duration {
        // An undo cannot give up a saved batch for another writer, so that must be short.
        let has_time_limit = step.step.capture.is_none()
            && step.chunked.as_ref().is_some_and(|chunked| chunked.executor.preparation() == Preparation::Nothing);
        let asked = self.control().hold.or(step.step.pacing.hold);
        asked.unwrap_or_else(|| connection.default_hold(has_time_limit))
    }

    /// The rows a second that a step may change now, if there is a limit.
    pub fn rate(&self, step: &Step) -> Option<u64> {
        throttle::rate(step, &self.control())
    }

    /// Reads a step's progress, and fails unless the records still have all that this process has seen committed.
    pub fn verify_progress(
        &self,
        step: &StepContext,
        connection: &mut dyn Connection,
    ) -> Result<StoredProgress, Fault> {
        // This is taken first, since other workers commit meanwhile.
        let seen = step.started.get().map(|started| lock(&started.seen).summary());
        let stored = records::steps::progress(connection, step.id)?;
        if stored.revision != step.revision {
            return Err(records::steps::replaced());
        }
        let has_lost_commits = match seen {
            Some(seen) => seen.is_ahead_of(&stored),
            None => !self.have_finished(&step.earlier_steps, connection)?,
        };
        if has_lost_commits {
            self.has_lost_commits.store(true, Relaxed);
            return Err(FaultKind::Outdated.fault("the database has lost commits"));
        }
        Ok(stored)
    }

    fn have_finished(&self, steps: &[StepId], connection: &mut dyn Connection) -> Result<bool, Fault> {
        if steps.is_empty() {
            return Ok(true);
        }
        let finished = records::steps::finished(connection, &self.record.job, self.record.number)?;
        Ok(steps.iter().all(|step| finished.contains(step)))
    }
}

impl<'a> RunningStep<'a> {
    pub fn id(self) -> StepId {
        self.context.id
    }

    pub fn name(self) -> String {
        self.context.step.name.clone()
    }

    pub fn pacing(self) -> &'a Pacing {
        &self.context.step.pacing
    }

    pub fn compiled(self) -> &'a ChunkedStep {
        self.started.chunked.as_ref().unwrap_or(self.chunked.sql)
    }

    pub fn executor(self) -> &'a dyn BatchExecutor {
        &*self.chunked.executor
    }

    /// How many workers it has at most.
    pub fn workers(self) -> usize {
        if self.started.is_serial { 1 } else { self.run.degree(self.context.step) }
    }

    /// Absent if it has saved no keys.
    pub fn saved_rows(self) -> Option<SavedRows<'a>> {
        SavedRows::as_stored(self.compiled(), &self.started.record)
    }

    /// The rows of a range: those that were saved, if the step has saved keys, and else all.
    pub fn rows_in(self, range: KeyRange) -> RowSelection<'a> {
        let source = self.saved_rows().map_or(RowSource::Range, |saved| RowSource::Saved(Box::new(saved)));
        RowSelection { chunked: self.compiled(), range, source, can_shrink: false }
    }

    /// The limit that `batch` and a rate set.
    pub fn most_rows_in_a_batch(self) -> u64 {
        // Ten batches a second keep a rate smooth.
        let for_rate = self.run.rate(self.context.step).map(|rate| rate.div_ceil(10));
        [for_rate, self.pacing().batch_rows].into_iter().flatten().fold(u64::MAX, u64::min)
    }

    /// How long one of its transactions should hold its locks.
    pub fn hold(self, connection: &dyn Connection) -> Duration {
        self.run.hold(self.context, connection)
    }
}
