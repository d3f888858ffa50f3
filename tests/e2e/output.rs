//! What reaches a terminal, a CSV file or a log stays text, and holds no password.

use std::process::Command;

use crate::support::{INCREMENT, Output, Running, Scene, counters};

/// Sets a terminal's title and then clears it, by 7-bit and 8-bit commands.
const ESCAPES: &str = "\x1b]0;owned\x07\u{9b}2J\x08\x7f";

/// Runs rowmill with both streams on a terminal. What that terminal gets is the output.
fn on_terminal(scene: &Scene, arguments: &str) -> Output {
    let rowmill = scene.command(arguments);
    let mut command = Command::new("python3");
    command.args(["-c", "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"]);
    command.arg(rowmill.get_program()).args(rowmill.get_args()).current_dir(scene.folder.path());
    Running::start(command.env("ROWMILL_DB", scene.db.target()).env("TERM", "xterm")).wait()
}

/// rowmill's own colours and progress bars use none of these.
#[track_caller]
fn assert_shown_as_text(text: &str) {
    assert!(text.contains("owned"), "{text:?}");
    for command in ["\x1b]", "\x07", "\u{9b}", "\x08", "\x7f"] {
        assert!(!text.contains(command), "{command:?} is in {text:?}");
    }
}

#[test]
fn a_csv_cell_is_never_a_formula_and_a_number_stays_one() {
    let cells = [
        ("'=1+1'", "'=1+1"),
        ("'+A1'", "'+A1"),
        ("'-2+3'", "'-2+3"),
        ("'@SUM(A1)'", "'@SUM(A1)"),
        ("'  =A1'", "'  =A1"),
        ("char(9) || 'x'", "'\tx"),
        ("char(10) || '=A1'", "\"'\n=A1\""),
        ("'＝A1'", "'＝A1"),
        ("'-inf'", "'-inf"),
        ("-5", "-5"),
        ("-2.5e-30", "-2.5e-30"),
        ("'-12.50'", "-12.50"),
        ("'a=b'", "a=b"),
        ("'a' || char(27)", "a\x1b"),
    ];
    let rows = cells.map(|(sql, _)| format!("({sql})")).join(", ");
    let scene = Scene::new(&format!("CREATE TABLE t (\"=name\"); INSERT INTO t VALUES {rows}"));
    let wanted: String = cells.iter().map(|(_, cell)| format!("{cell}\n")).collect();
    assert_eq!(scene.rowmill("query --format csv 'SELECT * FROM t'").exits(0).stdout, format!("'=name\n{wanted}"));
}

#[test]
fn no_command_passes_on_an_escape_sequence_from_the_database() {
    let scene = Scene::new(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, \"{ESCAPES}\" TEXT); CREATE TABLE old AS SELECT * FROM t;
        INSERT INTO t VALUES (1, 0, '{ESCAPES}');
        CREATE TRIGGER objects BEFORE DELETE ON t BEGIN SELECT raise(ABORT, '{ESCAPES}'); END"
    ));
    scene.step("source t\nmove to old");
    for (arguments, code) in [
        ("query 'SELECT * FROM t'", 0),
        ("query --format csv 'SELECT * FROM t'", 0),
        ("query --format json 'SELECT * FROM t'", 0),
        (&format!("query --explain 'SELECT \"{ESCAPES}\" FROM t'"), 0),
        ("compile job.mill", 0),
        ("plan job.mill --format sql", 0),
        ("try job.mill", 1),
        ("run job.mill", 1),
        ("run job.mill --log json", 1),
        ("status", 0),
        ("status --format json", 0),
    ] {
        assert_shown_as_text(&on_terminal(&scene, arguments).exits(code).stdout);
    }
    scene.rowmill("report j -o page.html").exits(0);
    assert_shown_as_text(&scene.read("page.html"));
}

#[test]
fn json_escapes_every_control_character_and_loses_none() {
    let scene = Scene::new(&format!("CREATE TABLE t (v); INSERT INTO t VALUES ('{ESCAPES}')"));
    let json = scene.rowmill("query --format json 'SELECT v FROM t'").exits(0).stdout;
    assert_shown_as_text(&json);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()[0]["v"], ESCAPES);
}

#[test]
fn no_error_passes_on_an_escape_sequence_from_a_job_an_argument_or_a_program() {
    let scene = Scene::new(&counters(3));
    let name = format!("{ESCAPES}.mill");
    scene.write(&name, format!("job j\nstep s {{ once {{ SELECT '{ESCAPES}' FROM missing }} }}"));
    scene.write("fail.sh", format!("echo '{ESCAPES}' >&2; exit 1"));
    scene.step("source t\nread { SELECT id FROM t }\nthrough \"sh fail.sh\"\nwrite { UPDATE t SET n = 1 WHERE id = :id }\nretry 0");
    for (arguments, code) in [
        (format!("compile '{name}'"), 2),
        (format!("run job.mill --log '{ESCAPES}'"), 2),
        ("run job.mill".to_owned(), 1),
    ] {
        assert_shown_as_text(&on_terminal(&scene, &arguments).exits(code).stdout);
    }
}

#[test]
fn the_report_escapes_markup_in_errors() {
    let scene = Scene::new(
        &(counters(1) + "CREATE TRIGGER objects BEFORE UPDATE ON t BEGIN SELECT raise(ABORT, '\"><script>'); END"),
    );
    scene.step(INCREMENT).run("").exits(1);
    scene.rowmill("report j -o page.html").exits(0);
    let page = scene.read("page.html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
}

#[test]
fn a_password_is_not_shown_however_and_wherever_it_is_written() {
    let scene = Scene::new("");
    scene.step("once { SELECT 1 }");
    // No server is behind this folder, and the folder is the test's own.
    let host = format!("host={}", scene.folder.path().display());
    for db in [
        format!("{host} password=swordfish@1"),
        format!("{host} password = 'a swordfish'"),
        format!("{host} password=sword*swordfish"),
        "Server=db;Pwd=swordfish".to_owned(),
        "ann:swordfish@db/shop".to_owned(),
        "postgres:/ann:swordfish@db/shop".to_owned(),
        "mysql://ann:swordfish@db/shop".to_owned(),
        format!("postgres://ann:swordfish\x1b@/shop?{host}"),
        format!("postgres:///shop?{host}&password=a&swordfish=b"),
        format!("postgres:///shop?{host}&sslpassword=swordfish"),
    ] {
        let quoted = shell_words::quote(&db);
        for arguments in [
            format!("run job.mill --db {quoted}"),
            format!("run job.mill --db={quoted} --log json"),
            format!("run {quoted} --log json"),
            format!("run job.mill {quoted}"),
            format!("run job.mill --degree={quoted}"),
            format!("status --db {quoted} --db {quoted}x --format json"),
            format!("status {quoted}"),
        ] {
            scene.rowmill(&arguments).exits(2).never_prints("swordfish");
        }
        for arguments in ["run job.mill", "run job.mill --log json", "compile job.mill", "status", "run"] {
            Running::start(scene.command(arguments).env("ROWMILL_DB", &db)).wait().exits(2).never_prints("swordfish");
        }
    }
    for unquoted in ["host=db password= swordfish", "postgres://ann:a swordfish@db/shop"] {
        scene.rowmill(&format!("status --db {unquoted} more")).exits(2).never_prints("swordfish");
    }
}
