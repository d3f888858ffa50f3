//! Lays the steps out from left to right, each after those that it waits for.

use rowmill_runtime::status::{State, StepStatus};
use serde_json::{Value, json};

use crate::output::format;

const BOX_WIDTH: usize = 156;
const BOX_HEIGHT: usize = 52;
const COLUMN_GAP: usize = 36;
const ROW_GAP: usize = 16;
/// Leaves room for the outline of the outermost boxes.
const MARGIN: usize = 1;
const NAME_WIDTH: usize = 18;

/// The top left corner of a step's box.
struct Corner {
    x: usize,
    y: usize,
}

pub fn layout(steps: &[StepStatus]) -> Value {
    let predecessors: Vec<_> = steps.iter().map(|step| predecessors(step, steps)).collect();
    let corners = corners(&predecessors);
    let mut edges = Vec::new();
    for (step, earlier_steps) in predecessors.iter().enumerate() {
        for &earlier in earlier_steps {
            edges.push(edge(&corners[earlier], &corners[step]));
        }
    }
    json!({
        "width": corners.iter().map(|corner| corner.x + BOX_WIDTH + MARGIN).max(),
        "height": corners.iter().map(|corner| corner.y + BOX_HEIGHT + MARGIN).max(),
        "box": [BOX_WIDTH, BOX_HEIGHT],
        "nodes": steps.iter().zip(&corners).map(|(step, corner)| node(step, corner)).collect::<Vec<_>>(),
        "edges": edges,
    })
}

/// The positions of the steps that a step waits for.
fn predecessors(step: &StepStatus, steps: &[StepStatus]) -> Vec<usize> {
    step.after.iter().filter_map(|name| steps.iter().position(|other| other.name == *name)).collect()
}

/// Each step stands one column to the right of its furthest predecessor, below the earlier steps of that column.
fn corners(predecessors: &[Vec<usize>]) -> Vec<Corner> {
    let steps = predecessors.len();
    let mut columns = vec![0; steps];
    // A step may wait for a later one, and no chain of them takes more rounds than there are steps.
    for _ in 0..steps {
        for (step, earlier_steps) in predecessors.iter().enumerate() {
            columns[step] = earlier_steps.iter().map(|earlier| columns[*earlier] + 1).max().unwrap_or_default();
        }
    }
    let mut corners = Vec::new();
    for (step, column) in columns.iter().enumerate() {
        let row = columns[..step].iter().filter(|other| *other == column).count();
        corners
            .push(Corner { x: MARGIN + column * (BOX_WIDTH + COLUMN_GAP), y: MARGIN + row * (BOX_HEIGHT + ROW_GAP) });
    }
    corners
}

fn node(step: &StepStatus, corner: &Corner) -> Value {
    let detail = match step.state {
        State::Finished if step.kind.is_chunked() => format::counted(step.rows, "row"),
        state => state.to_string(),
    };
    json!({
        "x": corner.x,
        "y": corner.y,
        "name": format::shortened(&step.name, NAME_WIDTH),
        "full_name": step.name,
        "detail": detail,
        "state": step.state,
    })
}

/// An SVG curve from the right side of one box to the left side of another.
fn edge(from: &Corner, to: &Corner) -> String {
    let start_x = from.x + BOX_WIDTH;
    let start_y = from.y + BOX_HEIGHT / 2;
    let end_x = to.x;
    let end_y = to.y + BOX_HEIGHT / 2;
    let bend = COLUMN_GAP / 2;
    format!("M{start_x} {start_y} C{} {start_y} {} {end_y} {end_x} {end_y}", start_x + bend, end_x - bend)
}
