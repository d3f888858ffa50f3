//! What a second `run` does: resume, nothing, start anew or refuse.

use std::sync::Arc;

use rowmill_runtime::Options;

use crate::support::{INCREMENT, Scene, counters, eventually};

fn stopped(job: &str) -> Scene {
    let scene = Scene::new(&counters(30));
    scene.job(job).run("--max-chunks 1").exits(3);
    scene
}

const ADD: &str = "param by: int = 1\nstep s {\nsource t\nfilter { id > 0 }\neach chunk { UPDATE t SET n = n + {{ by }} }\nchunk 10 rows\n}";
const COUNTS: &str = "SELECT n, count(*) FROM t GROUP BY n";

#[test]
fn a_finished_job_does_nothing_unless_asked_again() {
    let scene = stopped(ADD);
    scene.run("--again").exits(0).stderr_has("resuming run 1");
    scene.run("").exits(0).stdout_has("finished already");
    scene.run_is_refused("--set by=5", "has finished, with other values");
    scene.run("--again --set by=5").exits(0);
    assert_eq!(scene.query(COUNTS), "6 30");
}

#[test]
fn layout_and_pacing_may_change_but_sql_needs_amend() {
    let scene = stopped(ADD);
    scene
        .job(&ADD.replace("UPDATE t SET", "update t -- all\n set").replace("chunk 10 rows", "chunk 2 ways\nhold 5ms"))
        .run("--max-chunks 1")
        .exits(3);
    scene.job(&ADD.replace("n + ", "n - ")).run_is_refused("", "+  UPDATE t SET n = n - 1;");
    scene.run("--amend").exits(0);
    assert_eq!(scene.query(COUNTS), "-1 10, 1 20");
}

#[test]
fn amend_keeps_to_what_is_not_done() {
    let scene = stopped(&format!("step a {{ once {{ CREATE TABLE u (a) }} }}\n{ADD}"));
    let job = scene.read("job.mill");
    scene.write("job.mill", job.replace("u (a)", "u (b)")).run_is_refused("--amend", "step `a` has finished");
    scene
        .write("job.mill", job.replace("id > 0", "id > 15"))
        .run_is_refused("--amend", "filter and destination cannot change");
    scene
        .write("job.mill", job + "step z { once { INSERT INTO u VALUES (1) } }")
        .run_matches("--amend", "UPDATE t SET n = 1; INSERT INTO u VALUES (1)");
}

#[test]
fn a_repeatable_job_finishes_the_old_run_before_it_starts_one_with_new_values() {
    let scene = stopped(&format!("repeatable\n{ADD}"));
    scene.run("--set by=10").exits(0).stderr_has("resuming run 1").stderr_has("starting run 2");
    scene.run("--set by=100 --max-chunks 1").exits(3);
    scene.run("").exits(0).never_prints("run 4");
    assert_eq!(scene.query(COUNTS), "111 30");
}

#[test]
fn only_runs_one_chunk_and_redo_runs_a_step_anew() {
    let scene = Scene::new(&counters(30));
    scene.job(&format!("step a {{\n{INCREMENT}\nchunk 10 rows\n}}\nstep b {{ once {{ UPDATE t SET v = n }} }}"));
    scene.run_is_refused("--only b", "waits for step `a`");
    scene.run_is_refused("--only a:9", "has no chunk 9");
    scene.run("--only a:2").exits(3);
    assert_eq!(scene.query("SELECT min(id), max(id) FROM t WHERE n = 1"), "11 20");
    scene.run("").exits(0);
    scene.run("--redo a --max-chunks 1").exits(3);
    scene.run("--redo a").exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n, v FROM t"), "2 2");
}

#[test]
fn the_view_shows_each_chunk() {
    let scene = stopped(&ADD.replace("chunk 10 rows", "chunk 10 rows\nwaves 1 chunk, 2 chunks"));
    let view = "SELECT job, run, step, chunk, wave, lo, hi, state, rows, attempts, ended_at GLOB '????-??-??T??:??:??.???Z', error FROM rowmill_chunks";
    assert_eq!(
        scene.query(view),
        "j 1 s 1 1 NULL 10 done 10 1 1 NULL, j 1 s 2 2 10 20 pending 0 0 NULL NULL, j 1 s 3 2 20 30 pending 0 0 NULL NULL"
    );
}

#[test]
fn forget_takes_the_tables_with_the_last_job() {
    let scene = stopped(ADD);
    scene.write("other.mill", "job other\nstep s { check { SELECT 1 WHERE 0 } }").rowmill("run other.mill").exits(0);
    scene.rowmill("forget j").exits(2).stderr_has("--force");
    scene.rowmill("forget job.mill --force").exits(0);
    assert_eq!(scene.query("SELECT DISTINCT job FROM rowmill_chunks"), "other");
    scene.rowmill("forget other").exits(0);
    assert_eq!(scene.query("SELECT name FROM sqlite_master"), "t");
    assert_eq!(std::fs::read_dir(scene.folder.path()).unwrap().count(), 3);
}

#[test]
fn records_of_a_newer_format_are_refused() {
    let scene = stopped(ADD);
    scene.sql("UPDATE rowmill_format SET version = version + 1").run_is_refused("", "a newer rowmill");
    scene.rowmill("status").exits(2).stderr_has("upgrade rowmill");
}

#[test]
fn the_journal_mode_stays_and_a_new_database_is_wal() {
    let scene = Scene::with_journal_mode("DELETE", &counters(5));
    scene.step(INCREMENT).run("").exits(0);
    assert_eq!(scene.query("PRAGMA journal_mode"), "delete");
    std::fs::remove_file(scene.path("app.db")).unwrap();
    scene.step("once { CREATE TABLE u (a) }").run("--create").exits(0);
    assert_eq!(scene.query("PRAGMA journal_mode"), "wal");
}

#[test]
fn redo_is_refused_beside_new_values_for_a_repeatable_job() {
    let scene = Scene::new(&counters(30));
    scene.job(&format!("repeatable\n{ADD}\nstep last {{ check {{ SELECT 1 WHERE 0 }} }}")).run("--only s").exits(3);
    scene.run_is_refused("--redo s --set by=100", "leave --set out");
    scene.run("--redo s --set by=1").exits(0);
    scene.run("--set by=100").exits(0);
    assert_eq!(scene.query(COUNTS), "102 30");
}

#[test]
fn a_live_run_stops_if_the_database_goes_back_to_before_its_redo() {
    let scene = stopped(ADD);
    scene.run("").exits(0);
    let db = scene.db.clone();
    let finished_once = db.back_up().unwrap();
    let restore = move || {
        if db.query("SELECT max(n) FROM t") == "2" {
            db.restore(&finished_once);
        }
        Ok(())
    };
    let ending =
        scene.run_with_commit_hook(Options { redo: Some("s".to_owned()), ..Options::default() }, Arc::new(restore));
    assert!(format!("{ending:?}").contains("no longer has this run's records"), "{ending:?}");
    scene.run("--redo s").exits(0);
    assert_eq!(scene.query(COUNTS), "2 30");
}

#[test]
fn a_reviewed_run_stops_when_a_new_schema_changes_its_sql() {
    let scene = Scene::new(&(counters(2_000) + "CREATE TABLE old_t (id INTEGER, n INTEGER, v TEXT)"));
    scene.step("source t\nmove to old_t\nthrottle 20 rows/s").rowmill("compile job.mill -o job.sql").exits(0);
    let running = scene.start("--reviewed job.sql");
    eventually(|| scene.status()["rows"].as_u64() > Some(0));
    scene.sql("BEGIN IMMEDIATE; ALTER TABLE t ADD note TEXT; ALTER TABLE old_t ADD note TEXT; COMMIT");
    running.wait().exits(1).stderr_has("no longer the reviewed SQL");
}
