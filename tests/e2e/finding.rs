//! How a step finds its rows: by an index, within bounds on its key, and in the order of `by`.

use crate::support::{Scene, series};

/// Over a thousand pages, with an index on `day` and one on `tenant`.
fn events() -> String {
    format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, day INTEGER, tenant INTEGER, n INTEGER, doc TEXT);
        {} INSERT INTO t SELECT i, 6000 - i, i % 500, 0, printf('%.1000c', 'x') FROM s;
        CREATE INDEX by_day ON t (day); CREATE INDEX by_tenant ON t (tenant); CREATE INDEX pending ON t (id) WHERE n = 9;
        CREATE TABLE wanted (id INTEGER PRIMARY KEY); INSERT INTO wanted VALUES (7), (4000); ANALYZE;",
        series(6_000)
    )
}

fn small(rows: u32) -> String {
    format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, day INTEGER, n INTEGER); CREATE INDEX by_day ON t (day);
        {} INSERT INTO t SELECT i, i * 10, 0 FROM s;",
        series(rows)
    )
}

#[test]
fn rows_that_an_index_rules_out_are_never_read() {
    // It fails on row 3000, which no index would lead to.
    let trap = "abs(CASE id WHEN 3000 THEN -9223372036854775807 - 1 ELSE 1 END)";
    for (condition, way) in [
        ("day < 30", "by the index by_day, since only 30 match"),
        ("tenant = 77", "by the index by_tenant"),
        ("n = 9", "by the index pending"),
        ("id IN (1, 5999)", "by its key"),
        ("id IN (SELECT id FROM wanted)", "by its key"),
        ("id BETWEEN 100 AND 2900", "only the keys for which (id BETWEEN 100 AND 2900)"),
    ] {
        let scene = Scene::new(&events());
        let sql = format!("UPDATE t SET doc = '' WHERE {trap} AND {condition}");
        scene.step(&format!("source t\neach chunk {{ {sql} }}")).rowmill("plan job.mill").exits(0).stdout_has(way);
        scene.rowmill("try job.mill").exits(0);
        scene.run_matches("", &sql);
    }
}

#[test]
fn the_plan_says_why_it_reads_every_row() {
    let scene = Scene::new(&events());
    for (condition, reason) in [("doc = ''", "no index serves its condition"), ("tenant < 490", "every row, since")] {
        scene.step(&format!("source t\neach chunk {{ DELETE FROM t WHERE {condition} }}"));
        scene.rowmill("plan job.mill").exits(0).stdout_has(reason);
    }
}

#[test]
fn try_counts_the_rows_that_an_index_finds() {
    let scene = Scene::new(&events());
    scene.step("source t\neach chunk { DELETE FROM t WHERE tenant = 77 }");
    scene.rowmill("try job.mill").exits(0).stdout_has("about 12 rows would change").stdout_has("row 77: deleted");
}

#[test]
fn a_resume_finds_the_rows_that_have_come_to_match_ahead_of_it() {
    let scene = Scene::new(&events());
    scene.step("source t\nfilter { tenant = 77 }\neach chunk { UPDATE t SET n = n + 1 }\nchunk 4 matches");
    scene.run("--max-chunks 1").exits(3);
    scene.sql("UPDATE t SET tenant = 77 WHERE id = 5990; UPDATE t SET tenant = 0 WHERE id = 5577");
    scene.run_matches("", "UPDATE t SET n = 1 WHERE tenant = 77");
}

#[test]
fn a_plan_that_left_rows_out_takes_no_amendment_that_matches_more() {
    let scene = Scene::new(&events());
    let step = |sql: &str| scene.step(&format!("source t\neach chunk {{ {sql} }}\nchunk 100 rows"));
    step("UPDATE t SET n = 1 WHERE id <= 300").run("--max-chunks 1").exits(3);
    step("UPDATE t SET n = 1 WHERE id <= 900")
        .run_is_refused("--amend", "left out the rows for which `id <= 300` is false");
    step("UPDATE t SET n = 2 WHERE id <= 300 AND id <> 250")
        .run_matches("--amend", "UPDATE t SET n = 2 WHERE id BETWEEN 101 AND 300 AND id <> 250");
}

#[test]
fn by_stops_at_the_bound_of_the_filter() {
    let scene = Scene::new(&small(100));
    scene.step("source t by day\nfilter { day < 205 }\neach chunk { DELETE FROM t }\nchunk 10 rows");
    scene.run_matches("", "DELETE FROM t WHERE day < 205");
    assert_eq!(scene.query("SELECT count(*) FROM rowmill_chunks"), "2");
}

#[test]
fn desc_takes_the_newest_first() {
    for by in ["day desc", "id DESC"] {
        let scene = Scene::new(&(small(9) + "UPDATE t SET day = NULL WHERE id = 1"));
        scene.step(&format!("source t by {by}\neach chunk {{ UPDATE t SET n = n + 1 }}\nchunk 3 rows"));
        scene.run("--max-chunks 1").exits(3);
        assert_eq!(scene.query("SELECT id FROM t WHERE n = 1"), "7, 8, 9");
        scene.run_matches("", "UPDATE t SET n = 1");
    }
    let scene = Scene::new(&small(9));
    scene.step("source t by day desc, id\neach chunk { DELETE FROM t }").run_is_refused("", "ON t(day DESC, id)");
}

pub fn assert_moved_rows_are_met_once(new_scene: &dyn Fn(&str) -> Scene) {
    for (statement, left) in [("UPDATE t SET n = n + 1", "1 9"), ("DELETE FROM t", "")] {
        let scene = new_scene(&small(9));
        scene.step(&format!("source t by day\neach chunk {{ {statement} }}\nchunk 3 rows\ndegree 1"));
        scene.run("--max-chunks 1").exits(3);
        // One row goes from behind the checkpoint to ahead of it, and another the other way.
        scene.sql("UPDATE t SET day = 75 WHERE id = 2; UPDATE t SET day = 5 WHERE id = 8").run("").exits(0);
        assert_eq!(scene.query("SELECT n, count(*) FROM t GROUP BY n"), left);
    }
}

#[test]
fn a_row_that_the_application_moves_in_the_order_of_by_is_met_once() {
    assert_moved_rows_are_met_once(&Scene::new);
}

#[test]
fn the_sweep_leaves_rows_that_are_newer_than_the_step() {
    let scene = Scene::new(&small(9));
    scene.step("source t by day\neach chunk { DELETE FROM t }\nchunk 3 rows").run("--max-chunks 1").exits(3);
    scene.sql("INSERT INTO t VALUES (10, 100, 0)").run_matches("", "DELETE FROM t WHERE id < 10");
}
