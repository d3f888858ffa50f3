//! The application comes first: what a run does about SQLite's one write lock, and about its log.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use crate::support::{Database, INCREMENT, Running, Scene, counters, eventually};

/// A statement whose batches never end for as long as the table `endless` has a row.
const ENDLESS: &str = "source t\neach chunk { UPDATE t SET n = n + (
    WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i FROM s, endless) SELECT count(*) FROM s) }";

/// A connection that is in the middle of a read.
fn reader_of(db: &Database) -> rusqlite::Connection {
    let reader = db.sqlite();
    reader.execute_batch("BEGIN").unwrap();
    reader.query_row("SELECT count(*) FROM sqlite_master", [], |_| Ok(())).unwrap();
    reader
}

fn is_write_locked(scene: &Scene) -> bool {
    let db = scene.db.sqlite();
    db.busy_timeout(Duration::ZERO).unwrap();
    db.execute_batch("BEGIN IMMEDIATE").is_err()
}

#[test]
fn ctrl_z_lets_go_of_the_write_lock() {
    let scene = Scene::new(&(counters(10) + "CREATE TABLE endless (a); INSERT INTO endless VALUES (1)"));
    // The system ignores Ctrl-Z in a process group that has no parent outside it.
    let mut running = Running::start(scene.step(ENDLESS).command("run job.mill").process_group(0));
    running.wait_for("s: 1 chunk");
    eventually(|| is_write_locked(&scene));
    running.send(libc::SIGTSTP);
    eventually(|| running.is_suspended());
    assert!(!is_write_locked(&scene));
    scene.sql("DELETE FROM endless");
    running.signal(libc::SIGCONT).exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

#[test]
fn a_job_waits_its_turn_after_another_and_names_it() {
    let scene = Scene::new(&(counters(10) + "CREATE TABLE endless (a); INSERT INTO endless VALUES (1)"));
    scene.write("other.mill", format!("job other\nstep s {{\n{INCREMENT}\n}}"));
    let mut first = scene.step(ENDLESS).start("");
    first.wait_for("s: 1 chunk");
    eventually(|| is_write_locked(&scene));
    let mut second = Running::start(&mut scene.command("run other.mill"));
    second.wait_for("another rowmill process");
    first.signal(libc::SIGTERM).exits(3);
    second.wait().exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

#[test]
fn a_lock_that_outlasts_the_retries_is_named_by_its_process() {
    let scene = Scene::new(&counters(10));
    scene.step(&format!("{INCREMENT}\nthrottle while {{ SELECT 1 FROM t WHERE v = 'row 1' }}\nretry 0"));
    let mut running = scene.start("");
    running.wait_for("`throttle while`");
    let application = scene.db.sqlite();
    application.execute_batch("UPDATE t SET v = 'go'; BEGIN IMMEDIATE").unwrap();
    running.wait().exits(1).stderr_has(&format!("(process {} (", std::process::id()));
}

#[test]
fn a_reader_of_the_archive_is_waited_for_with_no_lock_on_the_source() {
    for filter in ["id > 0", "id <= 10"] {
        let scene = Scene::new(&counters(30));
        scene.job(&format!(
            "attach old \"old.db\"\nstep s {{\nsource t\nfilter {{ {filter} }}\nmove to old.t\nchunk 10 rows\nretry 0\n}}"
        ));
        scene.run("--max-chunks 1").exits(3);
        let archive = Database::Sqlite(scene.path("old.db"));
        let reader = reader_of(&archive);
        let mut running = scene.start("");
        running.wait_for("to let go of");
        scene.sql("UPDATE t SET n = 7");
        drop(reader);
        running.wait().exits(0);
        assert_eq!(scene.query(&format!("SELECT count(*) FROM t WHERE {filter}")), "0");
        assert_eq!(archive.query("SELECT count(*) = count(DISTINCT id), sum(n = 0) FROM t"), "1 10");
    }
}

#[test]
fn reads_that_always_overlap_do_not_stop_a_job() {
    let scene = Scene::new(&counters(30_000));
    scene.step("source t\neach chunk { UPDATE t SET n = n + 1, v = zeroblob(3000) }\nbatch 200 rows");
    let mut reader = reader_of(&scene.db);
    let mut running = scene.start("");
    eventually(|| {
        let next = reader_of(&scene.db);
        std::thread::sleep(Duration::from_millis(20));
        drop(std::mem::replace(&mut reader, next));
        running.has_ended()
    });
    running.wait().exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

#[test]
fn throttle_wal_takes_the_place_of_the_default_limit() {
    let scene = Scene::new(&counters(20_000));
    let _reader = reader_of(&scene.db);
    scene.step("source t\neach chunk { UPDATE t SET v = zeroblob(3000) }\nbatch 500 rows\nthrottle wal 1GB");
    scene.run("--for 60s").exits(0);
    assert!(scene.path("app.db-wal").metadata().unwrap().len() > 50 << 20);
}

#[test]
fn a_batch_that_meets_big_rows_is_cut_by_its_bytes() {
    let scene = Scene::new(&counters(2_000));
    // With this hold, time alone would put all the big rows in one batch, and so in the log together.
    scene.step("source t\neach chunk { UPDATE t SET v = zeroblob(CASE WHEN id > 1980 THEN 10000000 END) }\nhold 1h\nchunk 1 ways");
    let _application = scene.db.sqlite();
    let mut running = scene.start("");
    let mut peak = 0;
    eventually(|| {
        peak = peak.max(scene.path("app.db-wal").metadata().map_or(0, |wal| wal.len()));
        running.has_ended()
    });
    running.wait().exits(0);
    assert!(peak < 150 << 20, "{peak}");
    assert_eq!(scene.query("SELECT count(*) FROM t WHERE length(v) > 0"), "20");
}

#[test]
fn a_share_of_the_time_holds_a_step_back_between_its_batches() {
    let scene = Scene::new(&counters(100_000));
    scene.step(&format!("{INCREMENT}\nthrottle 1%"));
    scene.rowmill("compile job.mill").exits(0).stdout_has("throttle 1%");
    let mut running = scene.start("");
    running.wait_for("waiting for the limit of 1% of the time");
    running.signal(libc::SIGTERM).exits(3);
    scene.step(&format!("{INCREMENT}\nthrottle 0%")).run("").exits(2);
    scene.step(&format!("{INCREMENT}\nthrottle 100%")).run("").exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}
