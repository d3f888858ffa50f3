//! What a run reports as it goes. The names are those of `--log json`.

use std::fmt;

use rowmill_compiler::base::diagnostic::Diagnostic;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Warning {
        message: String,
        #[serde(skip)]
        diagnostic: Box<Diagnostic>,
    },
    /// From the server, and less than a warning.
    Notice {
        step: String,
        message: String,
    },
    RunStarted {
        job: String,
        run: i64,
        resumed: bool,
    },
    /// With no chunks for a step that goes through no source.
    StepStarted {
        step: String,
        chunks: Option<usize>,
        workers: usize,
    },
    ChunkDone {
        step: String,
        chunk: usize,
        wave: usize,
    },
    /// An online change has come to another phase.
    Phase {
        step: String,
        phase: OnlinePhase,
    },
    GatePassed {
        step: String,
        wave: usize,
    },
    Progress(Progress),
    /// With no reason when the wait is over.
    Waiting {
        reason: Option<String>,
    },
    Retry {
        step: Option<String>,
        chunk: Option<usize>,
        error: String,
        attempt: u32,
        delay_seconds: f64,
    },
    Skipped {
        step: String,
        key: String,
        error: String,
    },
    Tuned {
        change: String,
    },
    StepDone {
        step: String,
        rows: Option<u64>,
        left_alone: u64,
        seconds: f64,
    },
}

impl Event {
    pub fn warning(diagnostic: Diagnostic) -> Self {
        Self::Warning { message: diagnostic.message.clone(), diagnostic: Box::new(diagnostic) }
    }
}

/// What an online change is doing. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnlinePhase {
    Preparing,
    Copying,
    Indexing,
    Validating,
    CatchingUp,
    /// The application writes faster than its changes are taken in.
    FallingBehind,
    Comparing,
    ReadyToSwap,
    /// The switch has been made, and cannot be taken back.
    CleaningUp,
}

impl fmt::Display for OnlinePhase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Preparing => "preparing",
            Self::Copying => "copying rows",
            Self::Indexing => "building indexes",
            Self::Validating => "validating constraints",
            Self::CatchingUp => "catching up",
            Self::FallingBehind => "falling behind the application",
            Self::Comparing => "comparing",
            Self::ReadyToSwap => "ready to swap",
            Self::CleaningUp => "cleaning up",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub step: String,
    pub chunks_done: usize,
    pub chunks: usize,
    pub rows: u64,
    pub rows_per_second: f64,
    pub seconds_left: Option<f64>,
}
