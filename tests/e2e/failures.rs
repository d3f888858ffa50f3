//! Checks, gates, retries and skips.

use crate::support::{INCREMENT, Scene, counters, eventually};

const FAILS_ON_BAD_ROWS: &str =
    "source t\neach chunk { UPDATE t SET n = iif(v = 'bad', NULL, n + 1) }\nchunk 25 rows\n";
const NEXT_STEP: &str = "step next { once { UPDATE t SET v = 'next' WHERE id = 1 } }";

fn with_bad_rows(policy: &str) -> Scene {
    let scene = Scene::new(&(counters(100) + "UPDATE t SET v = 'bad' WHERE id IN (30, 31, 75)"));
    scene.job(&format!("step s {{\n{FAILS_ON_BAD_ROWS}{policy}\n}}\n{NEXT_STEP}"));
    scene
}

#[test]
fn a_failure_says_where_what_is_committed_and_how_to_go_on() {
    let scene = with_bad_rows("batch 1 rows");
    let output = scene.run("").exits(1);
    crate::support::snapshot("failure", &output.stderr[output.stderr.find("error").unwrap()..]);
    assert_eq!(
        scene.query("SELECT state, attempts, error FROM rowmill_chunks WHERE chunk = 2"),
        "failed 1 NOT NULL constraint failed: t.n"
    );
    assert_eq!(scene.status()["state"], "failed");
}

#[test]
fn a_check_shows_its_rows_and_is_asked_again() {
    let scene = Scene::new(&counters(30));
    scene
        .step("check { SELECT id, v FROM t WHERE n = 0 }")
        .run("")
        .exits(1)
        .stderr_has("more than 10 rows")
        .stderr_has("row 10");
    scene.sql("UPDATE t SET n = 1").run("").exits(0);
}

#[test]
fn a_gate_stops_the_job_after_its_wave_and_is_asked_first_next_time() {
    let scene = Scene::new(&(counters(30) + "CREATE TABLE alarms (a); INSERT INTO alarms VALUES ('smoke')"));
    scene.step(&format!("{INCREMENT}\nchunk 5 rows\nwaves 1 chunk, 3 chunks\ngate {{ SELECT a FROM alarms }}"));
    for _ in 0..2 {
        scene.run("").exits(1).stderr_has("after wave 1, the gate returned a row").stderr_has("smoke");
        assert_eq!(scene.query("SELECT sum(n) FROM t"), "5");
    }
    scene.sql("DELETE FROM alarms").run_matches("", "UPDATE t SET n = 1");
}

#[test]
fn bad_rows_are_set_aside_and_can_be_retried() {
    let scene = with_bad_rows("on error skip rows up to 3");
    scene.run("").exits(4).stdout_has("--retry-skipped");
    assert_eq!(scene.query("SELECT step, key, error LIKE 'NOT NULL%' FROM rowmill_skipped"), "s 30 1, s 31 1, s 75 1");
    assert_eq!(scene.query("SELECT sum(n), sum(v = 'next') FROM t"), "97 0");
    scene.run("").exits(4);
    scene.sql("UPDATE t SET v = '' WHERE id < 50").run("--retry-skipped").exits(4);
    scene.run("--accept-skipped").exits(0);
    assert_eq!(
        scene.query("SELECT sum(n), max(n), sum(v = 'next'), (SELECT key FROM rowmill_skipped) FROM t"),
        "99 1 1 75"
    );
}

#[test]
fn the_limit_on_skips_counts_over_the_whole_run() {
    let scene = with_bad_rows("on error skip rows up to 2");
    scene.run("--max-chunks 2").exits(3);
    scene.run("").exits(1).stderr_has("one bad row more than the 2");
}

#[test]
fn a_row_on_which_the_filter_fails_is_set_aside_too() {
    let scene = Scene::new(&(counters(5_000) + "UPDATE t SET v = id % 10; UPDATE t SET v = '{' WHERE id = 4321"));
    scene
        .step(&format!("{INCREMENT}\nfilter {{ json_extract(v, '$') = 3 }}\nchunk 2 ways\non error skip rows up to 1"))
        .run("")
        .exits(4);
    assert_eq!(scene.query("SELECT sum(n), max(n), (SELECT key FROM rowmill_skipped) FROM t"), "500 1 4321");
}

#[test]
fn a_skipped_chunk_resumes_from_its_checkpoint() {
    let scene = with_bad_rows("on error skip chunk");
    scene.run("").exits(4);
    assert_eq!(scene.query("SELECT group_concat(state) FROM rowmill_chunks"), "done,skipped,skipped,done");
    scene.sql("UPDATE t SET v = ''").run("--only s:3").exits(4);
    scene.run("--retry-skipped").exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n, (SELECT count(*) FROM rowmill_skipped) FROM t"), "1 0");
}

#[test]
fn a_lock_is_waited_for_and_named() {
    let scene = Scene::new(&(counters(30) + "CREATE TABLE busy (a); INSERT INTO busy VALUES (1)"));
    let after_first_batch = "throttle while { SELECT a FROM busy WHERE EXISTS (SELECT 1 FROM t WHERE n) }";
    let running = scene.step(&format!("{INCREMENT}\n{after_first_batch}\nretry 9")).start("");
    eventually(|| scene.status()["state"] == "throttled");
    // The pause keeps the run from finishing between the end of the throttle and the taking of the lock.
    scene.rowmill("pause j").exits(0);
    eventually(|| scene.status()["state"] == "paused");
    let app = scene.db.sqlite();
    app.execute_batch("DELETE FROM busy; BEGIN IMMEDIATE").unwrap();
    scene.rowmill("unpause j").exits(0);
    eventually(|| running.stderr_so_far().contains(&format!("waiting for a lock that process {}", std::process::id())));
    app.execute_batch("COMMIT").unwrap();
    running.wait().exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

/// The statement never ends in a batch that has more than one of the last ten rows.
#[test]
fn a_batch_that_runs_far_too_long_is_made_smaller() {
    let scene = Scene::new(&counters(3_000));
    let update = "UPDATE t SET n = n + (
        WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i FROM s WHERE (SELECT count(*) FROM {{ chunk }} WHERE id > 2990) > 1)
        SELECT count(*) FROM s)";
    let allow = "allow chunk_use \"it depends on the size of a batch\"";
    let mut running =
        scene.step(&format!("source t\neach chunk {{ {update} }}\nchunk 1 ways\nhold 5ms\n{allow}")).start("");
    eventually(|| running.has_ended());
    running.wait().exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}
