//! Rows through a Python program: one that is slow for each row, and one that is cheap.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use crate::compare::{Measurement, compare, measure, median, query_text};
use crate::live::{APP_TABLE, WriteLatencies};
use crate::workspace::{Workspace, table_sql};

const CHECK: &str = "SELECT count(*) || ' ' || sum(doc = upper(doc)) FROM t";

fn program(seconds_a_row: f64) -> String {
    let pause = if seconds_a_row > 0.0 { format!("    time.sleep({seconds_a_row})\n") } else { String::new() };
    format!(
        "import json, sys, time\nfor line in sys.stdin:\n    row = json.loads(line)\n{pause}    row['doc'] = row['doc'].upper()\n    sys.stdout.write(json.dumps(row) + '\\n')\n"
    )
}

/// The same, with one call to parse and one to print.
const BULK: &str = r#"import json, sys
rows = json.loads("[" + ",".join(sys.stdin) + "]")
text = json.encoder.encode_basestring
sys.stdout.write("".join([f'{{"id":{row["id"]},"doc":{text(row["doc"].upper())}}}\n' for row in rows]))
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
    std::fs::write(workspace.path("upper.py"), program(SECONDS_A_ROW)).unwrap();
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

pub fn cheap(workspace: &Workspace) {
    workspace.build("WAL", &(table_sql(1_000_000) + APP_TABLE));
    let write_program = |name: &str| {
        let text = if name.ends_with("bulk") { BULK.to_owned() } else { program(0.0) };
        std::fs::write(workspace.path("upper.py"), text).unwrap();
    };
    let mut latencies = BTreeMap::<String, WriteLatencies>::new();
    compare(
        "upper() of a million rows, beside a live writer",
        3,
        &["sqlite-utils", "rowmill, line by line", "rowmill, in bulk"],
        |name| {
            write_program(name);
            let db = workspace.fresh_copy("copy.db");
            let mut convert = Command::new("sqlite-utils");
            convert.arg("convert").arg(&db).args(["t", "doc", "value.upper()"]);
            let command = if name.starts_with("rowmill") { workspace.job(PIPE, &db) } else { convert };
            latencies.entry(name.to_owned()).or_default().during(&db, || measure(command)).with_result_of(&db, CHECK)
        },
    );
    for (name, latencies) in &latencies {
        latencies.print(name);
    }
    let lines = "SELECT group_concat(json_object('id', id, 'doc', doc), char(10)) FROM t";
    std::fs::write(workspace.path("rows.json"), query_text(&workspace.fresh_copy("copy.db"), lines)).unwrap();
    compare("The programs alone, over those rows in a file", 3, &["line by line", "in bulk"], |name| {
        write_program(name);
        let measurement = program_alone(workspace, std::fs::File::open(workspace.path("rows.json")).unwrap());
        Measurement { result: measurement.result.replace(' ', ""), ..measurement }
    });
}
