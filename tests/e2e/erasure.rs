//! What a job erases is gone from the file, and from rowmill's records.

use crate::support::{Scene, series};

const PURGE: &str = "source people\neach chunk { DELETE FROM people }\nchunk 40 rows";

fn scene(journal: &str) -> Scene {
    let table = "PRAGMA secure_delete = on; CREATE TABLE people (email TEXT PRIMARY KEY, n INTEGER) WITHOUT ROWID;";
    Scene::with_journal_mode(
        journal,
        &format!("{table} {} INSERT INTO people SELECT 'hidden' || i, i FROM s", series(200)),
    )
}

/// How often the addresses occur in the bytes of the database and of the files beside it.
fn traces(scene: &Scene) -> usize {
    let files =
        ["app.db", "app.db-wal", "app.db-journal"].map(|name| std::fs::read(scene.path(name)).unwrap_or_default());
    let as_json = serde_json::to_string(b"hidden").unwrap();
    let count = |text: &str| files.concat().windows(text.len()).filter(|bytes| *bytes == text.as_bytes()).count();
    count("hidden") + count(as_json.trim_matches(['[', ']']))
}

#[test]
fn purged_rows_leave_no_trace_unless_the_job_turns_that_off() {
    for journal in ["WAL", "DELETE"] {
        for more in ["", "filter once { n > 0 }"] {
            let scene = scene(journal);
            scene.step(&format!("{PURGE}\n{more}")).run("").exits(0);
            assert_eq!(traces(&scene), 0, "{journal} {more}");
        }
    }
    let scene = scene("WAL");
    scene.job(&format!("setting secure_delete = off\nstep s {{\n{PURGE}\n}}")).run("").exits(0);
    assert!(traces(&scene) > 0);
}

#[test]
fn the_log_is_emptied_while_the_application_has_the_file_open() {
    let scene = scene("WAL");
    scene.step(PURGE);
    // In a process of its own, since reading the file here would drop the locks of a connection.
    let hold = "import sqlite3, time; db = sqlite3.connect('app.db'); db.execute('SELECT * FROM people').fetchall(); \
                open('ready', 'w'); time.sleep(600)";
    let _application = crate::support::Running::start(
        std::process::Command::new("python3").args(["-c", hold]).current_dir(scene.folder.path()),
    );
    crate::support::eventually(|| scene.path("ready").exists());
    scene.run("").exits(0);
    assert!(scene.path("app.db-wal").exists());
    assert_eq!(traces(&scene), 0);
}

#[test]
fn a_finished_step_keeps_integer_bounds_and_no_others() {
    let scene = scene("WAL");
    scene.sql("CREATE TABLE ids (id INTEGER PRIMARY KEY); INSERT INTO ids SELECT n FROM people");
    scene.job(&format!(
        "step a {{\n{PURGE}\n}}\nstep b {{\nsource ids\neach chunk {{ DELETE FROM ids }}\nchunk 40 rows\n}}"
    ));
    let bounds = "SELECT step, count(*), count(hi) FROM rowmill_chunks GROUP BY step";
    scene.run("--max-chunks 2").exits(3);
    assert_eq!(scene.query(bounds), "a 5 5");
    scene.run("").exits(0);
    assert_eq!(scene.query(bounds), "a 5 0, b 5 5");
}

#[test]
fn the_keys_that_format_1_kept_go_with_its_migration() {
    let scene = crate::format_1::on_sqlite();
    let kept = "SELECT count(hi) FROM rowmill_chunks WHERE job = 'finished'";
    scene.rowmill("status finished").exits(0);
    assert_eq!((scene.query(kept).as_str(), scene.query("SELECT * FROM rowmill_format").as_str()), ("5", "1"));
    scene.rowmill("run pipe.mill").exits(0);
    assert_eq!(scene.query(kept), "0");
}

#[test]
fn an_error_that_quotes_a_row_goes_once_its_chunk_is_tried_again() {
    let scene = Scene::new(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT); INSERT INTO t VALUES (1, 'hidden');
        CREATE TRIGGER veto BEFORE DELETE ON t BEGIN SELECT json_extract('{}', old.email); END",
    );
    scene.step("source t\neach chunk { DELETE FROM t }").run("").exits(1).stderr_has("hidden");
    scene.sql("PRAGMA secure_delete = on; DROP TRIGGER veto").run("").exits(0);
    assert_eq!(traces(&scene), 0);
}

#[test]
fn analyze_keeps_no_samples_of_rows() {
    let scene = scene("WAL");
    scene.job(&format!("step a {{ once {{ ANALYZE }} }}\nstep b {{\n{PURGE}\n}}")).run("").exits(0);
    assert_eq!(
        (scene.query("SELECT stat FROM sqlite_stat1 WHERE tbl = 'people'").as_str(), traces(&scene)),
        ("200 1", 0)
    );
}
