//! The `status` command. It says how a job stands, from any process: its records, and what its live processes say.

use std::collections::BTreeMap;
use std::fmt;

use rowmill_compiler::base::diagnostic;
use serde::Serialize;

use crate::base::{Error, Fault, OnlinePhase};
use crate::db::{Access, Connection, Setup};
use crate::engine::Engine;
use crate::engine::live::LiveStatus;
pub use crate::records::chunks::{ChunkRecord, ChunkState};
use crate::records::runs::{self, RunRecord, RunState};
pub use crate::records::skips::Skip;
pub use crate::records::steps::StepKind;
use crate::records::steps::{StepRecord, StepState};
use crate::records::undo;
use crate::records::{chunks, skips};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Running,
    Paused,
    Throttled,
    /// On request.
    Stopped,
    /// By a kill or a crash.
    Interrupted,
    Failed,
    /// It went as far as it can.
    Skipped,
    Finished,
}

#[derive(Debug, Serialize)]
pub struct JobStatus {
    pub job: String,
    pub run: i64,
    pub state: State,
    pub waiting_for: Option<String>,
    pub error: Option<String>,
    pub rows: u64,
    /// Present if the run can be undone, or is an undo that has not finished: the changes to rows that are saved for that.
    pub saved_rows: Option<u64>,
    /// For an undo, the number of the run that it takes back.
    pub undoes: Option<i64>,
    pub rows_per_second: Option<f64>,
    /// For the steps that are under way.
    pub seconds_left: Option<f64>,
    pub started_at: String,
    pub ended_at: Option<String>,
    pub processes: usize,
    pub parameters: BTreeMap<String, String>,
    pub steps: Vec<StepStatus>,
}

#[derive(Debug, Serialize)]
pub struct StepStatus {
    pub name: String,
    pub kind: StepKind,
    pub state: State,
    /// That of an online change which is under way.
    pub phase: Option<OnlinePhase>,
    pub after: Vec<String>,
    pub chunks: usize,
    pub chunks_done: usize,
    pub rows: u64,
    pub skipped: usize,
    /// Saved rows that had changed by the time that their turn came.
    pub left_alone: u64,
    /// Source rows that are still there, and have lost some of their children.
    pub partly_removed: usize,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
    #[serde(skip)]
    pub definition: String,
    #[serde(skip)]
    pub chunk_records: Vec<ChunkRecord>,
    #[serde(skip)]
    pub skips: Vec<Skip>,
}

impl State {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Running | Self::Paused | Self::Throttled)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

pub fn jobs(engine: &dyn Engine) -> Result<Vec<String>, Error> {
    engine.jobs()
}

/// The job's last run.
pub fn of_job(engine: &dyn Engine, job: &str) -> Result<JobStatus, Error> {
    let engine = &*engine.for_job(job, None)?;
    // This is asked first: a run that ends in between must not look as if it had been killed.
    let processes = engine.live_statuses(job)?;
    let status = engine.connect(&Setup::default())?.in_transaction(Access::Read, |connection| {
        let Some(run) = runs::last(connection, job)? else { return Ok(None) };
        Ok::<_, Error>(Some(job_status(connection, run, &processes)?))
    })?;
    status.ok_or_else(|| unknown_job(engine, job))
}

pub(crate) fn unknown_job(engine: &dyn Engine, job: &str) -> Error {
    let jobs = jobs(engine).unwrap_or_default();
    let help = match diagnostic::closest(job, &jobs) {
        Some(known) => format!("did you mean `{known}`?"),
        None if jobs.is_empty() => "no job has run on it".to_owned(),
        None => format!("its jobs: {}", jobs.join(", ")),
    };
    Error::refused(format!("this database has no record of job `{job}`"), help)
}

fn job_state(stored: RunState, processes: &[LiveStatus]) -> State {
    match stored {
        RunState::Done => State::Finished,
        _ if processes.iter().any(|process| process.control.paused) => State::Paused,
        _ if processes.iter().any(|process| process.is_throttled) => State::Throttled,
        _ if !processes.is_empty() => State::Running,
        RunState::Running => State::Interrupted,
        RunState::Stopped => State::Stopped,
        RunState::Failed => State::Failed,
        RunState::Skipped => State::Skipped,
    }
}

fn job_status(connection: &mut dyn Connection, run: RunRecord, processes: &[LiveStatus]) -> Result<JobStatus, Fault> {
    let state = job_state(run.state, processes);
    let processes = if state.is_live() { processes } else { &[] };
    let mut steps = Vec::new();
    for step in run.steps {
        steps.push(step_status(connection, step, state, processes)?);
    }
    let progress = || processes.iter().flat_map(|process| &process.progress);
    let mut status = JobStatus {
        saved_rows: if run.has_saved_changes { Some(undo::count(connection, &run.job)?) } else { None },
        undoes: run.undoes,
        job: run.job,
        run: run.number,
        state,
        waiting_for: processes.iter().find_map(|process| process.waiting.clone()),
        error: if state == State::Failed { run.error } else { None },
        rows: steps.iter().map(|step| step.rows).sum(),
        rows_per_second: progress().map(|progress| progress.rows_per_second).reduce(|sum, rate| sum + rate),
        seconds_left: progress().filter_map(|progress| progress.seconds_left).reduce(f64::max),
        started_at: run.started_at,
        ended_at: if state.is_live() { None } else { run.ended_at },
        processes: processes.len(),
        parameters: run.values.iter().map(|(name, value)| (name.clone(), value.to_string())).collect(),
        steps,
    };
    if state == State::Paused {
        status.waiting_for = Some("`rowmill unpause`".to_owned());
        status.seconds_left = None;
    }
    Ok(status)
}

fn step_status(
    connection: &mut dyn Connection,
    step: StepRecord,
    job_state: State,
    processes: &[LiveStatus],
) -> Result<StepStatus, Fault> {
    let mut chunks = chunks::of_step(connection, step.id)?;
    let skips = skips::of_step(connection, step.id)?;
    // A chunk is only stored as running once it has committed a batch.
    for (name, number) in processes.iter().flat_map(|process| &process.running) {
        if *name == step.name
            && let Some(chunk) = chunks.get_mut(number - 1)
            && !chunk.state.has_ended()
        {
            chunk.state = ChunkState::Running;
        }
    }
    let state = match step.state {
        StepState::Done => State::Finished,
        StepState::Pending => State::Pending,
        StepState::Started if chunks.iter().any(|chunk| chunk.state == ChunkState::Failed) => State::Failed,
        StepState::Started if !skips.is_empty() && chunks.iter().all(|chunk| chunk.state.has_ended()) => State::Skipped,
        StepState::Started => job_state,
    };
    Ok(StepStatus {
        name: step.name,
        kind: step.kind,
        state,
        phase: step.phase,
        after: step.waits_for,
        chunks: chunks.len(),
        chunks_done: chunks.iter().filter(|chunk| chunk.state == ChunkState::Done).count(),
        rows: chunks.iter().map(|chunk| chunk.rows).sum(),
        skipped: skips.len(),
        left_alone: chunks.iter().map(|chunk| chunk.left_alone).sum(),
        partly_removed: chunks.iter().filter(|chunk| chunk.going.is_some()).count(),
        started_at: step.started_at,
        ended_at: step.ended_at,
        definition: step.definition.rows + &step.definition.work,
        chunk_records: chunks,
        skips,
    })
}
