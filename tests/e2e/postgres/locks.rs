//! Locks that others hold: the run waits, names the holder, and gets past autovacuum.

use std::os::unix::process::CommandExt;

use super::{FAST_SETTINGS, scene};
use crate::support::server::Server;
use crate::support::{INCREMENT, Running, Scene, counters, eventually};

/// A session in an open transaction, with its process id.
fn holding(scene: &Scene, sql: &str) -> (postgres::Client, i32) {
    let mut client = scene.db.postgres();
    client.batch_execute(&format!("SET application_name = 'report'; BEGIN; {sql}")).unwrap();
    let backend = client.query_one("SELECT pg_backend_pid()", &[]).unwrap().get(0);
    (client, backend)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_locked_row_is_waited_for_and_its_holder_is_named() {
    let scene = scene(&counters(100));
    let (holder, backend) = holding(&scene, "SELECT FROM t WHERE id = 50 FOR UPDATE");
    let name = format!("backend {backend} (postgres, report)");
    scene.step(&format!("{INCREMENT}\nretry 0")).run("").exits(1).stderr_has(&format!("{name} holds the lock"));
    // With no `retry`, the wait uses up none.
    scene
        .step(INCREMENT)
        .run("--for 8s")
        .exits(3)
        .stderr_has(&format!("a lock that {name} holds"))
        .never_prints("retry");
    let mut running = scene.start("");
    running.wait_for(&name);
    drop(holder);
    running.wait().exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ddl_gets_past_autovacuum() {
    let server = Server::start(&format!("{FAST_SETTINGS}\nautovacuum_naptime = 1"));
    // At this cost a vacuum of the table takes hours.
    let slow = "ALTER TABLE t SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)";
    let scene = Scene::on(&server, &format!("{} {slow}; UPDATE t SET v = repeat('x', 500)", counters(50_000)));
    eventually(|| scene.query("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'autovacuum:%public.t%'") == "1");
    scene.step("once { ALTER TABLE t ALTER v SET NOT NULL }").run("--for 40s").exits(0);
    assert_eq!(
        scene.query("SELECT attnotnull FROM pg_attribute WHERE attrelid = 't'::regclass AND attname = 'v'"),
        "t"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_statement_outside_a_transaction_may_take_longer_than_an_idle_one_is_allowed() {
    let scene = scene(&(counters(10) + "CREATE INDEX by_n ON t (n)"));
    let (reader, _) = holding(&scene, "SELECT FROM t");
    let running = scene.step("once { DROP INDEX CONCURRENTLY by_n }\nretry 0").start("");
    let has_waited = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
                      AND query LIKE 'DROP INDEX%' AND query_start < now() - interval '11s'";
    eventually(|| scene.query(has_waited) == "1");
    drop(reader);
    running.wait().exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ctrl_z_lets_go_of_the_rows() {
    let scene = scene(&(counters(10) + "CREATE TABLE pause (seconds int); INSERT INTO pause VALUES (600)"));
    scene.step("once { UPDATE t SET n = n + 1; SELECT pg_sleep(seconds) FROM pause }");
    let running = Running::start(scene.command("run job.mill").process_group(0));
    eventually(|| {
        scene.query(
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()",
        ) == "1"
    });
    running.send(libc::SIGTSTP);
    eventually(|| running.is_suspended());
    scene.sql("SELECT FROM t FOR UPDATE NOWAIT; DELETE FROM pause");
    running.signal(libc::SIGCONT).exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}
