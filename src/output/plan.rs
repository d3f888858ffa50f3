//! A job's steps and their chunks, as text and as JSON.

use rowmill_compiler::Program;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::{ChunkedStep, Once};
use rowmill_compiler::program::plan::{Chunk, JobPlan, StepPlan};
use rowmill_compiler::program::{Step, StepBody};
use serde_json::{Value, json};

use super::{format, table};

/// The text lists every chunk of a step up to this many.
const MOST_LISTED: usize = 40;
/// Of more, it lists this many at either end.
const LISTED_AT_EACH_END: usize = 10;
const BOUND_WIDTH: usize = 40;

pub fn step_kind(step: &Step) -> &'static str {
    match step.body {
        StepBody::Finished => "finished",
        StepBody::Deferred { way: None } => "checked and planned when it starts",
        StepBody::Once(Once { is_quick: true, .. }) => "at once",
        StepBody::Once(_) => "once",
        StepBody::Check(_) => "check",
        StepBody::Chunked(_) => "chunked",
        StepBody::Online(_) | StepBody::Deferred { .. } => "online",
        StepBody::CleaningUp => "cleaning up",
    }
}

/// The names of the steps that a step waits for.
fn predecessors(program: &Program, step: usize) -> Vec<&str> {
    program.order.after(step).iter().map(|earlier| program.steps[*earlier].name.as_str()).collect()
}

pub fn text(program: &Program, plan: &JobPlan) -> String {
    let mut text = format!("job {}\n", program.name);
    for &index in program.order.sequence() {
        let step = &program.steps[index];
        text += &format!("\nstep {}", step.name);
        let predecessors = predecessors(program, index);
        if !predecessors.is_empty() {
            text += &format!(" (after {})", predecessors.join(", "));
        }
        text += ": ";
        text += &match &plan.steps[index].chunked {
            Some(chunked) => chunked_step_text(chunked, &plan.steps[index]),
            None => format!("{}\n{}", step_kind(step), sentences(&plan.steps[index])),
        };
    }
    text
}

fn chunked_step_text(chunked: &ChunkedStep, plan: &StepPlan) -> String {
    let waves = plan.chunks.chunk_by(|one, next| one.wave == next.wave).count();
    let mut text = format!(
        "{} of {} by {}, in {}\n",
        format::counted(plan.chunks.len(), "chunk"),
        chunked.keyed.table.sql(),
        chunked.order(),
        format::counted(waves, "wave")
    );
    if plan.is_provisional {
        text += "  An earlier step changes this source, so it is planned anew when it starts.\n";
    }
    text += &sentences(plan);
    let mut headings = vec!["chunk", "wave", "after", "up to"];
    if plan.chunks.iter().any(|chunk| chunk.range.place().is_some()) {
        headings.push("in");
    }
    let mut rows: Vec<_> = plan.chunks.iter().map(chunk_row).collect();
    if rows.len() > MOST_LISTED {
        rows.splice(LISTED_AT_EACH_END..rows.len() - LISTED_AT_EACH_END, [vec!["...".to_owned()]]);
    }
    if !rows.is_empty() {
        text += &table::render("  ", &headings, rows);
    }
    text
}

fn sentences(plan: &StepPlan) -> String {
    plan.approach.iter().map(|sentence| format!("  {sentence}\n")).collect()
}

fn chunk_row(chunk: &Chunk) -> Vec<String> {
    let cell = |bound: &Option<Bound>| match bound {
        Some(bound) => format::shortened(&bound.to_string(), BOUND_WIDTH),
        None => "-".to_owned(),
    };
    let mut cells =
        vec![chunk.number.to_string(), chunk.wave.to_string(), cell(&chunk.range.lo), cell(&chunk.range.hi)];
    cells.extend(chunk.range.place());
    cells
}

pub fn json(program: &Program, plan: &JobPlan) -> String {
    let steps: Vec<_> = plan.steps.iter().enumerate().map(|(index, plan)| step_json(program, index, plan)).collect();
    format!("{:#}\n", json!({"job": program.name, "steps": steps}))
}

fn step_json(program: &Program, index: usize, plan: &StepPlan) -> Value {
    let step = &program.steps[index];
    json!({
        "name": step.name,
        "kind": step_kind(step),
        "after": predecessors(program, index),
        "source": step.chunked().map(|chunked| chunked.keyed.table.sql()),
        "key": plan.chunked.as_ref().map(|chunked| chunked.order().names().collect::<Vec<_>>()),
        "approach": plan.approach,
        "provisional": plan.is_provisional,
        "chunks": plan.chunks.iter().map(|chunk| chunk_json(plan, chunk)).collect::<Vec<_>>(),
    })
}

fn chunk_json(plan: &StepPlan, chunk: &Chunk) -> Value {
    let bound =
        |bound: &Option<Bound>| Some(rowmill_runtime::json::of_bound(plan.chunked.as_ref()?.order(), bound.as_ref()?));
    let mut json =
        json!({"chunk": chunk.number, "wave": chunk.wave, "lo": bound(&chunk.range.lo), "hi": bound(&chunk.range.hi)});
    if let Some(partition) = &chunk.range.partition {
        json["partition"] = json!(partition.name);
    }
    if let Some(shard) = &chunk.range.shard {
        json["shard"] = json!(shard.id);
    }
    json
}
