//! The `query` command.

use std::io::Read;
use std::process::Stdio;

use crate::support::{Scene, counters, eventually, snapshot};

#[test]
fn each_format_shows_every_type() {
    let scene = Scene::new(
        "CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 'x, \"y\"'), (2.5, NULL), (-9007199254740993, x'00ff')",
    );
    let formats = ["table", "csv", "json"].map(|format| {
        scene.rowmill(&format!("query --chunks 2 --format {format} 'SELECT a, b AS \"the b\" FROM t'")).exits(0).stdout
    });
    snapshot("query_formats", &formats.join("\n"));
}

#[test]
fn explain_shows_both_layers_or_says_why_not() {
    let scene = Scene::new(&counters(100));
    let queries = [
        "SELECT n, avg(id), count(DISTINCT v) FROM t GROUP BY n HAVING count(*) > 1",
        "SELECT v FROM t WHERE n = 0",
        "SELECT group_concat(v) FROM t",
        "SELECT v FROM t ORDER BY v",
    ];
    snapshot(
        "query_explain",
        &queries
            .map(|sql| scene.rowmill(&format!("query --explain --degree 2 --chunks 4 '{sql}'")).exits(0).stdout)
            .join("\n"),
    );
}

#[test]
fn many_groups_run_as_one_statement() {
    Scene::new(&counters(30_000))
        .rowmill("query --explain 'SELECT v, count(*) FROM t GROUP BY v'")
        .exits(0)
        .stdout_has("would save nothing");
}

#[test]
fn a_sort_too_big_for_memory_keeps_equal_rows_in_key_order_at_any_degree() {
    let scene = Scene::new(&(counters(20_000) + "UPDATE t SET v = id || hex(zeroblob(500))"));
    let sql = "SELECT id, v FROM t ORDER BY id % 2";
    let rows = scene.rowmill(&format!("query --degree 4 --format csv '{sql}'")).exits(0).stdout;
    let ids = rows.lines().skip(1).map(|row| row.split(',').next().unwrap().parse::<u32>().unwrap());
    assert!(ids.eq((2..=20_000).step_by(2).chain((1..20_000).step_by(2))));
}

#[test]
fn it_changes_nothing() {
    let scene = Scene::new(&counters(3));
    for sql in
        ["DELETE FROM t", "WITH x AS (SELECT 1) DELETE FROM t", "SELECT 1; DELETE FROM t", "PRAGMA user_version = 1"]
    {
        scene.rowmill(&format!("query '{sql}'")).exits(2).stderr_has("takes one SELECT");
    }
    assert_eq!(scene.query("SELECT count(*) FROM t"), "3");
}

#[test]
fn a_scan_streams_in_key_order_and_a_closed_pipe_ends_it_quietly() {
    let scene = Scene::new(&counters(50_000));
    let ids = scene.rowmill("query --degree 3 --format csv 'SELECT id FROM t'").exits(0).stdout;
    assert!(ids.lines().skip(1).map(|id| id.parse::<u32>().unwrap()).eq(1..=50_000));
    let mut child =
        scene.command("query 'SELECT * FROM t'").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn all_workers_read_one_snapshot() {
    let scene = Scene::new(&counters(20_000));
    let app = scene.db.sqlite();
    for _ in 0..10 {
        let mut query = crate::support::Running::start(
            &mut scene.command("query --degree 4 --chunks 8 --format csv 'SELECT sum(n) FROM t'"),
        );
        eventually(|| {
            for _ in 0..20 {
                let transfer =
                    "PRAGMA synchronous = OFF; UPDATE t SET n = n + iif(id = 1, 1, -1) WHERE id IN (1, 20000)";
                app.execute_batch(transfer).unwrap();
            }
            query.has_ended()
        });
        assert_eq!(query.wait().exits(0).stdout, "sum(n)\n0\n");
    }
}
