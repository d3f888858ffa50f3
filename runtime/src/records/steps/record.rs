//! What the records say of a step.

use std::collections::BTreeMap;

use rowmill_compiler::Definition;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::program::StepProgress;
use serde::{Deserialize, Serialize};

use crate::base::{Fault, OnlinePhase};
use crate::records::encoding::Record;
use crate::records::format::Format;
use crate::records::{MoveBatchId, StepId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    #[default]
    Pending,
    /// Its chunks are planned.
    Started,
    Done,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// It has not been compiled yet.
    #[default]
    Unknown,
    Once,
    Check,
    Each,
    Move,
    Delete,
    Aggregate,
    /// An aggregate whose batches delete their rows.
    RollUp,
    Pipe,
    /// An online change that copies no table.
    Alter,
    Rebuild,
    Undo,
}

#[derive(Clone, Debug, Default)]
pub struct StepRecord {
    pub id: StepId,
    /// Drawn anew whenever the step is amended or started over, so that a process which still has the old one stops.
    pub revision: i64,
    pub name: String,
    /// The names of the steps that it comes after.
    pub waits_for: Vec<String>,
    pub kind: StepKind,
    pub definition: Definition,
    pub state: StepState,
    /// The order that its bounds are in.
    pub key_order: Option<String>,
    /// What shows whether the source's keys still name the same rows, in the engine's own form.
    pub key_fingerprint: Option<String>,
    /// The columns that the digests of its saved keys cover.
    pub digested_columns: Vec<String>,
    /// Whether those digests are of values in PostgreSQL's default output formats. In format 1, and for a table with no
    /// key, they are in the session's.
    pub has_exact_digests: bool,
    /// How far the saving of keys has come: the last key if they are saved range by range, or else the number of rows.
    pub saved_up_to: Option<Bound>,
    pub has_saved_all: bool,
    /// The type of each thing that it has stored values of, such as a column of its key.
    pub types: BTreeMap<String, String>,
    /// Present if its chunks or its saved keys leave out rows that its search did not find. These are the terms of its
    /// statement that the search had then.
    pub narrowed_by: Option<Vec<String>>,
    /// Present once an online change has been set up.
    pub phase: Option<OnlinePhase>,
    /// A digest of that change's preparation, with its table's version. Absent once some of it has been taken back.
    /// It is present too if the step has made triggers that save its changes.
    pub prepared_for: Option<String>,
    /// The file that it moves rows to, from the database's folder.
    pub archive: Option<String>,
    /// Its last batch that moved rows to that file.
    pub last_move_batch: MoveBatchId,
    /// The last wave whose gate has passed.
    pub last_gated_wave: usize,
    /// The id of the last skip that the step may end without.
    pub last_accepted_skip: i64,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
}

impl StepKind {
    pub fn is_chunked(self) -> bool {
        !matches!(self, Self::Once | Self::Check | Self::Alter)
    }

    pub fn is_online(self) -> bool {
        matches!(self, Self::Alter | Self::Rebuild)
    }

    /// Whether its batches only prepare a change that is made at its end, so that it can start over at no risk.
    pub(crate) fn changes_rows_at_end(self) -> bool {
        self == Self::Aggregate || self.is_online()
    }

    /// Whether it has a destination from its start, which must stay the same until its end.
    pub(crate) fn has_destination(self) -> bool {
        self == Self::Move
    }
}

impl StepRecord {
    /// The columns that [`read`](Self::read) needs, from records of some format.
    pub(super) fn columns(format: Format) -> String {
        let of_format_1 = "id, name, waits_for, kind, takes, does, state, walk, witness, digested, staged, ticket, \
                           gated, accepted, started_at, ended_at";
        let added = match format {
            Format::V1 => {
                "0 AS revision, 0 AS has_exact_digests, 0 AS is_saved, NULL AS types, NULL AS archive, NULL AS narrowed_by, \
                 NULL AS phase, NULL AS prepared_for"
            }
            Format::V2 => "revision, has_exact_digests, is_saved, types, archive, narrowed_by, phase, prepared_for",
        };
        format!("{of_format_1}, {added}")
    }

    pub(super) fn read(row: Record) -> Result<Self, Fault> {
        Ok(Self {
            id: row.get("id")?,
            revision: row.get("revision")?,
            name: row.get("name")?,
            waits_for: row.json("waits_for")?.unwrap_or_default(),
            kind: row.variant("kind")?,
            definition: Definition { rows: row.get("takes")?, work: row.get("does")? },
            state: row.variant("state")?,
            key_order: row.get("walk")?,
            key_fingerprint: row.get("witness")?,
            digested_columns: row.json("digested")?.unwrap_or_default(),
            has_exact_digests: row.get("has_exact_digests")?,
            saved_up_to: row.json("staged")?,
            has_saved_all: row.get("is_saved")?,
            types: row.json("types")?.unwrap_or_default(),
            narrowed_by: row.json("narrowed_by")?,
            phase: if row.get::<Option<String>>("phase")?.is_some() { Some(row.variant("phase")?) } else { None },
            prepared_for: row.get("prepared_for")?,
            archive: row.get("archive")?,
            last_move_batch: row.get("ticket")?,
            last_gated_wave: row.get("gated")?,
            last_accepted_skip: row.get("accepted")?,
            started_at: row.get("started_at")?,
            ended_at: row.get("ended_at")?,
        })
    }

    pub fn is_done(&self) -> bool {
        self.state == StepState::Done
    }

    /// Whether it may own objects that take too long, or too strong a lock, to drop along with a change of the records.
    pub fn may_have_built(&self) -> bool {
        self.phase.is_some() || self.prepared_for.is_some()
    }

    pub fn progress(&self) -> StepProgress {
        match (self.state, self.phase) {
            (StepState::Done, _) => StepProgress::Finished,
            (_, Some(OnlinePhase::CleaningUp)) => StepProgress::Switched,
            _ => StepProgress::Open,
        }
    }

    /// A step as it carries on from this record.
    pub fn resumed(&self, chunked: &ChunkedStep) -> ChunkedStep {
        let has_saved_keys = self.has_saved_all || self.state == StepState::Pending;
        chunked.as_started(self.key_order.as_deref().unwrap_or_default(), has_saved_keys)
    }

    /// Makes it as [`reset`](super::reset) will leave it.
    pub fn start_over(&mut self) {
        self.state = StepState::Pending;
        self.key_order = None;
        self.key_fingerprint = None;
        self.digested_columns.clear();
        self.types.clear();
        self.narrowed_by = None;
        self.phase = None;
        self.prepared_for = None;
    }
}

/// What every transaction reads of its step before it changes anything.
pub struct StoredProgress {
    pub revision: i64,
    pub state: StepState,
    pub last_gated_wave: usize,
    /// When the step was planned. A plan that was lost and made again may have other chunks.
    pub started_at: Option<String>,
    /// The number of the first chunk that has not ended.
    pub first_open_chunk: Option<usize>,
    pub key_fingerprint: Option<String>,
}

impl StoredProgress {
    pub(super) const QUERY: &str = "SELECT revision, state, gated, started_at, witness, \
        (SELECT min(chunk) FROM rowmill_chunk WHERE step = :1 AND state <> 'done' AND state <> 'skipped') AS first_open \
        FROM rowmill_step WHERE id = :1";

    pub(super) fn read(row: Record) -> Result<Self, Fault> {
        Ok(Self {
            revision: row.get("revision")?,
            state: row.variant("state")?,
            last_gated_wave: row.get("gated")?,
            started_at: row.get("started_at")?,
            first_open_chunk: row.get("first_open")?,
            key_fingerprint: row.get("witness")?,
        })
    }
}
