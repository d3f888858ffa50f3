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
mod shift;
mod stage;
mod start;
mod verify;
mod worker;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, OnceLock};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use rowmill_compiler::Program;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::ChunkAction;
use rowmill_compiler::program::Step;

pub(crate) use self::labour::{Labourer, Load};
use self::line::Line;
use self::shift::{Attempt, Shift};
use self::verify::Seen;
pub use self::worker::Worker;
use crate::admission::Admitted;
use crate::base::mutex::lock;
use crate::base::{Event, Failure, Fault, Request, ResultSet};
use crate::db::Setup;
use crate::engine::live::Control;
use crate::engine::{Engine, Fingerprints};
use crate::pace::pacer::Pacer;
use crate::pace::throttle::Allowance;
use crate::records::chunks::{Advance, ChunkRecord};
use crate::records::runs::RunRecord;
use crate::records::skips::Skip;
use crate::records::steps::StepRecord;
use crate::schedule::scheduler::{Order, Report};

pub enum Message {
    Event(Event),
    Ended(Order, Result<Report, Box<Failure>>),
}

/// What lasts as long as the command, through every round of work.
#[derive(Default)]
pub struct CommandState {
    pub control: Mutex<Control>,
    /// When each step that has been announced was started, by its id.
    announced: Mutex<HashMap<i64, Instant>>,
}

/// What all the workers of a round share.
pub struct Crew<'a> {
    pub program: &'a Program,
    pub sites: Vec<Site>,
    pub control: &'a Mutex<Control>,
    /// Whether any transaction has committed.
    pub has_committed: AtomicBool,
    pub has_lost_commits: AtomicBool,
    /// What each worker is waiting for, and whether that is a throttle.
    pub waits: Mutex<HashMap<ThreadId, (String, bool)>>,
    engine: &'a dyn Engine,
    request: &'a Request<'a>,
    run: &'a RunRecord,
    setup: &'a Setup,
    announced: &'a Mutex<HashMap<i64, Instant>>,
    /// The schema that the program was judged on, and those that its own steps have made of it.
    judged_schemas: Mutex<Vec<Fingerprints>>,
    is_halted: AtomicBool,
    messages: Sender<Message>,
}

/// What the workers of one step share.
pub struct Site {
    pub rows: AtomicU64,
    pub line: Line,
    id: i64,
    revision: i64,
    /// The ids of the steps that come before it.
    waits_for: HashSet<i64>,
    /// Those that its judgement depends on.
    tables: Vec<String>,
    has_met_new_schema: AtomicBool,
    seen: Mutex<Seen>,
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
    rows: Option<ResultSet>,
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
        state: &'a CommandState,
        messages: Sender<Message>,
    ) -> Self {
        let Admitted { program, run, .. } = admitted;
        let site = |(index, (step, record)): (usize, (&Step, &StepRecord))| {
            let earlier = (0..run.steps.len()).filter(|earlier| program.order.precedes(*earlier, index));
            let tables = step.footprint.tables().into_iter().map(str::to_owned).collect();
            // Each batch of a pipe starts a program, so it skips the smallest sizes unless they might time out.
            let (reads, writes) = match step.chunked().map(|chunked| &chunked.action) {
                Some(ChunkAction::Pipe(pipe)) => (if pipe.timeout.is_some() { 1 } else { 32 }, 256),
                Some(ChunkAction::Aggregate(_)) if !engine.is_shared() => (256, 256),
                _ => (256, 1),
            };
            let (reads, writes) = (Mutex::new(Pacer::new(reads)), Mutex::new(Pacer::new(writes)));
            Site {
                rows: AtomicU64::new(0),
                line: Line::default(),
                id: record.id,
                revision: record.revision,
                waits_for: earlier.map(|earlier| run.steps[earlier].id).collect(),
                tables,
                has_met_new_schema: AtomicBool::new(false),
                seen: Mutex::default(),
                plan: OnceLock::new(),
                reads,
                writes,
                allowance: Allowance::new(),
            }
        };
        Self {
            program,
            sites: program.steps.iter().zip(&run.steps).enumerate().map(site).collect(),
            control: &state.control,
            has_committed: AtomicBool::new(false),
            has_lost_commits: AtomicBool::new(false),
            waits: Mutex::default(),
            engine,
            request,
            run,
            setup: &admitted.setup,
            announced: &state.announced,
            judged_schemas: Mutex::new(vec![admitted.schema.clone()]),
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
        lock(self.control).degree.unwrap_or_else(|| self.request.degree(step.pacing.degree))
    }
}
