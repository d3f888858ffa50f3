//! The page of `rowmill report`. It has no script and loads nothing, and the template escapes every value.

mod axis;
mod graph;
mod timeline;

use minijinja::{AutoEscape, Environment};
use rowmill_runtime::Error;
use rowmill_runtime::status::{ChunkRecord, JobStatus, Skip, StepStatus};
use serde_json::{Value, json};

use self::timeline::{key_range_text, seconds};
use super::{escape, format};

/// The most skipped rows, and the most retried chunks, that a step lists.
const MOST_LISTED: usize = 200;
const KEY_WIDTH: usize = 200;

pub fn page(db: &str, status: &JobStatus) -> Result<String, Error> {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.add_filter("grouped", |number: u64| format::number(number));
    let context = minijinja::Value::from(minijinja::value::Serde(&job_context(db, status)));
    match environment.render_str(include_str!("page.html"), context) {
        Ok(page) => Ok(escape::for_terminal(&page)),
        Err(error) => Err(Error::refused(format!("cannot make the page: {error}"), "this is a bug in rowmill")),
    }
}

fn job_context(db: &str, status: &JobStatus) -> Value {
    let steps = &status.steps;
    let chunked_steps = || steps.iter().filter(|step| step.kind.is_chunked());
    json!({
        "db": db,
        "job": status,
        "took": time_between(Some(&status.started_at), status.ended_at.as_deref()),
        "chunks": chunked_steps().map(|step| step.chunk_records.len()).sum::<usize>(),
        "chunks_done": chunked_steps().map(|step| step.chunks_done).sum::<usize>(),
        "faults": steps.iter().flat_map(|step| &step.chunk_records).map(|chunk| chunk.faults).sum::<u64>(),
        "skipped": steps.iter().map(|step| step.skipped).sum::<usize>(),
        "graph": graph::layout(steps),
        "steps": steps.iter().map(step_context).collect::<Vec<_>>(),
    })
}

fn step_context(step: &StepStatus) -> Value {
    let with_faults: Vec<_> = step.chunk_records.iter().filter(|chunk| chunk.faults > 0).collect();
    let timeline = if step.kind.is_chunked() { timeline::layout(&step.chunk_records, &step.skips) } else { None };
    json!({
        "status": step,
        "is_chunked": step.kind.is_chunked(),
        "took": time_between(step.started_at.as_deref(), step.ended_at.as_deref()),
        "waves": step.chunk_records.last().map_or(0, |last| last.wave),
        "definition": step.definition,
        "timeline": timeline,
        "retries": with_faults.iter().copied().take(MOST_LISTED).map(retry_context).collect::<Vec<_>>(),
        "chunks_with_faults": with_faults.len(),
        "skips": step.skips.iter().take(MOST_LISTED).map(skip_context).collect::<Vec<_>>(),
    })
}

fn retry_context(chunk: &ChunkRecord) -> Value {
    json!({
        "chunk": chunk.number,
        "keys": key_range_text(chunk),
        "faults": chunk.faults,
        "state": chunk.state,
        "error": chunk.error,
    })
}

fn skip_context(skip: &Skip) -> Value {
    json!({"chunk": skip.chunk, "key": format::shortened(&format::value(&skip.key), KEY_WIDTH), "error": skip.error})
}

fn time_between(start: Option<&str>, end: Option<&str>) -> Option<String> {
    Some(format::duration(seconds(end?)? - seconds(start?)?))
}
