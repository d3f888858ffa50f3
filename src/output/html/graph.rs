//! Lays the steps out from left to right, each after those that it waits for.

use rowmill_runtime::status::{State, StepStatus};
use serde_json::{Value, json};

use crate::output::format;

const WIDTH: usize = 156;
const HEIGHT: usize = 52;
const GAP: (usize, usize) = (36, 16);

pub fn layout(steps: &[StepStatus]) -> Value {
    let earlier: Vec<Vec<usize>> = steps
        .iter()
        .map(|step| step.after.iter().filter_map(|name| steps.iter().position(|other| other.name == *name)).collect())
        .collect();
    let mut columns = vec![0; steps.len()];
    for _ in steps {
        (0..steps.len()).for_each(|step| {
            columns[step] = earlier[step].iter().map(|earlier| columns[*earlier] + 1).max().unwrap_or_default()
        });
    }
    let row = |step: usize| columns[..step].iter().filter(|column| **column == columns[step]).count();
    let places: Vec<_> =
        (0..steps.len()).map(|step| (1 + columns[step] * (WIDTH + GAP.0), 1 + row(step) * (HEIGHT + GAP.1))).collect();
    let node = |(step, (x, y)): (&StepStatus, &(usize, usize))| {
        let detail = match step.state {
            State::Finished if step.kind.is_chunked() => format::many(step.rows, "row"),
            state => state.to_string(),
        };
        json!({"x": x, "y": y, "name": format::shortened(&step.name, 18), "full_name": step.name, "detail": detail, "state": step.state})
    };
    let edge = |from: usize, to: usize| {
        let ((x1, y1), (x2, y2)) = (places[from], places[to]);
        let (x1, y1, y2) = (x1 + WIDTH, y1 + HEIGHT / 2, y2 + HEIGHT / 2);
        format!("M{x1} {y1} C{0} {y1} {1} {y2} {x2} {y2}", x1 + GAP.0 / 2, x2 - GAP.0 / 2)
    };
    json!({
        "width": places.iter().map(|(x, _)| x + WIDTH + 1).max(),
        "height": places.iter().map(|(_, y)| y + HEIGHT + 1).max(),
        "box": [WIDTH, HEIGHT],
        "nodes": steps.iter().zip(&places).map(node).collect::<Vec<_>>(),
        "edges": earlier.iter().enumerate().flat_map(|(to, earlier)| earlier.iter().map(move |from| edge(*from, to))).collect::<Vec<_>>(),
    })
}
