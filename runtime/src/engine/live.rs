//! How a live run is seen and steered from other processes. None of this is progress, and none outlives the run.

use std::time::Duration;

use rowmill_compiler::job::pacing::spell_duration;
use serde::{Deserialize, Serialize};

use crate::base::Progress;

pub trait Heartbeat: Send {
    /// Says how the run is doing, and gives what is asked of it if that can be read.
    fn exchange(&mut self, live: &LiveStatus) -> Option<Control>;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LiveStatus {
    pub control: Control,
    pub waiting: Option<String>,
    /// Whether the wait is for a throttle or a window.
    pub is_throttled: bool,
    pub progress: Vec<Progress>,
    /// The steps and chunks that workers have in hand.
    pub running: Vec<(String, usize)>,
}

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
    pub fn changes(&self, before: &Self) -> Vec<String> {
        let paused = (self.paused != before.paused).then(|| if self.paused { "paused" } else { "unpaused" }.to_owned());
        let degree = self.degree.filter(|_| self.degree != before.degree).map(|degree| format!("degree {degree}"));
        let hold = self.hold.filter(|_| self.hold != before.hold).map(|hold| format!("hold {}", spell_duration(hold)));
        let rate = self
            .rate
            .filter(|_| self.rate != before.rate)
            .map(|rate| if rate == 0 { "no limit on the rate".to_owned() } else { format!("{rate} rows/s") });
        [paused, degree, hold, rate].into_iter().flatten().collect()
    }
}
