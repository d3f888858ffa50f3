//! What the workers of one step share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::generate::undo::Capture;
use rowmill_compiler::program::Step;

use super::SeenProgress;
use super::commit_queue::CommitQueue;
use crate::chunking::matches::Found;
use crate::db::Setup;
use crate::pace::{LockShare, Pacer, RateLimiter};
use crate::records::StepId;
use crate::records::chunks::ChunkRecord;
use crate::records::steps::StepRecord;
use crate::records::undo::Pass;
use crate::steps::{self, BatchExecutor, Preparation, StepEnvironment};

pub struct StepContext<'a> {
    pub step: &'a Step,
    pub id: StepId,
    /// See [`StepRecord::revision`].
    pub revision: i64,
    /// All the steps that must have finished before it.
    pub earlier_steps: Vec<StepId>,
    /// That of its connections.
    pub setup: Setup,
    /// Absent for a `once` or `check` step.
    pub chunked: Option<ChunkedContext<'a>>,
    /// Set by the task that starts the step.
    pub started: OnceLock<StartedStep>,
    /// The rows that it has changed, for the progress display.
    pub rows: AtomicU64,
    pub rate_limiter: RateLimiter,
    pub lock_share: LockShare,
    /// Whether a batch has found another schema after its work. See [`StepTransaction`](super::StepTransaction).
    pub has_met_new_schema: AtomicBool,
}

pub struct ChunkedContext<'a> {
    pub sql: &'a ChunkedStep,
    pub executor: Box<dyn BatchExecutor + 'a>,
    pub commit_queue: CommitQueue,
    /// It sizes the half of a batch that holds no write lock.
    pub read_pacer: Mutex<Pacer>,
    /// It sizes the half that does.
    pub write_pacer: Mutex<Pacer>,
}

/// A step's plan as it was read when this process started the step, and how the step is run.
pub struct StartedStep {
    pub record: StepRecord,
    /// The step as it has begun, which may be in another order than it was compiled for. Absent if it is not chunked.
    pub chunked: Option<ChunkedStep>,
    pub chunks: Vec<ChunkRecord>,
    pub seen: Mutex<SeenProgress>,
    /// Present if workers search for the matching rows before they cut a batch.
    pub search_method: Option<SearchMethod>,
    /// By their numbers, all the matches of the chunks, if they were found when the step started. Each one's worker takes them.
    pub first_matches: Mutex<HashMap<usize, Found>>,
    /// Whether a second worker has nothing to do.
    pub is_serial: bool,
    pub since: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SearchMethod {
    /// They read their chunks ahead of a single writer.
    Walking,
    Index,
    /// They read the keys of their shards, without which no batch could be kept to one.
    Shard,
}

impl<'a> StepContext<'a> {
    pub fn new(environment: StepEnvironment<'a>, revision: i64, earlier_steps: Vec<StepId>) -> Self {
        Self {
            step: environment.step,
            id: environment.id,
            revision,
            earlier_steps,
            chunked: environment.step.chunked().map(|sql| ChunkedContext::new(sql, &environment)),
            setup: environment.setup,
            started: OnceLock::new(),
            rows: AtomicU64::new(0),
            rate_limiter: RateLimiter::new(),
            lock_share: LockShare::of(&environment.step.pacing),
            has_met_new_schema: AtomicBool::new(false),
        }
    }

    /// What its transactions save for an undo. Those that start it change no row, and come before its logs.
    pub fn capture(&self) -> Option<&'a Capture> {
        self.step.capture.as_ref().filter(|_| self.started.get().is_some_and(|started| !started.record.is_done()))
    }

    pub fn pass(&self) -> Pass {
        Pass { step: self.id, revision: self.revision }
    }
}

impl<'a> ChunkedContext<'a> {
    fn new(sql: &'a ChunkedStep, environment: &StepEnvironment<'a>) -> Self {
        let executor = steps::executor(sql, environment);
        // Nothing is known of what the user's statements cost, but what has been prepared is quick to write.
        let first_write_size = if executor.preparation() == Preparation::Nothing { 1 } else { 256 };
        Self {
            sql,
            commit_queue: CommitQueue::default(),
            read_pacer: Mutex::new(Pacer::new(executor.first_read_size())),
            write_pacer: Mutex::new(Pacer::new(first_write_size)),
            executor,
        }
    }
}
