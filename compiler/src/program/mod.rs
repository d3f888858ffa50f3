//! A job that has passed every check, with the SQL that will run. Only [`compile`](crate::compile()) makes one.

pub mod dag;
pub mod listing;
mod online_listing;
mod page;
pub mod plan;
pub mod script;

use crate::base::diagnostic::Diagnostic;
use crate::dialect::Dialect;
pub use crate::effects::Footprint;
use crate::generate::ChunkedStep;
pub use crate::generate::Once;
use crate::generate::online::{Build, OnlineChange};
use crate::generate::undo::Capture;
use crate::job::order::StepOrder;
use crate::job::pacing::Pacing;
use crate::job::params::Values;
use crate::job::setting::Setting;
use crate::job::{Allow, Attachment};

#[non_exhaustive]
pub struct Program {
    pub name: String,
    pub dialect: Dialect,
    pub foreign_keys: bool,
    pub is_undoable: bool,
    pub settings: Vec<Setting>,
    pub values: Values,
    /// With their paths as the job writes them.
    pub attachments: Vec<Attachment>,
    pub steps: Vec<Step>,
    pub order: StepOrder,
    pub warnings: Vec<Diagnostic>,
}

#[non_exhaustive]
pub struct Step {
    pub name: String,
    pub body: StepBody,
    /// Its action as the job has it.
    pub definition: String,
    /// Whether it has been compiled for a schema that PostgreSQL's stand-ins have shown. It is compiled again before it runs.
    pub is_foreseen: bool,
    pub foreign_keys: bool,
    pub pacing: Pacing,
    pub gate: Option<String>,
    pub between_waves: Vec<String>,
    pub throttle_while: Vec<String>,
    pub allows: Vec<Allow>,
    /// What its own SQL needs, beside the job's settings.
    pub settings: Vec<Setting>,
    pub footprint: Footprint,
    /// Present if it saves what it changes.
    pub capture: Option<Capture>,
}

/// How far an earlier round or `run` has taken a step, as far as that decides how it is compiled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StepProgress {
    #[default]
    Open,
    /// It has made an online change, and has yet to clean up.
    Switched,
    Finished,
}

pub enum StepBody {
    /// Done by an earlier `run`, and not checked again: the schema that it was written for may be gone.
    Finished,
    /// On PostgreSQL, it depends on DDL that has not run yet, and is compiled when that has.
    Deferred {
        /// For an online change that has been foreseen, the sentence that says how it is to be made.
        way: Option<&'static str>,
    },
    Once(Once),
    Check(String),
    Chunked(Box<ChunkedStep>),
    Online(Box<OnlineChange>),
    /// An online change that an earlier round has switched to. What is left of it is in the register of its objects.
    CleaningUp,
}

impl Step {
    /// The SQL of an online change would be about the stand-in.
    pub(crate) fn into_foreseen(mut self) -> Self {
        if let Some(change) = self.online() {
            self.body = StepBody::Deferred { way: Some(change.way) };
        }
        Self { is_foreseen: true, ..self }
    }

    /// Whether anything runs after each of its waves.
    pub fn has_work_after_waves(&self) -> bool {
        self.gate.is_some() || !self.between_waves.is_empty()
    }

    /// Whether it has a statement that no transaction holds.
    pub fn runs_outside_transaction(&self) -> bool {
        let is_concurrent = |build: &Build| matches!(build, Build::ConcurrentIndex { .. });
        !self.between_waves.is_empty()
            || matches!(&self.body, StepBody::Once(once) if once.outside_transaction)
            || self.online().is_some_and(|change| change.builds.iter().any(is_concurrent))
    }

    pub fn chunked(&self) -> Option<&ChunkedStep> {
        match &self.body {
            StepBody::Chunked(chunked) => Some(chunked),
            StepBody::Online(change) => change.copy.as_ref().map(|copy| &copy.step),
            _ => None,
        }
    }

    pub fn online(&self) -> Option<&OnlineChange> {
        match &self.body {
            StepBody::Online(change) => Some(change),
            _ => None,
        }
    }

    /// Whether it changes a table online, or has.
    pub fn is_online(&self) -> bool {
        matches!(self.body, StepBody::Online(_) | StepBody::CleaningUp)
    }
}
