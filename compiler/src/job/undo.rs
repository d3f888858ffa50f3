//! What an `undoable` run has saved, and the job that takes it back. That job has no file: it is made from the records.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::pacing::{Chunking, Pacing, Throttle};
use super::{Job, Step, StepAction};
use crate::base::span::{Span, Spanned};

/// How the names of the tables and functions that save changes begin. A hexadecimal number follows.
pub const UNDO_PREFIX: &str = "rowmill_undo_";
pub const BATCHES_PREFIX: &str = "rowmill_undo_batches_";

/// A table of rowmill's with an *entry* for each change to a row of one of the user's tables. This is stored as JSON, and so
/// is part of the state format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UndoLog {
    pub name: String,
    pub schema: String,
    pub table: String,
    pub columns: Vec<LoggedColumn>,
    /// The columns that name a row. With none, a row is found by all its values.
    pub key: Vec<String>,
    pub has_inserts: bool,
    pub has_updates: bool,
    pub has_deletes: bool,
    /// The names of the triggers that the table had.
    pub triggers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedColumn {
    pub name: String,
    /// Its type and collation.
    pub definition: String,
    /// If not, an entry has one value for it in place of two.
    pub is_updated: bool,
}

/// All that a run has saved.
#[derive(Clone, Debug)]
pub struct SavedChanges {
    /// The number of the run.
    pub run: i64,
    /// The schema of its records.
    pub schema: String,
    pub logs: Vec<UndoLog>,
    /// Whether it is all from one pass of one step over its source.
    pub is_from_one_pass: bool,
    /// Whether it has moved rows to another file.
    pub has_copies: bool,
}

/// A name for something that serves a job's undo, which is the same whenever `identity` is.
pub fn undo_name(identity: &str) -> String {
    format!("{UNDO_PREFIX}{:x}", xxh3_64(identity.as_bytes()))
}

/// The name of the table that lists a job's committed batches in their order, each with its entries.
pub fn batches_table(job: &str) -> String {
    format!("{BATCHES_PREFIX}{:x}", xxh3_64(job.as_bytes()))
}

impl Job {
    /// The job that takes back a run of this one. It goes as gently as any of its steps, but at any hour.
    pub fn undoing(&self, saved: SavedChanges) -> Self {
        let pacings = || self.steps.iter().map(|step| &step.pacing);
        let throttles = pacings().flat_map(|pacing| pacing.throttles.iter().copied());
        let pacing = Pacing {
            chunking: Chunking::Ways(16),
            hold: pacings().filter_map(|pacing| pacing.hold).min(),
            throttles: throttles.filter(|throttle| !matches!(throttle, Throttle::RowsPerSecond(_))).collect(),
            // A batch's rows must be back, and committed, before its copies leave the other file.
            batch_rows: if saved.has_copies { Some(1) } else { None },
            ..Pacing::default()
        };
        let step = Step {
            name: Spanned { value: "undo".to_owned(), span: Span::default() },
            after: None,
            action: StepAction::Undo(saved),
            pacing,
            gate: None,
            between_waves: None,
            throttle_while: Vec::new(),
            allows: self.steps.iter().flat_map(|step| step.allows.clone()).collect(),
            settings: Vec::new(),
            foreign_keys: None,
        };
        Self { repeatable: false, undoable: false, attachments: Vec::new(), steps: vec![step], ..self.clone() }
    }

    /// Present if this job takes back a run.
    pub fn undoes(&self) -> Option<&SavedChanges> {
        match &self.steps.first()?.action {
            StepAction::Undo(saved) => Some(saved),
            _ => None,
        }
    }
}
