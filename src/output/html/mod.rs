//! The page of `rowmill report`. It has no script and loads nothing, and the template escapes every value.

mod graph;
mod timeline;

use minijinja::{AutoEscape, Environment, Value};
use rowmill_compiler::catalog::key::KeyRange;
use rowmill_runtime::Error;
use rowmill_runtime::status::{ChunkRecord, JobStatus, StepStatus};
use serde_json::json;

use crate::output::format;
use crate::output::terminal;

/// The most skipped rows, and the most retried chunks, that a step lists.
const LISTED: usize = 200;

fn seconds(time: Option<&String>) -> Option<f64> {
    Some(time?.parse::<jiff::Timestamp>().ok()?.as_millisecond() as f64 / 1e3)
}

fn took(start: Option<&String>, end: Option<&String>) -> Option<String> {
    Some(format::duration(seconds(end)? - seconds(start)?))
}

pub fn page(db: &str, status: &JobStatus) -> Result<String, Error> {
    let chunks = || status.steps.iter().filter(|step| step.kind.is_chunked()).flat_map(|step| &step.chunk_records);
    let context = json!({
        "db": db,
        "job": status,
        "took": took(Some(&status.started_at), status.ended_at.as_ref()),
        "chunks": chunks().count(),
        "chunks_done": status.steps.iter().filter(|step| step.kind.is_chunked()).map(|step| step.chunks_done).sum::<usize>(),
        "faults": status.steps.iter().flat_map(|step| &step.chunk_records).map(|chunk| chunk.faults).sum::<u64>(),
        "skipped": status.steps.iter().map(|step| step.skipped).sum::<usize>(),
        "graph": graph::layout(&status.steps),
        "steps": status.steps.iter().map(step).collect::<Vec<_>>(),
    });
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.add_filter("grouped", |number: u64| format::count(number));
    let page = environment.render_str(include_str!("page.html"), Value::from(minijinja::value::Serde(&context)));
    page.map(|page| terminal::harmless(&page))
        .map_err(|error| Error::refused(format!("cannot make the page: {error}"), "this is a bug in rowmill"))
}

/// A finished step keeps no keys other than integers, and a `once` step has none.
fn keys(chunk: &ChunkRecord) -> String {
    if chunk.range == KeyRange::default() { "no keys recorded".to_owned() } else { chunk.range.to_string() }
}

fn step(step: &StepStatus) -> serde_json::Value {
    let troubled: Vec<_> = step.chunk_records.iter().filter(|chunk| chunk.faults > 0).collect();
    let retries = troubled.iter().take(LISTED).map(|chunk| json!({"chunk": chunk.number, "keys": keys(chunk), "faults": chunk.faults, "state": chunk.state, "error": chunk.error}));
    let skips = step.skips.iter().take(LISTED).map(|skip| json!({"chunk": skip.chunk, "key": format::shortened(&format::plain(&skip.key), 200), "error": skip.error}));
    json!({
        "status": step,
        "is_chunked": step.kind.is_chunked(),
        "took": took(step.started_at.as_ref(), step.ended_at.as_ref()),
        "waves": step.chunk_records.last().map_or(0, |last| last.wave),
        "definition": step.definition,
        "timeline": timeline::layout(&step.chunk_records, &step.skips).filter(|_| step.kind.is_chunked()),
        "retries": retries.collect::<Vec<_>>(),
        "troubled": troubled.len(),
        "skips": skips.collect::<Vec<_>>(),
    })
}
