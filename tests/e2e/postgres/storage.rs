//! Tables with no key, tables with child tables, and partitioned tables.

use super::scene;
use crate::support::series;

fn log(rows: u32) -> String {
    format!("CREATE TABLE t (item int, n int); {} INSERT INTO t SELECT i % 10, 0 FROM s;", series(rows))
}

const DAYS: &str = "CREATE TABLE t (id int, day date, n int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
    CREATE TABLE jan PARTITION OF t FOR VALUES FROM ('2024-01-01') TO ('2024-02-01');
    CREATE TABLE feb PARTITION OF t FOR VALUES FROM ('2024-02-01') TO ('2024-03-01');
    CREATE TABLE later PARTITION OF t DEFAULT;
    INSERT INTO t SELECT i % 7, DATE '2024-01-01' + i, 0 FROM generate_series(0, 99) AS i;";

#[test]
#[ignore = "needs PostgreSQL"]
fn a_purge_with_no_key_finds_the_rows_that_have_moved_behind_it() {
    for upheaval in ["UPDATE t SET n = 1", "VACUUM FULL t"] {
        let scene = scene(&log(2_000));
        scene.step("source t\neach chunk { DELETE FROM t WHERE item < 8 }\nchunk 500 rows\ndegree 1");
        scene.run("--max-chunks 2").exits(3);
        scene.sql("VACUUM t").sql(upheaval).run_matches("", "DELETE FROM t WHERE item < 8");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_update_with_no_key_goes_by_an_index_that_it_leaves_alone() {
    let scene =
        scene(&(log(200) + "CREATE INDEX ON t (n); CREATE INDEX ON t (item, n); INSERT INTO t VALUES (NULL, 0)"));
    scene.step("source t\neach chunk { UPDATE t SET n = n + 1 }\nchunk 30 rows\nbatch 7 rows");
    scene.rowmill("plan job.mill").exits(0).stdout_has("by item,");
    scene.run("--max-chunks 2").exits(3);
    scene.sql("VACUUM FULL t").run_matches("", "UPDATE t SET n = 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_update_with_no_key_or_index_stops_if_one_of_its_rows_has_moved() {
    let step = "source t\neach chunk { UPDATE t SET n = n + 1 WHERE item > 0 }\nchunk 50 rows\ndegree 1";
    let quiet = scene(&log(200));
    quiet.step(step).run("--max-chunks 2").exits(3);
    quiet.sql("UPDATE t SET n = 5 WHERE item = 0").run_matches("", "UPDATE t SET n = 1 WHERE item > 0");
    for upheaval in ["UPDATE t SET item = 3 WHERE item = 4", "VACUUM FULL t"] {
        let scene = scene(&log(200));
        scene.step(step).run("--max-chunks 2").exits(3);
        scene.sql(upheaval).run("").exits(1).stderr_has("with no key it cannot be found again");
        assert_eq!(scene.query("SELECT max(n) FROM t"), "1");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_must_find_a_row_again_needs_a_key() {
    let scene = scene(&log(20));
    scene.step("source t\neach chunk { UPDATE t SET n = 1; UPDATE t SET n = n * 2 }").run_is_refused("", "has no key");
    scene.step("source t\neach chunk { DELETE FROM t }\nchunk 5 rows\ndegree 1").run("--max-chunks 1").exits(3);
    scene.step("source t\neach chunk { UPDATE t SET n = 1 }").run_is_refused("--amend", "no longer deletes its rows");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_leaves_the_child_tables_alone() {
    let scene = scene(&(log(30) + "CREATE TABLE heir () INHERITS (t); INSERT INTO heir SELECT * FROM t"));
    for sql in ["UPDATE t SET n = n + 1", "DELETE FROM ONLY t WHERE item > 5", "DELETE FROM t WHERE item = 2"] {
        scene.step(&format!("source t\neach chunk {{ {sql} }}\nbatch 4 rows")).run_matches("--again", sql);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_chunk_lies_in_a_partition_that_the_condition_leaves() {
    let scene = scene(DAYS);
    let sql = "UPDATE t SET n = t.n + 1 FROM (SELECT DATE '2024-01-01' AS day) AS other WHERE t.day >= '2024-02-10'";
    scene.step(&format!("source t\neach chunk {{ {sql} }}\ndegree 1"));
    scene.rowmill("plan job.mill").exits(0).stdout_has("2 chunks").stdout_has("feb").never_prints("jan");
    let wanted = scene.db.contents_after(sql);
    scene.run("--max-chunks 1").exits(3);
    scene.run("").exits(0);
    assert_eq!(scene.db.contents(), wanted);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_partition_may_be_split_under_a_run() {
    let scene = scene(DAYS);
    scene.step("source t\neach chunk { UPDATE t SET n = n + 1 }\ndegree 1").run("--max-chunks 1").exits(3);
    scene.sql(
        "CREATE TABLE march (LIKE t); WITH gone AS (DELETE FROM later WHERE day < '2024-04-01' RETURNING *) INSERT INTO march TABLE gone;
        ALTER TABLE t ATTACH PARTITION march FOR VALUES FROM ('2024-03-01') TO ('2024-04-01')",
    );
    scene.run_matches("", "UPDATE t SET n = 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_skipped_row_is_tried_again_in_its_own_partition() {
    let scene = scene(&format!("{DAYS} ALTER TABLE t ADD CONSTRAINT bad CHECK (n = 0 OR day <> '2024-01-08')"));
    scene.step("source t\neach chunk { UPDATE t SET n = n + 1 }\non error skip rows up to 1").run("").exits(4);
    scene.sql("ALTER TABLE t DROP CONSTRAINT bad").run_matches("--retry-skipped", "UPDATE t SET n = 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_partition_s_bounds_in_the_records_cannot_become_other_sql() {
    let scene = scene(DAYS);
    scene.step("source t\neach chunk { UPDATE t SET n = n + 1 }\ndegree 1").run("--max-chunks 1").exits(3);
    scene.sql(r#"UPDATE rowmill_chunk SET in_partition = '{"name": "feb", "condition": "true) OR (true"}'"#);
    scene.run("").exits(1).stderr_has("do not fit");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_default_partition_beside_ranges_of_two_columns_is_not_left_out() {
    let scene = scene(
        "CREATE TABLE t (a int, b int, id int, n int, PRIMARY KEY (a, b, id)) PARTITION BY RANGE (a, b);
        CREATE TABLE one PARTITION OF t FOR VALUES FROM (1, MINVALUE) TO (1, MAXVALUE);
        CREATE TABLE three PARTITION OF t FOR VALUES FROM (3, MINVALUE) TO (3, MAXVALUE);
        CREATE TABLE others PARTITION OF t DEFAULT;
        INSERT INTO t SELECT i % 6, i % 11, i, 0 FROM generate_series(1, 600) AS i",
    );
    for chunks in ["auto", "20 ways"] {
        scene.step(&format!("source t\neach chunk {{ UPDATE t SET n = n + 1 }}\nchunk {chunks}\nbatch 7 rows"));
        scene.run_matches("--again", "UPDATE t SET n = n + 1");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_with_no_key_that_moves_to_another_partition_is_met_once() {
    let scene = scene(
        "CREATE TABLE t (id int, state int, n int) PARTITION BY LIST (state); CREATE INDEX ON t (id);
        CREATE TABLE first PARTITION OF t FOR VALUES IN (0); CREATE TABLE second PARTITION OF t FOR VALUES IN (1);
        INSERT INTO t SELECT i, i % 2, 0 FROM generate_series(1, 200) AS i",
    );
    scene.step("source t\neach chunk { UPDATE t SET n = n + 1 }\nchunk 50 rows\ndegree 1");
    scene.run("--max-chunks 2").exits(3);
    scene.sql("UPDATE t SET state = 1 - state").run_matches("", "UPDATE t SET n = 1");
}
