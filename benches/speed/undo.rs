//! What `undoable` costs a job, and what taking that back costs.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::baseline::without_range;
use crate::compare::{Measurement, compare, measure, query_text};
use crate::live::{APP_TABLE, WriteLatencies};
use crate::statements::{DELETE, INDEXES, SUMS, UPDATE};
use crate::workspace::{ROWS, Workspace, table_sql};

/// An undo works on the copy that the variant before it has left.
pub const VARIANTS: [&str; 3] = ["plain", "undoable", "undo"];

/// The command of one of those for a statement.
pub fn command(workspace: &Workspace, variant: &str, sql: &str, db: impl AsRef<Path>) -> Command {
    let clause = if variant == "plain" { "" } else { "undoable" };
    let job = format!("job bench\n{clause}\nstep s {{\nsource t\neach chunk {{ {sql} }}\n}}\n");
    std::fs::write(workspace.path("job.mill"), job).unwrap();
    workspace.rowmill(if variant == "undo" { "undo bench" } else { "run job.mill" }, db)
}

/// Compares the variants. `run` gives the sums of the table as its result, and `before` are those that an undo must leave.
pub fn compare_with_undo(title: &str, before: &str, mut run: impl FnMut(&str) -> Measurement) {
    let mut of_job = String::new();
    let seconds = compare(title, 3, &VARIANTS, |variant| {
        let measurement = run(variant);
        if variant == "undo" {
            assert_eq!(measurement.result, before);
        } else {
            of_job.clone_from(&measurement.result);
        }
        Measurement { result: of_job.clone(), ..measurement }
    });
    println!("  the undo takes {:.2} times the undoable run", seconds[2] / seconds[1]);
}

pub fn undo(workspace: &Workspace) {
    for (title, rows, more, sql, has_writer) in [
        ("UPDATE of every row", ROWS, "", UPDATE, false),
        ("UPDATE of every row, beside a live writer", ROWS, "", UPDATE, true),
        ("DELETE of half of 400,000 rows under two indexes", 400_000, INDEXES, DELETE, false),
    ] {
        workspace.build("WAL", &(table_sql(rows) + more + APP_TABLE));
        let original = workspace.path("original.db");
        let size = |db: &Path| db.metadata().unwrap().len() as f64;
        let mut latencies = BTreeMap::<String, WriteLatencies>::new();
        let mut growth = BTreeMap::new();
        compare_with_undo(title, &query_text(&original, SUMS), |variant| {
            let db = if variant == "undo" { workspace.path("copy.db") } else { workspace.fresh_copy("copy.db") };
            let work = || measure(command(workspace, variant, &without_range(sql), &db));
            let measurement =
                if has_writer { latencies.entry(variant.to_owned()).or_default().during(&db, work) } else { work() };
            growth.insert(variant.to_owned(), size(&db) - size(&original));
            measurement.with_result_of(&db, SUMS)
        });
        for (variant, latencies) in latencies {
            latencies.print(&variant);
        }
        if sql == UPDATE {
            println!("  {:.1} bytes are saved for each row", (growth["undoable"] - growth["plain"]) / rows as f64);
        }
    }
}
