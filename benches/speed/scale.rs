//! More rows, more chunks and more databases.

use crate::baseline::without_range;
use crate::compare::{Measurement, compare, measure, query_text};
use crate::statements::{SUMS, UPDATE, measure_change};
use crate::workspace::{ROWS, Workspace, table_sql};

pub fn growth(workspace: &Workspace) {
    let times = [1, 5, 10].map(|factor| {
        workspace.build("WAL", &table_sql(ROWS * factor));
        let title = format!("UPDATE of {} million rows", 2 * factor);
        let medians = compare(&title, 3, &["single", "rowmill"], |name| measure_change(workspace, name, UPDATE, SUMS));
        medians[1]
    });
    println!("  ten times the rows took rowmill {:.1} times as long", times[2] / times[0]);
}

pub fn chunks(workspace: &Workspace) {
    let times = [10_000, 100_000].map(|chunks| {
        workspace.build("WAL", &table_sql(chunks * 10));
        compare(&format!("A plan of {chunks} chunks of 10 rows"), 3, &["run", "plan", "status"], |name| {
            let db = if name == "run" { workspace.fresh_copy("copy.db") } else { workspace.path("copy.db") };
            let run = workspace
                .job(&format!("each chunk {{ {} }}\nchunk 10 rows\nwaves 100 chunks", without_range(UPDATE)), &db);
            let command = match name {
                "run" => run,
                "plan" => workspace.rowmill("plan job.mill --format dot", &db),
                _ => workspace.rowmill("status --watch", &db),
            };
            measure(command).with_result_of(&db, SUMS)
        })
    });
    println!(
        "  ten times the chunks took {:.1?} times as long",
        [0, 1, 2].map(|command| times[1][command] / times[0][command])
    );
}

pub fn tenants(workspace: &Workspace) {
    workspace.build("WAL", &table_sql(50_000));
    compare("200 files of 50,000 rows", 3, &["--max-workers=1", "--max-workers=2"], |name| {
        let files: Vec<_> = (0..200).map(|tenant| workspace.fresh_copy(&format!("tenant{tenant}.db"))).collect();
        let mut command = workspace.job(&format!("each chunk {{ {} }}", without_range(UPDATE)), "tenant*.db");
        command.arg(name);
        let measurement = measure(command);
        Measurement { result: files.iter().map(|file| query_text(file, SUMS)).collect(), ..measurement }
    });
}
