//! Carries out the scheduler's orders.
//!
//! A [`Worker`] makes attempts at an order, and decides what to do about each fault. An attempt is a [`Shift`]: at
//! most one transaction that writes, which reads the checkpoint, does the work and moves the checkpoint.

mod ahead;
mod batch;
mod finish;
mod labour;
mod line;
mod once;
mod recovery;
mod stage;
mod start;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use rowmill_compiler::Program;
use rowmill_compiler::key::{Bound, KeyRange};
use rowmill_compiler::program::{Labour, Step, Task};

pub(crate) use self::labour::{Labourer, Load, check_move};
use self::line::Line;
use crate::admission::Admitted;
use crate::brakes::{self, Allowance};
use crate::engine::{Access, Connection, Engine, Grid, Purpose, Setup};
use crate::pacer::Pacer;
use crate::presence::Control;
use crate::records::chunks::{Advance, ChunkRecord};
use crate::records::skips::Skip;
use crate::scheduler::{Duty, Order, Report};
use crate::{Event, Failure, Fault, Request};

/// What a mutex guards here stays sound even if a thread has panicked with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub enum Message {
    Event(Event),
    Ended(Order, Result<Report, Box<Failure>>),
}

/// What all the workers of a run share.
pub struct Crew<'a> {
    pub program: &'a Program,
    pub sites: Vec<Site>,
    pub control: Mutex<Control>,
    /// What each worker is waiting for, and whether that is a throttle.
    pub waits: Mutex<HashMap<ThreadId, (String, bool)>>,
    engine: &'a dyn Engine,
    request: &'a Request<'a>,
    setup: Setup,
    is_halted: AtomicBool,
    messages: Sender<Message>,
}

/// What the workers of one step share.
pub struct Site {
    pub rows: AtomicU64,
    pub line: Line,
    id: i64,
    plan: OnceLock<Plan>,
    /// For the half of a batch that holds no lock, and for the half that does.
    reads: Mutex<Pacer>,
    writes: Mutex<Pacer>,
    allowance: Allowance,
}

struct Plan {
    chunks: Vec<ChunkRecord>,
    /// Whether workers find the matching rows ahead of the writer.
    scouts: bool,
    is_serial: bool,
    digested: Vec<String>,
    since: Instant,
}

/// How far a worker has come with its order. It outlives attempts and connections.
#[derive(Default)]
struct Cursor {
    /// The chunk's checkpoint, as last seen.
    reached: Option<Bound>,
    /// What is yet to be recorded with the chunk.
    advance: Advance,
    /// The place and key of each matching row ahead, how far that search has come, and whether to the chunk's end.
    found: VecDeque<(Bound, Bound)>,
    scouted: (Option<Bound>, bool),
    /// The filter has failed on some row, so batches are cut without it.
    is_blind: bool,
    /// The batch that is being tried, and what has been prepared for it.
    cut: Option<Cut>,
    load: Option<Load>,
    /// The most rows in a batch, while a bad row is being closed in on.
    ceiling: Option<u64>,
    /// A row or chunk to set aside, at the next attempt.
    skipping: Option<Skip>,
    /// The skipped rows that are left to try again.
    mending: Option<Vec<Skip>>,
    staging: stage::Staging,
    /// What a check or a gate returned.
    rows: Option<Grid>,
}

#[derive(Clone)]
struct Cut {
    range: KeyRange,
    size: u64,
    /// Whether it has `size` rows, and not fewer.
    is_full: bool,
    ends_chunk: bool,
}

impl<'a> Crew<'a> {
    pub fn new(
        engine: &'a dyn Engine,
        request: &'a Request,
        admitted: &'a Admitted,
        messages: Sender<Message>,
    ) -> Self {
        let site = |(step, record): (&Step, &crate::records::steps::StepRecord)| {
            // Each batch of a pipe starts a program, so it skips the smallest sizes unless they might time out.
            let (reads, writes) = match step.pass().map(|pass| &pass.labour) {
                Some(Labour::Pipe(pipe)) => (if pipe.timeout.is_some() { 1 } else { 16 }, 256),
                Some(Labour::Aggregate(_)) if !engine.is_shared() => (256, 256),
                _ => (256, 1),
            };
            let (reads, writes) = (Mutex::new(Pacer::new(reads)), Mutex::new(Pacer::new(writes)));
            Site {
                rows: AtomicU64::new(0),
                line: Line::default(),
                id: record.id,
                plan: OnceLock::new(),
                reads,
                writes,
                allowance: Allowance::new(),
            }
        };
        Self {
            program: &admitted.program,
            sites: admitted.program.steps.iter().zip(&admitted.run.steps).map(site).collect(),
            control: Mutex::default(),
            waits: Mutex::default(),
            engine,
            request,
            setup: request.setup(&admitted.rendered, &admitted.run.started_at),
            is_halted: AtomicBool::new(false),
            messages,
        }
    }

    /// Every worker stops at its next boundary.
    pub fn halt(&self) {
        self.is_halted.store(true, Relaxed);
    }

    fn go_on(&self) -> Result<(), Fault> {
        if self.is_halted.load(Relaxed) || self.request.interrupt.load(Relaxed) {
            Err(Fault::stopped())
        } else {
            Ok(())
        }
    }

    fn tell(&self, event: Event) {
        let _ = self.messages.send(Message::Event(event));
    }

    fn set_wait(&self, wait: Option<(String, bool)>) {
        let (mut waits, worker) = (lock(&self.waits), std::thread::current().id());
        match wait {
            Some(wait) => waits.insert(worker, wait),
            None => waits.remove(&worker),
        };
    }

    fn sleep(&self, time: Duration) -> Result<(), Fault> {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.go_on()?;
            std::thread::sleep(left.min(Duration::from_millis(25)));
        }
        Ok(())
    }

    fn degree(&self, step: &Step) -> usize {
        lock(&self.control).degree.unwrap_or_else(|| self.request.degree(step.pacing.degree))
    }
}

pub struct Worker<'a> {
    crew: &'a Crew<'a>,
    /// With the step and the purpose that it was made for.
    connection: Option<(usize, Purpose, Box<dyn Connection>)>,
}

impl<'a> Worker<'a> {
    pub fn new(crew: &'a Crew) -> Self {
        Self { crew, connection: None }
    }

    pub fn serve(mut self, orders: Receiver<Order>) {
        for order in orders {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.carry_out(order)))
                .unwrap_or_else(|_| {
                    self.connection = None;
                    let fault = crate::FaultKind::Fatal.fault("a bug in rowmill stopped this worker");
                    Err(Box::new(Failure {
                        step: self.crew.program.steps[order.step].name.clone(),
                        batch: None,
                        fault,
                        rows: None,
                    }))
                });
            // Whoever is next in line must see that the run has halted before it sees its turn.
            if matches!(result, Err(_) | Ok(Report::Halted)) {
                self.crew.halt();
            }
            if let Duty::Chunk(chunk) = order.duty {
                self.crew.sites[order.step].line.leave(chunk);
            }
            self.crew.set_wait(None);
            let _ = self.crew.messages.send(Message::Ended(order, result));
        }
    }

    fn shift(&mut self, order: Order) -> Result<Shift<'_>, Fault> {
        let crew = self.crew;
        let (step, site) = (&crew.program.steps[order.step], &crew.sites[order.step]);
        let purpose = match (order.duty, step.pass(), site.plan.get()) {
            (Duty::Chunk(_), Some(pass), Some(plan)) => {
                let workers = if plan.is_serial { 1 } else { crew.degree(step) };
                Purpose::Batches { workers, scans: plan.scouts || matches!(pass.labour, Labour::Aggregate(_)) }
            }
            _ => Purpose::Whole,
        };
        // A gate is asked on whatever connection is at hand, so that a wave does not end with a cold cache.
        let fits = |(old_step, old, _): &(usize, Purpose, _)| {
            *old_step == order.step && (*old == purpose || matches!(order.duty, Duty::Gate(_)))
        };
        let (_, _, connection) = match self.connection.take().filter(fits) {
            Some(kept) => self.connection.insert(kept),
            None => {
                let suspends_keys = matches!(&step.task, Task::Once(once) if once.checked_keys.is_some());
                let destination = step
                    .pass()
                    .and_then(|pass| if let Labour::Move(labour) = &pass.labour { labour.file.clone() } else { None });
                let setup = Setup {
                    purpose,
                    foreign_keys: crew.setup.foreign_keys && !suspends_keys,
                    destination,
                    ..crew.setup.clone()
                };
                self.connection.insert((order.step, purpose, crew.engine.connect(&setup)?))
            }
        };
        Ok(Shift { crew, step, site, connection: &mut **connection })
    }
}

/// One attempt at an order.
struct Shift<'a> {
    crew: &'a Crew<'a>,
    step: &'a Step,
    site: &'a Site,
    connection: &'a mut dyn Connection,
}

/// A report ends the order. Without one, the attempt has got somewhere and there is more to do.
type Attempt = Result<Option<Report>, Fault>;

impl<'a> Shift<'a> {
    fn attempt(&mut self, duty: Duty, cursor: &mut Cursor) -> Attempt {
        match (duty, &self.step.task) {
            (Duty::Start, _) => self.start(cursor),
            (Duty::Chunk(chunk), Task::Pass(pass)) => self.batch(pass, chunk, cursor),
            (Duty::Chunk(_), _) => self.once(cursor),
            (Duty::Gate(wave), _) => self.gate(wave, cursor),
            (Duty::Finish, _) => self.finish(cursor),
        }
    }

    fn plan(&self) -> Result<&'a Plan, Fault> {
        self.site.plan.get().ok_or_else(|| crate::FaultKind::Fatal.fault("the step has no plan"))
    }

    fn hold(&self) -> Duration {
        let is_plain =
            self.step.pass().is_some_and(|pass| matches!(pass.labour, Labour::Statements(_) | Labour::Move(_)));
        let asked = lock(&self.crew.control).hold.or(self.step.pacing.hold);
        asked.unwrap_or_else(|| self.connection.usual_hold(is_plain))
    }

    /// Commits what `work` did if it succeeds, and else rolls it back.
    fn transact<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        self.connection.begin(Access::Write)?;
        lock(&self.crew.waits)
            .retain(|worker, (_, is_throttled)| *is_throttled || *worker != std::thread::current().id());
        let result = work(self).and_then(|value| self.connection.commit().map(|()| value));
        if result.is_err() {
            self.connection.rollback();
        }
        result
    }

    fn wait_while_paused(&self) -> Result<(), Fault> {
        while lock(&self.crew.control).paused {
            self.crew.sleep(Duration::from_millis(50))?;
        }
        self.crew.go_on()
    }

    /// Waits until the step may change so many rows, and gives the number taken from its allowance.
    fn wait_for_brakes(&mut self, rows: u64) -> Result<u64, Fault> {
        const POLL: Duration = Duration::from_millis(200);
        let mut is_rationed = false;
        loop {
            self.wait_while_paused()?;
            let rate = brakes::rate(self.step, &lock(&self.crew.control)).filter(|_| rows > 0);
            let (reason, time) = match (brakes::reason(self.step, self.connection)?, rate) {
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
