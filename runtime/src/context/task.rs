//! What the scheduler hands to a worker, and what comes back.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    /// An index into the program's steps.
    pub step: usize,
    pub kind: TaskKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskKind {
    /// Plan the step, or load its plan.
    Start,
    /// Run the batches of a chunk, which is given by its index.
    Chunk(usize),
    /// Ask the gate after this wave.
    Gate(usize),
    /// End the step. For one that is not chunked this is all its work, and for a rebuild all that follows the copy.
    Finish,
}

#[derive(Debug)]
pub enum TaskOutcome {
    Started(StepLayout),
    Done,
    /// The step cannot finish until its skips are retried or accepted, so those after it do not start.
    HasSkips,
    /// A rebuild is ready for its swap, which is left to a later run.
    Postponed,
    /// Another process is working on it.
    LockedElsewhere,
    /// Other processes have used up the step's degree.
    DegreeUsedUp,
    /// It has failed or was stopped. Nothing more is started.
    Halted,
    /// The database is not as this round knows it. Nothing more is started, and a new round takes over.
    Outdated,
}

/// How one attempt at a task has ended, if not in a fault.
pub enum AttemptOutcome {
    /// It has got somewhere, and there is more to do.
    Continue,
    End(TaskOutcome),
}

/// What the scheduler needs to know of a step that has started.
#[derive(Debug, Default)]
pub struct StepLayout {
    /// Empty for a step that is not chunked.
    pub chunks: Vec<ChunkLayout>,
    pub last_gated_wave: usize,
    /// Whether a second worker has nothing to do.
    pub is_serial: bool,
    /// Whether no chunk may start before an earlier one that another process has.
    pub is_ordered: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ChunkLayout {
    pub wave: usize,
    pub has_ended: bool,
    /// The node that has its shard, if it lies in one.
    pub node: Option<i64>,
    /// Since the epoch.
    pub started_at: Option<Duration>,
}
