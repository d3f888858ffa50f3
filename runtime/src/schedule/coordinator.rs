//! The loop of one round: it hands the scheduler's tasks to workers, reports their progress, and listens for `pause`
//! and `tune`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};

use rowmill_compiler::program::StepBody;

use super::progress_meter::ProgressMeter;
use super::scheduler::{Next, Phase, Scheduler, StepPolicy, Time};
use super::wait_reporter::{NOTABLE_WAIT, WaitReporter};
use super::worker_pool::WorkerPool;
use crate::admission::{self, Admitted};
use crate::base::mutex::lock;
use crate::base::{Event, Failure, Progress, Request};
use crate::context::{CommandState, Message, RunContext, Task, TaskKind, TaskOutcome, Wait};
use crate::engine::Engine;
use crate::engine::live::{Heartbeat, LiveStatus};

/// How often progress is reported.
const TICK: Duration = Duration::from_millis(100);
/// How often a request to stop is looked for.
const POLL: Duration = Duration::from_millis(25);

/// One reading of the records and one compilation of the job, about to be run.
pub struct Round<'a> {
    pub engine: &'a dyn Engine,
    pub request: &'a Request<'a>,
    pub admitted: &'a Admitted<'a>,
    pub command: &'a CommandState,
    /// How many more chunks may start.
    pub chunks_allowed: usize,
}

pub struct RoundResult {
    /// One for each step.
    pub phases: Vec<Phase>,
    pub failure: Option<Failure>,
    pub is_stopped: bool,
    /// The records must be read again, and the job compiled again.
    pub is_outdated: bool,
    pub has_lost_commits: bool,
    pub has_committed: bool,
    pub chunks_allowed: usize,
}

struct Coordinator<'a, 'scope, 'env> {
    run: &'env RunContext<'env>,
    scheduler: Scheduler,
    workers: WorkerPool<'scope, 'env>,
    heartbeat: &'a mut dyn Heartbeat,
    events: &'a mut dyn FnMut(Event),
    /// One for each chunked step that has started.
    meters: Vec<Option<ProgressMeter>>,
    waits: WaitReporter,
    failure: Option<Failure>,
    is_outdated: bool,
}

fn clock() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Round<'_> {
    /// Runs every step that can be run.
    pub fn run(self, heartbeat: &mut dyn Heartbeat, events: &mut dyn FnMut(Event)) -> RoundResult {
        let (sender, messages) = mpsc::channel();
        let run = RunContext::new(self.engine, self.request, self.admitted, self.command, sender);
        let scheduler = self.scheduler(&run);
        std::thread::scope(|scope| {
            let coordinator = Coordinator {
                run: &run,
                scheduler,
                workers: WorkerPool::new(scope, &run),
                heartbeat,
                events,
                meters: run.steps.iter().map(|_| None).collect(),
                waits: WaitReporter::new(),
                failure: None,
                is_outdated: false,
            };
            coordinator.run(&messages)
        })
    }

    fn scheduler(&self, run: &RunContext) -> Scheduler {
        let options = &self.request.options;
        let only_step =
            options.only.as_ref().and_then(|only| admission::step_named(&self.admitted.rendered, &only.step).ok());
        let only_chunk = options.only.as_ref().and_then(|only| only.chunk?.checked_sub(1));
        let program = &self.admitted.program;
        let mut policies = Vec::new();
        for (index, step) in program.steps.iter().enumerate() {
            let first_phase = match step.body {
                StepBody::Finished => Phase::Done,
                StepBody::Deferred { .. } => Phase::Excluded,
                _ if only_step.is_some_and(|only| only != index) => Phase::Excluded,
                _ => Phase::Waiting,
            };
            policies.push(StepPolicy {
                first_phase,
                waves: step.pacing.waves.clone(),
                degree: run.degree(step),
                has_gate: step.has_work_after_waves(),
                catches_up: step.pacing.catch_up,
                only_chunk,
            });
        }
        // If the server cannot be asked, the workers will find that out for themselves.
        let workers = self.engine.writers().most_workers(options.max_workers);
        let workers = workers.unwrap_or(options.max_workers.unwrap_or(usize::MAX)).max(1);
        Scheduler::new(program.order.clone(), policies, workers, self.chunks_allowed)
    }
}

impl Coordinator<'_, '_, '_> {
    fn run(mut self, messages: &Receiver<Message>) -> RoundResult {
        let mut next_tick = Instant::now();
        let mut next_task_at = None;
        let mut is_stopped = false;
        loop {
            if self.run.request.is_stopping() {
                is_stopped = true;
                self.run.halt();
                self.scheduler.halt();
            }
            if next_tick <= Instant::now() {
                self.tick(next_task_at);
                next_tick = Instant::now() + TICK;
            }
            next_task_at = self.start_tasks();
            if self.workers.is_idle() && next_task_at.is_none() {
                break;
            }
            let timeout = next_task_at.map_or(POLL, |time| time.saturating_sub(clock()).min(POLL));
            if let Ok(message) = messages.recv_timeout(timeout) {
                self.receive(message);
            }
        }
        RoundResult {
            phases: (0..self.run.steps.len()).map(|step| self.scheduler.phase(step)).collect(),
            failure: self.failure,
            is_stopped,
            is_outdated: self.is_outdated,
            has_lost_commits: self.run.has_lost_commits.load(Relaxed),
            has_committed: self.run.has_committed.load(Relaxed),
            chunks_allowed: self.scheduler.chunks_allowed(),
        }
    }

    /// Starts all that may start now, and gives the time at which there will be more.
    fn start_tasks(&mut self) -> Option<Time> {
        loop {
            let task = match self.scheduler.next(clock()) {
                Next::Start(task) => task,
                Next::WaitUntil(time) => return Some(time),
                Next::Nothing => return None,
            };
            // Chunks join the queue here, and so in their order.
            if let (TaskKind::Chunk(index), Some(chunked)) = (task.kind, &self.run.steps[task.step].chunked) {
                chunked.commit_queue.join(index);
            }
            self.workers.start(task);
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Event(event) => (self.events)(event),
            Message::Ended(task, outcome) => self.note_ended(task, outcome),
            Message::Failed(task, failure) => {
                self.failure.get_or_insert(*failure);
                self.note_ended(task, TaskOutcome::Halted);
            }
        }
    }

    fn note_ended(&mut self, task: Task, outcome: TaskOutcome) {
        self.workers.note_ended(task);
        self.is_outdated |= matches!(outcome, TaskOutcome::Outdated);
        let has_started = matches!(outcome, TaskOutcome::Started(_));
        self.scheduler.report(task, outcome, clock());
        let step = &self.run.steps[task.step];
        if has_started && step.chunked.is_some() {
            self.meters[task.step] =
                Some(ProgressMeter::new(self.scheduler.chunk_count(task.step), step.rows.load(Relaxed)));
        }
    }

    /// Reports how the run is doing, and takes in what has been asked of it.
    fn tick(&mut self, next_task_at: Option<Time>) {
        self.workers.end_idle_workers();
        let wait = self.run.waits.most_notable().or_else(|| self.wait_for_next_wave(next_task_at?));
        if let Some(event) = self.waits.update(wait.as_ref(), Instant::now()) {
            (self.events)(event);
        }
        let status = LiveStatus {
            control: self.run.control(),
            is_throttled: wait.as_ref().is_some_and(|wait| wait.is_throttle),
            waiting: wait.map(|wait| wait.reason),
            progress: self.read_meters(),
            running: self.running_chunks(),
        };
        for progress in &status.progress {
            (self.events)(Event::Progress(progress.clone()));
        }
        let Some(control) = self.heartbeat.beat(&status) else { return };
        for change in control.changes_since(&status.control) {
            (self.events)(Event::Tuned { change });
        }
        if let Some(degree) = control.degree {
            self.scheduler.set_degree(degree);
        }
        *lock(&self.run.command.control) = control;
    }

    fn read_meters(&mut self) -> Vec<Progress> {
        let mut progress = Vec::new();
        for (index, step) in self.run.steps.iter().enumerate() {
            if let Some(meter) = &mut self.meters[index]
                && self.scheduler.phase(index) == Phase::Working
                // After its copy, a rebuild reports its phases instead.
                && !(step.step.is_online() && self.scheduler.chunk_count(index).ended == self.scheduler.chunk_count(index).all)
            {
                progress.push(meter.read(&step.step.name, self.scheduler.chunk_count(index), step.rows.load(Relaxed)));
            }
        }
        progress
    }

    /// See [`LiveStatus::running`].
    fn running_chunks(&self) -> Vec<(String, usize)> {
        let mut tasks: Vec<_> = self.workers.running_tasks().collect();
        tasks.sort();
        let mut running = Vec::new();
        for task in tasks {
            let step = &self.run.steps[task.step];
            match task.kind {
                TaskKind::Chunk(index) => running.push((step.step.name.clone(), index + 1)),
                TaskKind::Finish if step.chunked.is_none() => running.push((step.step.name.clone(), 1)),
                TaskKind::Start | TaskKind::Gate(_) | TaskKind::Finish => {}
            }
        }
        running
    }

    /// The wait for a stagger, while no worker has anything to do.
    fn wait_for_next_wave(&self, starts_at: Time) -> Option<Wait> {
        if !self.workers.is_idle() || starts_at <= clock() + NOTABLE_WAIT {
            return None;
        }
        let time = jiff::Timestamp::from_second(starts_at.as_secs() as i64).ok()?;
        let local_time = jiff::tz::TimeZone::system().to_datetime(time);
        Some(Wait { reason: format!("the next wave, at {}", local_time.strftime("%H:%M:%S")), is_throttle: true })
    }
}
