//! Beside an application that goes on reading and writing.

use crate::support::{Database, INCREMENT, Scene, counters, eventually};

/// This process is the application. It notes each of its writes in `app`, in the same transaction.
pub fn assert_no_write_is_lost(scene: &Scene, filter: &str) {
    scene.sql("ALTER TABLE t ADD COLUMN edits INTEGER NOT NULL DEFAULT 0; CREATE TABLE app (id INTEGER, verb TEXT, n_then INTEGER)");
    // However slow the application is, the run cannot finish before it has written a few times.
    let wait_for_writes =
        "throttle while { SELECT 1 WHERE (SELECT count(*) FROM app) < 4 AND EXISTS (SELECT 1 FROM t WHERE n > 0) }";
    let pacing = format!("chunk 20 ways\nbatch 20 rows\nthrottle 4000 rows/s\n{wait_for_writes}");
    scene.step(&format!("{INCREMENT}\nfilter {{ v <> 'spared' AND {filter} }}\n{pacing}"));
    let mut running = scene.start("--degree 4");
    eventually(|| scene.status()["rows"].as_u64() > Some(0));
    let mut random = fastrand::Rng::with_seed(3);
    let mut writes = 0;
    while !running.has_ended() {
        let id = random.u32(1..=5_000);
        let (verb, change) = match writes % 3 {
            0 => ("edit", "UPDATE t SET edits = edits + 1"),
            1 => ("spare", "UPDATE t SET v = 'spared'"),
            _ => ("delete", "DELETE FROM t"),
        };
        writes += 1;
        let note = format!(
            "UPDATE t SET n = n WHERE id = {id}; INSERT INTO app SELECT id, '{verb}', n FROM t WHERE id = {id}"
        );
        scene.sql(&format!(
            "BEGIN; {note}; {change} WHERE id = {id}; INSERT INTO t VALUES ({}, 0, 'new', 0); COMMIT",
            10_000 + writes
        ));
    }
    running.wait().exits(0);
    let wanted = format!(
        "coalesce((SELECT min(n_then) FROM app WHERE app.id = t.id AND verb = 'spare'), CASE WHEN id <= 5000 AND {filter} THEN 1 ELSE 0 END)"
    );
    assert_eq!(scene.query(&format!("SELECT id FROM t WHERE n <> {wanted} OR edits <> (SELECT count(*) FROM app WHERE app.id = t.id AND verb = 'edit')")), "");
    assert_eq!(
        scene.query("SELECT count(*) + (SELECT count(*) FROM app WHERE verb = 'delete') FROM t"),
        (5_000 + writes).to_string()
    );
    assert!(writes > 3);
}

#[test]
fn each_row_that_stays_is_changed_once_and_no_write_is_lost() {
    for (mode, filter) in [("WAL", "id > 0"), ("WAL", "id % 5 = 0"), ("DELETE", "id > 0")] {
        assert_no_write_is_lost(&Scene::with_journal_mode(mode, &counters(5_000)), filter);
    }
}

/// The first chunk writes many pages for few rows, after which a run that is alone watches for other connections. The
/// second chunk's first batch never ends, and its time limit is hours away, so only a new connection can end it.
#[test]
fn a_new_connection_cuts_a_long_batch_short_and_nothing_is_lost() {
    let scene = Scene::new(&(counters(1_200) + "CREATE TABLE app (a)"));
    // In a file of its own, since the test must not connect to the database too early.
    let switch = Database::Sqlite(scene.path("switch.db"));
    switch.sql("PRAGMA journal_mode = WAL; CREATE TABLE endless (a); INSERT INTO endless VALUES (1)");
    scene.job(
        "attach switch \"switch.db\"
        step s {
          source t
          each chunk {
            UPDATE t SET v = zeroblob(20000), n = n + (
              WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i FROM s, switch.endless WHERE t.id > 1000)
              SELECT count(*) FROM s)
          }
          chunk 1000 rows
          degree 1
          hold 1h
        }",
    );
    let running = scene.start("");
    eventually(|| running.stderr_so_far().contains("1/2 chunks"));
    // The batch that is under way keeps its snapshot, so this only lets its successors end.
    switch.sql("DELETE FROM endless");
    scene.sql("INSERT INTO app VALUES (1)");
    running.wait().exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n, (SELECT count(*) FROM app) FROM t"), "1 1");
}

#[test]
fn catch_up_takes_in_the_rows_that_were_added() {
    for (clause, wanted) in [("", "10"), ("catch up", "12")] {
        let scene = Scene::new(&counters(10));
        scene.step(&format!("{INCREMENT}\nchunk 5 rows\n{clause}")).run("--max-chunks 1").exits(3);
        scene.sql("INSERT INTO t (n) VALUES (0), (0)").run("").exits(0);
        assert_eq!(scene.query("SELECT sum(n) FROM t"), wanted);
    }
}

#[test]
fn a_long_reader_makes_the_job_wait_and_not_the_wal_grow() {
    for (throttle, reason, most) in [("", "a long read", 64 << 20), ("throttle wal 1MB", "the WAL to shrink", 4 << 20)]
    {
        let scene = Scene::new(&counters(30_000));
        let reader = scene.db.sqlite();
        reader.execute_batch("BEGIN; UPDATE t SET n = n WHERE 0; COMMIT; BEGIN").unwrap();
        reader.query_row("SELECT count(*) FROM t", [], |_| Ok(())).unwrap();
        let running = scene
            .step(&format!(
                "source t\neach chunk {{ UPDATE t SET n = n + 1, v = zeroblob(3000) }}\nbatch 500 rows\n{throttle}"
            ))
            .start("");
        eventually(|| running.stderr_so_far().contains(reason));
        assert!(scene.path("app.db-wal").metadata().unwrap().len() < most);
        drop(reader);
        running.wait().exits(0);
        assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
    }
}
