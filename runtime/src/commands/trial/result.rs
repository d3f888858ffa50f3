//! What trying a step has shown.

use std::collections::BTreeMap;
use std::time::Duration;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange};

use crate::base::Fault;

pub enum Trial {
    /// With the reason.
    Untried(String),
    /// With the keys of the batch, if one was being tried.
    Failed(Option<KeyRange>, Fault),
    /// A `once` step that is quick enough to be repeated before each sample of the steps after it.
    Quick,
    Sampled(Sample),
}

#[derive(Default)]
pub struct Sample {
    /// At how many places across the source a batch was tried.
    pub places: usize,
    pub rows_read: u64,
    pub rows_changed: u64,
    pub examples: Vec<Example>,
    /// The errors at places where `on error` would skip something.
    pub skips: Vec<String>,
    /// The rows that were given up, since each took too long by itself.
    pub untried_rows: Vec<Bound>,
    /// The time of the slowest of the other rows, if that is far more than a batch should take.
    pub slowest_row: Option<Duration>,
    /// Whether a run removes the children of a slow row first, in batches.
    pub takes_families_apart: bool,
    /// This and the rest are estimates for the whole step.
    pub changes_by_table: BTreeMap<String, EstimatedChanges>,
    pub source_rows: f64,
    pub estimated_rows: f64,
    pub estimated_time: Duration,
}

#[derive(Default)]
pub struct EstimatedChanges {
    pub inserted: f64,
    pub updated: f64,
    pub deleted: f64,
}

/// A source row that has changed.
pub struct Example {
    pub key: Bound,
    pub columns: Vec<ChangedColumn>,
}

pub struct ChangedColumn {
    pub name: String,
    pub before: Value,
    /// Absent if the row was deleted.
    pub after: Option<Value>,
}

impl EstimatedChanges {
    pub(super) fn scale(&mut self, factor: f64) {
        self.inserted *= factor;
        self.updated *= factor;
        self.deleted *= factor;
    }
}
