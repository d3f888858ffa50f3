//! How a job stands, from any process: its records, and what its live processes say.

use serde::Serialize;

use crate::base::{Error, Fault};
use crate::db::{Access, Connection, Setup};
use crate::engine::Engine;
use crate::engine::live::LiveStatus;
pub use crate::records::chunks::{ChunkRecord, ChunkState};
use crate::records::runs::{self, RunRecord, RunState};
pub use crate::records::skips::Skip;
pub use crate::records::steps::StepKind;
use crate::records::steps::{StepRecord, StepState};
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
    pub rows_per_second: Option<f64>,
    /// For the steps that are under way.
    pub seconds_left: Option<f64>,
    pub started_at: String,
    pub ended_at: Option<String>,
    pub processes: usize,
    pub parameters: std::collections::BTreeMap<String, String>,
    pub steps: Vec<StepStatus>,
}

#[derive(Debug, Serialize)]
pub struct StepStatus {
    pub name: String,
    pub kind: StepKind,
    pub state: State,
    pub after: Vec<String>,
    pub chunks: usize,
    pub chunks_done: usize,
    pub rows: u64,
    pub skipped: usize,
    /// Saved rows that had changed by the time that their turn came.
    pub left_alone: u64,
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

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

pub fn jobs(engine: &dyn Engine) -> Result<Vec<String>, Error> {
    engine.jobs()
}

/// The job's last run.
pub fn of_job(engine: &dyn Engine, job: &str) -> Result<JobStatus, Error> {
    let engine = &*engine.for_job(job, None)?;
    // Asked first: a run that ends in between must not look as if it had been killed.
    let live = engine.live(job)?;
    let status = engine.connect(&Setup::default())?.within(Access::Read, |connection| {
        runs::last(connection, job)?.map(|run| Ok::<_, Error>(read(connection, run, &live)?)).transpose()
    })?;
    status.ok_or_else(|| unknown(engine, job))
}

pub(crate) fn unknown(engine: &dyn Engine, job: &str) -> Error {
    let jobs = jobs(engine).unwrap_or_default();
    let help = match rowmill_compiler::base::diagnostic::closest(job, &jobs) {
        Some(known) => format!("did you mean `{known}`?"),
        None if jobs.is_empty() => "no job has run on it".to_owned(),
        None => format!("its jobs: {}", jobs.join(", ")),
    };
    Error::refused(format!("this database has no record of job `{job}`"), help)
}

fn read(connection: &mut dyn Connection, run: RunRecord, live: &[LiveStatus]) -> Result<JobStatus, Fault> {
    let state = match run.state {
        RunState::Done => State::Finished,
        _ if live.iter().any(|live| live.control.paused) => State::Paused,
        _ if live.iter().any(|live| live.is_throttled) => State::Throttled,
        _ if !live.is_empty() => State::Running,
        RunState::Running => State::Interrupted,
        RunState::Stopped => State::Stopped,
        RunState::Failed => State::Failed,
        RunState::Skipped => State::Skipped,
    };
    let live = if state.is_live() { live } else { &[] };
    let steps =
        run.steps.into_iter().map(|step| read_step(connection, step, state, live)).collect::<Result<Vec<_>, _>>()?;
    let progress = || live.iter().flat_map(|live| &live.progress);
    Ok(JobStatus {
        job: run.job,
        run: run.number,
        state,
        waiting_for: (state == State::Paused)
            .then(|| "`rowmill unpause`".to_owned())
            .or(live.iter().find_map(|live| live.waiting.clone())),
        error: run.error.filter(|_| state == State::Failed),
        rows: steps.iter().map(|step| step.rows).sum(),
        rows_per_second: progress().map(|progress| progress.rows_per_second).reduce(|sum, rate| sum + rate),
        seconds_left: progress()
            .filter_map(|progress| progress.seconds_left)
            .reduce(f64::max)
            .filter(|_| state != State::Paused),
        started_at: run.started_at,
        ended_at: run.ended_at.filter(|_| !state.is_live()),
        processes: live.len(),
        parameters: run.values.iter().map(|(name, value)| (name.clone(), value.to_string())).collect(),
        steps,
    })
}

fn read_step(
    connection: &mut dyn Connection,
    step: StepRecord,
    job_state: State,
    live: &[LiveStatus],
) -> Result<StepStatus, Fault> {
    let (mut chunks, skips) = (chunks::of_step(connection, step.id)?, skips::of_step(connection, step.id)?);
    for (_, number) in live.iter().flat_map(|live| &live.running).filter(|(name, _)| *name == step.name) {
        chunks
            .get_mut(number - 1)
            .filter(|chunk| !chunk.state.has_ended())
            .into_iter()
            .for_each(|chunk| chunk.state = ChunkState::Running);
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
        after: step.waits_for,
        chunks: chunks.len(),
        chunks_done: chunks.iter().filter(|chunk| chunk.state == ChunkState::Done).count(),
        rows: chunks.iter().map(|chunk| chunk.rows).sum(),
        skipped: skips.len(),
        left_alone: chunks.iter().map(|chunk| chunk.left_alone).sum(),
        started_at: step.started_at,
        ended_at: step.ended_at,
        definition: step.definition.rows + &step.definition.work,
        chunk_records: chunks,
        skips,
    })
}
