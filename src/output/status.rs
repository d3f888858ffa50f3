//! How jobs stand: one line for each among many databases, or one job in detail with a map of its chunks.

use rowmill_runtime::Error;
use rowmill_runtime::status::{ChunkRecord, ChunkState, JobStatus, State, StepStatus};
use serde_json::json;

use super::{format, table};

/// The most marks on a line of a step's map, and the most lines.
const MAP_WIDTH: usize = 60;
const MAP_LINES: usize = 12;

/// One job of one database.
pub struct Entry {
    pub db: String,
    /// The error says why there is no job to show.
    pub status: Result<JobStatus, Error>,
}

impl Entry {
    pub fn json(&self) -> serde_json::Value {
        let mut object = match &self.status {
            Ok(status) => json!(status),
            Err(error) => json!({"state": null, "error": error.to_string()}),
        };
        object["db"] = self.db.as_str().into();
        object
    }

    fn overview_row(&self) -> Vec<String> {
        let db = self.db.clone();
        let status = match &self.status {
            Ok(status) => status,
            Err(error) => {
                return vec![db, String::new(), String::new(), String::new(), String::new(), error.to_string()];
            }
        };
        let chunks_done: usize = status.steps.iter().map(|step| step.chunks_done).sum();
        let chunks: usize = status.steps.iter().map(|step| step.chunks).sum();
        let note = match (&status.error, &status.waiting_for) {
            (Some(error), _) => error.clone(),
            (None, Some(reason)) => format!("waiting for {reason}"),
            (None, None) => String::new(),
        };
        vec![
            db,
            status.job.clone(),
            status.state.to_string(),
            format!("{chunks_done}/{chunks}"),
            format::number(status.rows),
            format::shortened(&note, 80),
        ]
    }
}

pub fn overview(entries: &[Entry]) -> String {
    table::render("", &["database", "job", "state", "chunks", "rows", ""], entries.iter().map(Entry::overview_row))
}

pub fn details(status: &JobStatus) -> String {
    let mut text = format!("job {}, run {}: {}", status.job, status.run, status.state);
    if let Some(run) = status.undoes {
        text += &format!(", as the undo of run {run}");
    }
    if status.processes > 1 {
        text += &format!(" in {} processes", status.processes);
    }
    text += &format!("\n  {}\n", format::pace(status.rows, status.rows_per_second, status.seconds_left));
    text += &match &status.ended_at {
        Some(end) => format!("  started {}, ended {end}\n", status.started_at),
        None => format!("  started {}\n", status.started_at),
    };
    for (name, value) in &status.parameters {
        text += &format!("  {name} = {}\n", format::shortened(value, 100));
    }
    if let Some(reason) = &status.waiting_for {
        text += &format!("  waiting for {reason}\n");
    }
    if let Some(error) = &status.error {
        text += &format!("  {error}\n");
    }
    if matches!(status.state, State::Interrupted | State::Stopped | State::Failed) {
        let command = if status.undoes.is_some() { "undo" } else { "run" };
        text += &format!("  `rowmill {command}` carries on from the checkpoints\n");
    }
    if let Some(rows) = status.saved_rows {
        text += &format!("  saved for `rowmill undo`: {}\n", format::counted(rows, "row"));
    }
    text += "\n";
    text + &table::render("  ", &["step", "state", "chunks", "rows", ""], status.steps.iter().map(step_row))
}

fn step_row(step: &StepStatus) -> Vec<String> {
    let has_chunks = step.kind.is_chunked() && step.state != State::Pending;
    let chunks = if has_chunks { format!("{}/{}", step.chunks_done, step.chunks) } else { String::new() };
    let mut notes = Vec::from_iter(step.phase.map(|phase| phase.to_string()));
    if step.skipped > 0 {
        notes.push(format!("{} skipped", format::number(step.skipped)));
    }
    if step.left_alone > 0 {
        notes.push(format!("{} left alone", format::number(step.left_alone)));
    }
    if step.partly_removed > 0 {
        notes.push(format!("{} with some children gone", format::number(step.partly_removed)));
    }
    vec![step.name.clone(), step.state.to_string(), chunks, format::number(step.rows), notes.join(", ")]
}

/// A map for each step that has chunks, and the key to their marks.
pub fn chunk_maps(status: &JobStatus) -> String {
    let mut text = String::new();
    for step in status.steps.iter().filter(|step| step.kind.is_chunked() && step.chunks > 0) {
        text += &format!("\n  {}\n{}", step.name, chunk_map(&step.chunk_records));
    }
    if !text.is_empty() {
        text += "\n  # done   > running   . pending   s skipped   ! failed\n";
    }
    text
}

/// A line for each wave, and a mark for each chunk. Where there are too many, one stands for several.
fn chunk_map(chunks: &[ChunkRecord]) -> String {
    let waves: Vec<_> = chunks.chunk_by(|one, next| one.wave == next.wave).collect();
    let waves_per_line = waves.len().div_ceil(MAP_LINES);
    let lines: Vec<_> = waves.chunks(waves_per_line).map(|waves| waves.concat()).collect();
    let chunks_per_mark = lines.iter().map(Vec::len).max().unwrap_or(1).div_ceil(MAP_WIDTH);
    let mut text = String::new();
    for line in &lines {
        let first = line[0].wave;
        let last = line[line.len() - 1].wave;
        let label = if first == last { format!("wave {first}") } else { format!("waves {first}-{last}") };
        let marks: String = line.chunks(chunks_per_mark).map(mark).collect();
        text += &format!("    {label:<18} {marks}\n");
    }
    if chunks_per_mark > 1 {
        text += &format!("    each mark is {chunks_per_mark} chunks\n");
    }
    text
}

/// The mark for several chunks is that of the one which most needs attention.
fn mark(chunks: &[ChunkRecord]) -> char {
    let marks =
        [(ChunkState::Failed, '!'), (ChunkState::Running, '>'), (ChunkState::Skipped, 's'), (ChunkState::Pending, '.')];
    for (state, mark) in marks {
        if chunks.iter().any(|chunk| chunk.state == state) {
            return mark;
        }
    }
    '#'
}
