//! How a live run is seen and steered from other processes. None of this is progress, and none outlives the run.

use std::time::Duration;

use rowmill_compiler::job::pacing::spell_duration;
use serde::{Deserialize, Serialize};

use crate::base::{Error, Fault, Progress};

pub trait LiveRuns {
    /// Shows this process as running a job, for as long as the result lives. Refused if the database cannot be written,
    /// or if the job is live already and cannot be shared.
    fn start_heartbeat(&self, job: &str) -> Result<Box<dyn Heartbeat>, Error>;

    /// What each live process of a job last published.
    fn live_statuses(&self, job: &str) -> Result<Vec<LiveStatus>, Fault>;

    /// Changes what a job's live processes are asked to do.
    fn change_control(&self, job: &str, change: &dyn Fn(&mut Control)) -> Result<(), Fault>;
}

pub trait Heartbeat: Send {
    /// Publishes how the run is doing, and gives what is asked of it if that can be read.
    fn beat(&mut self, status: &LiveStatus) -> Option<Control>;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LiveStatus {
    /// What the process is going by.
    pub control: Control,
    pub waiting: Option<String>,
    /// Whether the wait is for a throttle or a window.
    pub is_throttled: bool,
    pub progress: Vec<Progress>,
    /// The name of the step and the number of each chunk that a worker is on.
    pub running: Vec<(String, usize)>,
}

/// What `pause`, `unpause` and `tune` have asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Control {
    pub paused: bool,
    pub degree: Option<usize>,
    pub hold: Option<Duration>,
    /// Rows a second; 0 for no limit.
    pub rate: Option<u64>,
}

impl Control {
    /// What is new in it, in words.
    pub fn changes_since(&self, before: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        if self.paused != before.paused {
            changes.push(if self.paused { "paused" } else { "unpaused" }.to_owned());
        }
        if let Some(degree) = self.degree
            && self.degree != before.degree
        {
            changes.push(format!("degree {degree}"));
        }
        if let Some(hold) = self.hold
            && self.hold != before.hold
        {
            changes.push(format!("hold {}", spell_duration(hold)));
        }
        if let Some(rate) = self.rate
            && self.rate != before.rate
        {
            changes.push(if rate == 0 { "no limit on the rate".to_owned() } else { format!("{rate} rows/s") });
        }
        changes
    }
}
