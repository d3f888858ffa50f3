//! What `rowmill try` found out about each step.

use rowmill_runtime::trial::{ChangedColumn, Example, Sample, Trial, TriedStep};

use super::{format, table};

const VALUE_WIDTH: usize = 40;
const LINE_WIDTH: usize = 110;

pub fn text(trials: &[TriedStep]) -> String {
    let mut text = String::new();
    for TriedStep { step, trial, .. } in trials {
        text += &format!("step {}: ", step.name);
        text += &match trial {
            Trial::Untried(reason) => format!("not tried, since {reason}\n"),
            Trial::Quick => "runs in one go, within a batch's time\n".to_owned(),
            Trial::Failed(Some(range), fault) => format!("would fail in {range}: {fault}\n"),
            Trial::Failed(None, fault) => format!("would fail: {fault}\n"),
            Trial::Sampled(sample) => sample_text(sample),
        };
    }
    text + "\nEverything was rolled back. A step is tried on the rows as they are now.\n"
}

fn sample_text(sample: &Sample) -> String {
    let about = if sample.untried_rows.is_empty() { "about" } else { "at least" };
    let mut text = format!(
        "{about} {} would change, in {about} {}\n",
        format::roughly_counted(sample.estimated_rows, "row"),
        format::duration(sample.estimated_time.as_secs_f64())
    );
    text += &format!(
        "  sampled {} of about {} source rows, at {}; {} changed\n",
        format::number(sample.rows_read),
        format::roughly(sample.source_rows),
        format::counted(sample.places, "place"),
        format::counted(sample.rows_changed, "row")
    );
    if let Some(error) = sample.skips.first() {
        text += &format!("  would skip rows at {}, as for: {error}\n", format::counted(sample.skips.len(), "place"));
    }
    let in_a_run = if sample.takes_families_apart {
        "a run would remove its children first, in batches"
    } else {
        "a run would hold its locks for all that time"
    };
    for key in &sample.untried_rows {
        text += &format!(
            "  row {}: not tried, since it alone takes over a second, and {in_a_run}\n",
            format::shortened(&key.to_string(), VALUE_WIDTH)
        );
    }
    if let Some(time) = sample.slowest_row {
        text += &format!("  a single row took {}; {in_a_run}\n", format::duration(time.as_secs_f64()));
    }
    for example in &sample.examples {
        text += &example_line(example);
    }
    text + &changes_by_table(sample)
}

fn example_line(example: &Example) -> String {
    let short = |value: &dyn ToString| format::shortened(&value.to_string(), VALUE_WIDTH);
    let mut columns = Vec::new();
    for ChangedColumn { name, before, after } in &example.columns {
        columns.push(match after {
            Some(after) => format!("{name} {} -> {}", short(before), short(after)),
            None => format!("{name} {}", short(before)),
        });
    }
    let mut change = columns.join(", ");
    let is_deleted = example.columns.iter().all(|column| column.after.is_none());
    if is_deleted {
        change = format::shortened(&format!("deleted ({change})"), LINE_WIDTH);
    }
    format!("  row {}: {change}\n", short(&example.key))
}

fn changes_by_table(sample: &Sample) -> String {
    let mut rows = Vec::new();
    for (name, changes) in &sample.changes_by_table {
        let counts = [changes.inserted, changes.updated, changes.deleted];
        if counts.iter().any(|count| *count > 0.0) {
            let [inserted, updated, deleted] = counts.map(format::roughly);
            rows.push(vec![name.clone(), inserted, updated, deleted]);
        }
    }
    if rows.is_empty() {
        return String::new();
    }
    let table = table::render("    ", &["table", "inserted", "updated", "deleted"], rows);
    format!("  in all, with cascades and triggers, about:\n{table}")
}
