//! Rows through a Python program that is slow for each row, slow to start, or cheap.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::compare::{Measurement, compare, measure, median, query_text};
use crate::live::{APP_TABLE, WriteLatencies};
use crate::workspace::{Workspace, table_sql};

const CHECK: &str = "SELECT count(*) || ' ' || sum(doc = upper(doc)) FROM t";

/// It answers line by line, and works with `reuse` and without.
fn program(seconds_to_start: f64, seconds_a_row: f64) -> String {
    let pause = if seconds_a_row > 0.0 { format!("time.sleep({seconds_a_row})") } else { String::new() };
    format!(
        r#"import json, sys, time
time.sleep({seconds_to_start})
for line in sys.stdin:
    if line == "\n":
        print(flush=True)
        continue
    row = json.loads(line)
    {pause}
    row["doc"] = row["doc"].upper()
    sys.stdout.write(json.dumps(row) + "\n")
"#
    )
}

/// What one would write by hand around a model: it starts once, and commits every 10,000 rows.
const HAND_WRITTEN_LOOP: &str = r#"import sqlite3, sys, time
time.sleep(3)
db = sqlite3.connect(sys.argv[1])
last = 0
while rows := db.execute("SELECT id, doc FROM t WHERE id > ? ORDER BY id LIMIT 10000", (last,)).fetchall():
    db.executemany("UPDATE t SET doc = ? WHERE id = ?", [(doc.upper(), id) for id, doc in rows])
    db.commit()
    last = rows[-1][0]
"#;

const PIPE: &str =
    "read { SELECT id, doc FROM t }\nthrough \"python3 upper.py\"\nwrite { UPDATE t SET doc = :doc WHERE id = :id }";

/// The program with no rowmill around it.
fn program_alone(workspace: &Workspace, input: impl Into<Stdio>) -> Measurement {
    let mut python = Command::new("python3");
    python.arg(workspace.path("upper.py")).stdin(input);
    measure(python)
}

pub fn slow(workspace: &Workspace) {
    const ROWS: u64 = 7_200;
    const SECONDS_A_ROW: f64 = 0.05;
    workspace.build("WAL", &table_sql(ROWS));
    std::fs::write(workspace.path("upper.py"), program(0.0, SECONDS_A_ROW)).unwrap();
    let seconds = compare("7,200 rows at 50 ms each", 3, &["rowmill, degree 40"], |_| {
        let db = workspace.fresh_copy("copy.db");
        let measurement = measure(workspace.job(&format!("{PIPE}\ndegree 40"), &db)).with_result_of(&db, CHECK);
        assert_eq!(measurement.result, format!("{ROWS} {ROWS}"));
        measurement
    });
    println!(
        "  {:.1} times faster than the 360 s that the pauses alone take, one after another",
        ROWS as f64 * SECONDS_A_ROW / seconds[0]
    );
    let start = || program_alone(workspace, Stdio::null()).seconds;
    println!("  the program takes {:.0} ms to start", median(std::iter::repeat_with(start).take(21)) * 1e3);
}

pub fn slow_start(workspace: &Workspace) {
    workspace.build("WAL", &table_sql(200_000));
    std::fs::write(workspace.path("upper.py"), program(3.0, 0.0)).unwrap();
    let names = ["hand-written loop", "rowmill, reuse", "rowmill"];
    compare("200,000 rows through a program that takes 3 s to start", 3, &names, |name| {
        let db = workspace.fresh_copy("copy.db");
        let mut python = Command::new("python3");
        python.args(["-c", HAND_WRITTEN_LOOP]).arg(&db);
        measure(pipe_job(workspace, name, &db).unwrap_or(python)).with_result_of(&db, CHECK)
    });
}

pub fn cheap(workspace: &Workspace) {
    workspace.build("WAL", &(table_sql(1_000_000) + APP_TABLE));
    std::fs::write(workspace.path("upper.py"), program(0.0, 0.0)).unwrap();
    let lines = "SELECT group_concat(json_object('id', id, 'doc', doc), char(10)) FROM t";
    std::fs::write(workspace.path("rows.json"), query_text(&workspace.fresh_copy("copy.db"), lines)).unwrap();
    let command = |name: &str, db: &Path| {
        let mut convert = Command::new("sqlite-utils");
        convert.arg("convert").arg(db).args(["t", "doc", "value.upper()"]);
        pipe_job(workspace, name, db).unwrap_or(convert)
    };

    compare(
        "upper() of a million rows",
        3,
        &["the program alone", "sqlite-utils", "rowmill, reuse", "rowmill"],
        |name| {
            if name == "the program alone" {
                let measurement = program_alone(workspace, std::fs::File::open(workspace.path("rows.json")).unwrap());
                let upper = measurement.result.lines().filter(|line| line.contains("USER")).count();
                return Measurement {
                    result: format!("{} {upper}", measurement.result.lines().count()),
                    ..measurement
                };
            }
            let db = workspace.fresh_copy("copy.db");
            measure(command(name, &db)).with_result_of(&db, CHECK)
        },
    );

    let mut latencies = BTreeMap::<String, WriteLatencies>::new();
    compare("The same beside a live writer", 3, &["sqlite-utils", "rowmill, reuse"], |name| {
        let db = workspace.fresh_copy("copy.db");
        let command = command(name, &db);
        latencies.entry(name.to_owned()).or_default().during(&db, || measure(command)).with_result_of(&db, CHECK)
    });
    for (name, latencies) in &latencies {
        latencies.print(name);
    }
}

/// For a variant named `rowmill`, with any clause after a comma.
fn pipe_job(workspace: &Workspace, variant: &str, db: &Path) -> Option<Command> {
    let clause = variant.strip_prefix("rowmill")?.trim_start_matches(',');
    Some(workspace.job(&format!("{PIPE}\n{clause}"), db))
}
