//! What this process has seen committed for a step. The records may be ahead of it, but never behind.

use std::collections::BTreeSet;

use crate::records::chunks::ChunkRecord;
use crate::records::steps::{StepRecord, StoredProgress};

pub struct SeenProgress {
    started_at: Option<String>,
    last_gated_wave: usize,
    /// By their numbers.
    open_chunks: BTreeSet<usize>,
}

/// Waves, gates, the order of chunks and the end of the step all depend on the first open chunk alone. A later one
/// that was lost is found when that has moved past it.
pub struct SeenSummary {
    started_at: Option<String>,
    last_gated_wave: usize,
    first_open_chunk: Option<usize>,
}

impl SeenProgress {
    pub fn new(record: &StepRecord, chunks: &[ChunkRecord]) -> Self {
        Self {
            started_at: record.started_at.clone(),
            last_gated_wave: record.last_gated_wave,
            open_chunks: chunks.iter().filter(|chunk| !chunk.state.has_ended()).map(|chunk| chunk.number).collect(),
        }
    }

    pub fn note_chunk_ended(&mut self, number: usize) {
        self.open_chunks.remove(&number);
    }

    pub fn note_gate_passed(&mut self, wave: usize) {
        self.last_gated_wave = wave;
    }

    pub fn summary(&self) -> SeenSummary {
        SeenSummary {
            started_at: self.started_at.clone(),
            last_gated_wave: self.last_gated_wave,
            first_open_chunk: self.open_chunks.first().copied(),
        }
    }
}

impl SeenSummary {
    /// Whether the records lack something that was seen committed.
    pub fn is_ahead_of(&self, stored: &StoredProgress) -> bool {
        let has_reopened_chunk = match (stored.first_open_chunk, self.first_open_chunk) {
            (Some(stored), Some(seen)) => stored < seen,
            (Some(_), None) => true,
            (None, _) => false,
        };
        stored.started_at != self.started_at || stored.last_gated_wave < self.last_gated_wave || has_reopened_chunk
    }
}
