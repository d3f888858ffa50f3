//! The graph of a job's steps and chunks, for Graphviz and for Mermaid.

use rowmill_compiler::Program;
use rowmill_compiler::program::dag::Node;
use rowmill_compiler::program::plan::JobPlan;

use super::plan::step_kind;
use super::{escape, format};

const RANGE_WIDTH: usize = 60;

/// The two lines of a node's label. The second may be empty.
fn label(program: &Program, plan: &JobPlan, node: Node) -> [String; 2] {
    match node {
        Node::Step(step) => [program.steps[step].name.clone(), step_kind(&program.steps[step]).to_owned()],
        Node::Chunk { step, chunk } => {
            let chunk = &plan.steps[step].chunks[chunk];
            let range = format::shortened(&chunk.range.to_string(), RANGE_WIDTH);
            [format!("chunk {}", chunk.number), escape::for_terminal(&range)]
        }
        Node::Barrier { step, wave } => {
            let step = &program.steps[step];
            let work = match (step.between_waves.is_empty(), step.gate.is_some()) {
                (true, false) => "",
                (true, true) => "gate",
                (false, false) => "between waves",
                (false, true) => "between waves, gate",
            };
            [format!("wave {wave} ends"), work.to_owned()]
        }
    }
}

pub fn dot(program: &Program, plan: &JobPlan) -> String {
    let mut text = format!("digraph \"{}\" {{\n  rankdir=LR;\n", program.name);
    for (id, node) in plan.dag.nodes() {
        let shape = match node {
            Node::Step(_) => "box",
            Node::Chunk { .. } => "ellipse",
            Node::Barrier { .. } => "diamond",
        };
        let label = label(program, plan, node).map(|line| escape_for_dot(&line)).join("\\n");
        text += &format!("  n{id} [shape={shape}, label=\"{}\"];\n", label.trim_end_matches("\\n"));
    }
    for (from, to) in plan.dag.edges() {
        text += &format!("  n{from} -> n{to};\n");
    }
    text + "}\n"
}

fn escape_for_dot(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"")
}

pub fn mermaid(program: &Program, plan: &JobPlan) -> String {
    let mut text = "flowchart LR\n".to_owned();
    for (id, node) in plan.dag.nodes() {
        let (open, close) = match node {
            Node::Step(_) => ("[", "]"),
            Node::Chunk { .. } => ("(", ")"),
            Node::Barrier { .. } => ("{", "}"),
        };
        let label = label(program, plan, node).map(|line| escape_for_mermaid(&line)).join("<br>");
        text += &format!("  n{id}{open}\"{}\"{close}\n", label.trim_end_matches("<br>"));
    }
    for (from, to) in plan.dag.edges() {
        text += &format!("  n{from} --> n{to}\n");
    }
    text
}

fn escape_for_mermaid(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if c.is_alphanumeric() || " _-.,".contains(c) {
            escaped.push(c);
        } else {
            escaped += &format!("#{};", u32::from(c));
        }
    }
    escaped
}
