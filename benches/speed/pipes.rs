//! Rows through a Python program: one that is slow for each row, and one that is cheap.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use crate::live::{APP_TABLE, Waits};
use crate::race::{Arena, Lap, median, race, table, time};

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
fn alone(arena: &Arena, input: impl Into<Stdio>) -> Lap {
    let mut python = Command::new("python3");
    python.arg(arena.path("upper.py")).stdin(input);
    time(python)
}

pub fn slow(arena: &Arena) {
    const ROWS: u64 = 7_200;
    const SECONDS_A_ROW: f64 = 0.05;
    arena.build("WAL", &table(ROWS));
    std::fs::write(arena.path("upper.py"), program(SECONDS_A_ROW)).unwrap();
    let seconds = race("7,200 rows at 50 ms each", 3, &["rowmill, degree 40"], |_| {
        let db = arena.fresh("copy.db");
        let lap = time(arena.job(&format!("{PIPE}\ndegree 40"), &db)).checked(&db, CHECK);
        assert_eq!(lap.result, format!("{ROWS} {ROWS}"));
        lap
    });
    println!(
        "  {:.1} times faster than the 360 s that the pauses alone take, one after another",
        ROWS as f64 * SECONDS_A_ROW / seconds[0]
    );
    let start = || alone(arena, Stdio::null()).seconds;
    println!("  the program takes {:.0} ms to start", median(std::iter::repeat_with(start).take(21)) * 1e3);
}

pub fn cheap(arena: &Arena) {
    arena.build("WAL", &(table(1_000_000) + APP_TABLE));
    let write_program = |name: &str| {
        let text = if name.ends_with("bulk") { BULK.to_owned() } else { program(0.0) };
        std::fs::write(arena.path("upper.py"), text).unwrap();
    };
    let mut waits = BTreeMap::<String, Waits>::new();
    race(
        "upper() of a million rows, beside a live writer",
        3,
        &["sqlite-utils", "rowmill, line by line", "rowmill, in bulk"],
        |name| {
            write_program(name);
            let db = arena.fresh("copy.db");
            let mut convert = Command::new("sqlite-utils");
            convert.arg("convert").arg(&db).args(["t", "doc", "value.upper()"]);
            let command = if name.starts_with("rowmill") { arena.job(PIPE, &db) } else { convert };
            waits.entry(name.to_owned()).or_default().during(&db, || time(command)).checked(&db, CHECK)
        },
    );
    waits.iter().for_each(|(name, waits)| waits.print(name));
    let lines = "SELECT group_concat(json_object('id', id, 'doc', doc), char(10)) FROM t";
    std::fs::write(arena.path("rows.json"), Lap::default().checked(&arena.fresh("copy.db"), lines).result).unwrap();
    race("The programs alone, over those rows in a file", 3, &["line by line", "in bulk"], |name| {
        write_program(name);
        let lap = alone(arena, std::fs::File::open(arena.path("rows.json")).unwrap());
        Lap { result: lap.result.replace(' ', ""), ..lap }
    });
}
