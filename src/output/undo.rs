//! What `undo --dry-run` shows.

use rowmill_runtime::undo::{ChangeKind, Changes, Preview, Sample};

use super::{format, table};

const VALUE_WIDTH: usize = 24;

pub fn preview(job: &str, preview: &Preview) -> String {
    let run = preview.run;
    if preview.changes.is_empty() && !preview.has_copies {
        return format!("nothing is left to undo of run {run} of job {job}\n");
    }
    let mut text =
        format!("an undo of run {run} of job {job} would do this, but for the rows that someone has changed since:\n");
    text.extend(preview.changes.iter().map(changes));
    if preview.has_copies {
        text += "\nremove the copies of the moved rows from their archive\n";
    }
    text
}

fn changes(changes: &Changes) -> String {
    let (rows, table) = (format::counted(changes.count, "row"), &changes.table);
    let what = match changes.kind {
        ChangeKind::Inserted => format!("remove {rows} from {table}"),
        ChangeKind::Updated => format!("take back {} in {table}", format::counted(changes.count, "update")),
        ChangeKind::Deleted => format!("put {rows} back into {table}"),
    };
    let heading: Vec<_> = changes.columns.iter().map(String::as_str).collect();
    format!("\n{what}, such as:\n{}", table::render("  ", &heading, changes.samples.iter().map(cells)))
}

fn cells(sample: &Sample) -> Vec<String> {
    let shown = |value| format::shortened(&format::value(value), VALUE_WIDTH);
    let cell = |(before, after)| {
        if before == after { shown(before) } else { format!("{} -> {}", shown(after), shown(before)) }
    };
    sample.before.iter().zip(&sample.after).map(cell).collect()
}
