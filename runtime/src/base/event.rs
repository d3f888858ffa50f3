//! What a run reports as it goes. The names are those of `--log json`.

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
    /// With no chunks for a `once` or `check` step.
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub step: String,
    pub chunks_done: usize,
    pub chunks: usize,
    pub rows: u64,
    pub rows_per_second: f64,
    pub seconds_left: Option<f64>,
}
