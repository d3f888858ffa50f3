//! More rows, more chunks and more databases.

use crate::baseline::without_range;
use crate::compare::{Measurement, ROUNDS, compare, measure, query_text};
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

pub fn few_rows(workspace: &Workspace) {
    let purge = "DELETE FROM t WHERE @ AND n BETWEEN 1 AND 1000";
    let times = [ROWS / 2, ROWS * 5].map(|rows| {
        let dated = "UPDATE t SET n = id / 500 WHERE id % 500 = 0; CREATE INDEX t_n ON t (n)";
        workspace.build("WAL", &format!("{} {dated}", table_sql(rows)));
        let title = format!("Purge of 1,000 rows by an index, from {} million", rows / 1_000_000);
        compare(&title, ROUNDS, &["single", "rowmill"], |name| measure_change(workspace, name, purge, SUMS))[1]
    });
    println!("  ten times the table took rowmill {:.2} times as long", times[1] / times[0]);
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

pub fn start_up(workspace: &Workspace) {
    let update = "each chunk { UPDATE t SET n = 1 }";
    compare("A job on one small table, in a file with many others", ROUNDS, &["500 tables", "5000 tables"], |name| {
        let tables =
            (0..leading_number(name)).map(|i| format!("CREATE TABLE x{i} (a, b); CREATE INDEX i{i} ON x{i} (b);"));
        workspace.build("WAL", &format!("BEGIN; {} {} COMMIT", table_sql(10), tables.collect::<String>()));
        let db = workspace.fresh_copy("copy.db");
        measure(workspace.job(update, &db)).with_result_of(&db, SUMS)
    });
    workspace.build("WAL", &table_sql(10));
    compare("A step with many statements", ROUNDS, &["200 statements", "2000 statements"], |name| {
        let statements = (0..leading_number(name)).map(|i| format!("UPDATE t SET n = {i} WHERE n = -1 - {i};\n"));
        let db = workspace.fresh_copy("copy.db");
        measure(workspace.job(&format!("each chunk {{ {} }}", statements.collect::<String>()), &db))
            .with_result_of(&db, SUMS)
    });
}

fn leading_number(name: &str) -> u32 {
    name.split(' ').next().unwrap().parse().unwrap()
}
