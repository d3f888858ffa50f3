//! `rowmill plan`

use rowmill_compiler::Program;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::program::dag::Node;
use rowmill_compiler::program::plan::{JobPlan, StepPlan};
use rowmill_compiler::program::script::script;
use rowmill_compiler::program::{Step, Task};
use rowmill_runtime::{Error, plan, target};
use serde_json::json;

use crate::Exit;
use crate::args::{self, PlanFormat};
use crate::job_file::JobFile;
use crate::output::error::Problem;
use crate::output::format;
use crate::output::terminal;

/// The text format shows this many chunks at either end of a step.
const ENDS: usize = 10;

pub fn plan(args: &args::Plan) -> Result<Exit, Problem> {
    let engine = target::open(&args.database.db, false)?;
    let file = JobFile::load(&args.job.file, engine.dialect())?;
    let request = file.request(&args.job);
    let compiled = plan::remainder(&*engine, &request).map_err(|error| file.source.blame(error))?;
    let (program, plan) = (&compiled.program, compiled.plan(&*engine, &request, args.format == PlanFormat::Sql)?);
    file.warn(program);
    if compiled.is_remainder() {
        terminal::say("this is what is left of the job's unfinished run");
    }
    let text = match args.format {
        PlanFormat::Text => terminal::harmless(&text(program, &plan)),
        PlanFormat::Json => format!("{:#}\n", json(program, &plan)),
        PlanFormat::Dot => dot(program, &plan),
        PlanFormat::Mermaid => mermaid(program, &plan),
        PlanFormat::Sql => {
            let full = |(name, path): (String, std::path::PathBuf)| {
                (name, std::path::absolute(&path).unwrap_or(path).display().to_string())
            };
            let attachments: Vec<_> = request.attachments(&compiled.rendered).into_iter().map(full).collect();
            let refuse = |reason: &str| {
                Error::refused(format!("this job cannot be written as a script: {reason}"), "use `rowmill run`")
            };
            if compiled.is_remainder() {
                return Err(refuse("it has an unfinished run, whose checkpoints a script would not move").into());
            }
            script(program, &plan, &attachments, &compiled.now()).map_err(|reason| refuse(&reason))?
        }
    };
    terminal::print(&text).map(|()| Exit::Finished)
}

fn kind(step: &Step) -> &'static str {
    match step.task {
        Task::Finished => "finished",
        Task::Deferred(_) => "checked and planned when it starts",
        Task::Once(_) => "once",
        Task::Check(_) => "check",
        Task::Chunked(_) => "chunked",
    }
}

fn after(program: &Program, step: usize) -> Vec<&str> {
    program.order.after(step).iter().map(|earlier| program.steps[*earlier].name.as_str()).collect()
}

fn text(program: &Program, plan: &JobPlan) -> String {
    let mut text = format!("job {}\n", program.name);
    for &index in program.order.sequence() {
        let (step, StepPlan { chunks, is_provisional }) = (&program.steps[index], &plan.steps[index]);
        let after = Some(after(program, index).join(", "))
            .filter(|after| !after.is_empty())
            .map(|after| format!(" (after {after})"));
        text += &format!("\nstep {}{}: ", step.name, after.unwrap_or_default());
        let Some(chunked) = step.chunked() else {
            text += &format!("{}\n", kind(step));
            continue;
        };
        let waves = chunks.chunk_by(|one, next| one.wave == next.wave).count();
        text += &format!(
            "{} of {} by {}, in {}\n",
            format::many(chunks.len(), "chunk"),
            chunked.keyed.table.sql(),
            chunked.order(),
            format::many(waves, "wave")
        );
        if *is_provisional {
            text += "  An earlier step changes this source, so it is planned anew when it starts.\n";
        }
        let shown = |bound: &Option<Bound>| {
            bound.as_ref().map_or("-".to_owned(), |bound| format::shortened(&bound.to_string(), 40))
        };
        let mut rows: Vec<_> = chunks
            .iter()
            .map(|chunk| {
                vec![chunk.number.to_string(), chunk.wave.to_string(), shown(&chunk.range.lo), shown(&chunk.range.hi)]
            })
            .collect();
        if rows.len() > 4 * ENDS {
            rows.splice(ENDS..rows.len() - ENDS, [vec!["...".to_owned()]]);
        }
        text += &if rows.is_empty() {
            String::new()
        } else {
            format::table("  ", &["chunk", "wave", "after", "up to"], rows)
        };
    }
    text
}

fn json(program: &Program, plan: &JobPlan) -> serde_json::Value {
    let bound = |step: &Step, bound: &Option<Bound>| {
        step.chunked()
            .zip(bound.as_ref())
            .map(|(chunked, bound)| rowmill_runtime::json::of_bound(chunked.order(), bound))
    };
    let step = |(index, (step, plan)): (usize, (&Step, &StepPlan))| {
        let chunks = plan.chunks.iter().map(|chunk| json!({"chunk": chunk.number, "wave": chunk.wave, "lo": bound(step, &chunk.range.lo), "hi": bound(step, &chunk.range.hi)}));
        let (source, key) = step
            .chunked()
            .map(|chunked| (chunked.keyed.table.sql(), chunked.order().names().collect::<Vec<_>>()))
            .unzip();
        json!({"name": step.name, "kind": kind(step), "after": after(program, index), "source": source, "key": key, "provisional": plan.is_provisional, "chunks": chunks.collect::<Vec<_>>()})
    };
    json!({"job": program.name, "steps": program.steps.iter().zip(&plan.steps).enumerate().map(step).collect::<Vec<_>>()})
}

fn label(program: &Program, plan: &JobPlan, node: Node) -> [String; 2] {
    match node {
        Node::Step(step) => [program.steps[step].name.clone(), kind(&program.steps[step]).to_owned()],
        Node::Chunk { step, chunk } => {
            let chunk = &plan.steps[step].chunks[chunk];
            [format!("chunk {}", chunk.number), terminal::harmless(&format::shortened(&chunk.range.to_string(), 60))]
        }
        Node::Barrier { step, wave } => {
            [format!("wave {wave} ends"), if program.steps[step].gate.is_some() { "gate" } else { "" }.to_owned()]
        }
    }
}

fn dot(program: &Program, plan: &JobPlan) -> String {
    let node = |(id, node): (usize, Node)| {
        let shape = ["box", "ellipse", "diamond"]
            [usize::from(matches!(node, Node::Chunk { .. })) + 2 * usize::from(matches!(node, Node::Barrier { .. }))];
        let lines = label(program, plan, node).map(|line| line.replace('\\', "\\\\").replace('"', "\\\""));
        format!("  n{id} [shape={shape}, label=\"{}\"];\n", lines.join("\\n").trim_end_matches("\\n"))
    };
    let edges = plan.dag.edges().map(|(from, to)| format!("  n{from} -> n{to};\n"));
    format!(
        "digraph \"{}\" {{\n  rankdir=LR;\n{}}}\n",
        program.name,
        plan.dag.nodes().map(node).chain(edges).collect::<String>()
    )
}

fn mermaid(program: &Program, plan: &JobPlan) -> String {
    let escape = |c: char| {
        if c.is_alphanumeric() || " _-.,".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) }
    };
    let node = |(id, node): (usize, Node)| {
        let lines = label(program, plan, node).map(|line| line.chars().map(escape).collect::<String>()).join("<br>");
        let (open, close) = match node {
            Node::Step(_) => ("[", "]"),
            Node::Chunk { .. } => ("(", ")"),
            Node::Barrier { .. } => ("{", "}"),
        };
        format!("  n{id}{open}\"{}\"{close}\n", lines.trim_end_matches("<br>"))
    };
    format!(
        "flowchart LR\n{}",
        plan.dag
            .nodes()
            .map(node)
            .chain(plan.dag.edges().map(|(from, to)| format!("  n{from} --> n{to}\n")))
            .collect::<String>()
    )
}
