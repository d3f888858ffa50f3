//! Online changes on SQLite.

use std::collections::BTreeMap;

use crate::baseline;
use crate::compare::{compare, measure};
use crate::live::{APP_TABLE, WriteLatencies};
use crate::statements::{INDEXES, SUMS};
use crate::workspace::{Workspace, table_sql};

const CREATE_INDEX: &str = "CREATE INDEX t_new ON t (x, g)";
const VARIANTS: [&str; 2] = ["single", "rowmill"];

pub fn online(workspace: &Workspace) {
    let times = [1, 10].map(|millions| {
        workspace.build("WAL", &(table_sql(millions * 1_000_000) + APP_TABLE));
        let title = |what: &str| format!("{what} on {millions} million rows");
        [CREATE_INDEX, "ALTER TABLE t DROP COLUMN doc"]
            .map(|ddl| compare_change(workspace, &title(ddl), ddl, &format!("alter {{ {ddl} }}")))
    });
    println!(
        "  ten times the rows took rowmill {:.1?} times as long",
        [0, 1].map(|change| times[1][change] / times[0][change])
    );

    workspace.build("WAL", &(table_sql(1_000_000) + INDEXES + APP_TABLE));
    let title = "Keeping a tenth of a million rows under two indexes";
    compare_change(workspace, title, "DELETE FROM t WHERE g >= 10", "rebuild t\nkeep { g < 10 }");
}

/// Beside the live writer. Gives rowmill's time.
fn compare_change(workspace: &Workspace, title: &str, single_statement: &str, step: &str) -> f64 {
    let mut latencies = BTreeMap::<String, WriteLatencies>::new();
    let seconds = compare(title, 3, &VARIANTS, |name| {
        let db = workspace.fresh_copy("copy.db");
        let command =
            if name == "single" { baseline::command(name, &db, single_statement) } else { workspace.step(step, &db) };
        latencies.entry(name.to_owned()).or_default().during(&db, || measure(command)).with_result_of(&db, SUMS)
    });
    for (name, latencies) in latencies {
        latencies.print(&name);
    }
    seconds[1]
}
