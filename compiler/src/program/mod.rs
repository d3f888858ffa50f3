//! A job that has passed every check, with the SQL that will run. Only [`compile`](crate::compile()) makes one.

pub mod dag;
pub mod listing;
mod page;
pub mod plan;
pub mod script;

use crate::base::diagnostic::Diagnostic;
use crate::dialect::Dialect;
pub use crate::effects::Footprint;
use crate::generate::ChunkedStep;
pub use crate::generate::Once;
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
    pub pacing: Pacing,
    pub gate: Option<String>,
    pub between_waves: Vec<String>,
    pub throttle_while: Vec<String>,
    pub allows: Vec<Allow>,
    /// What its own SQL needs, beside the job's settings.
    pub settings: Vec<Setting>,
    pub footprint: Footprint,
}

pub enum StepBody {
    /// Done by an earlier `run`, and not checked again: the schema that it was written for may be gone.
    Finished,
    /// On PostgreSQL, it depends on DDL that has not run yet, and is checked when that has. With its definition.
    Deferred(String),
    Once(Once),
    Check(String),
    Chunked(Box<ChunkedStep>),
}

impl Step {
    /// Whether anything runs after each of its waves.
    pub fn has_work_after_waves(&self) -> bool {
        self.gate.is_some() || !self.between_waves.is_empty()
    }

    /// Whether it has a statement that no transaction holds.
    pub fn runs_outside_transaction(&self) -> bool {
        !self.between_waves.is_empty() || matches!(&self.body, StepBody::Once(once) if once.outside_transaction)
    }

    pub fn chunked(&self) -> Option<&ChunkedStep> {
        match &self.body {
            StepBody::Chunked(chunked) => Some(chunked),
            _ => None,
        }
    }
}
