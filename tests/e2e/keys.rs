//! Every kind of key is read without a gap or a repeat, and a key that has changed its meaning is noticed.

use crate::support::{INCREMENT, Scene, series};

const VALUES: &str = "(SELECT column1 AS a FROM (VALUES (NULL), (-9223372036854775808), (0), (9223372036854775807), (1.5), (9e999), (''), ('a'), ('A'), ('é'), (CAST(x'ff00' AS TEXT)), (x''), (x'00ff')))";

fn assert_each_row_is_changed_once(setup: &str, source: &str) {
    for chunking in ["chunk 1 rows", "chunk 4 rows\nbatch 3 rows", "chunk 3 ways"] {
        let scene = Scene::new(setup);
        let wanted = scene.db.contents_after("UPDATE t SET n = n + 1");
        scene.step(&format!("{}\n{chunking}", INCREMENT.replace("source t", source))).run("--max-chunks 2").exits(3);
        scene.run("").exits(0);
        assert_eq!(scene.db.contents(), wanted, "{setup}\n{source}\n{chunking}");
    }
}

#[test]
fn rowids_may_be_anywhere() {
    let rows = "VALUES (-9223372036854775808, 0), (-5, 0), (0, 0), (1, 0), (7, 0), (1000000000000, 0), (9223372036854775805, 0), (9223372036854775806, 0), (9223372036854775807, 0)";
    assert_each_row_is_changed_once(
        &format!("CREATE TABLE t (id INTEGER PRIMARY KEY, n); INSERT INTO t {rows}"),
        "source t",
    );
    assert_each_row_is_changed_once(
        &format!("CREATE TABLE t (rowid, n, oid); INSERT INTO t (_rowid_, n) {rows}"),
        "source t",
    );
}

#[test]
fn a_primary_key_may_be_composite_descending_and_collated() {
    for key in ["a, b", "a DESC, b", "a COLLATE NOCASE, b DESC", "b, a"] {
        let rows = format!("INSERT OR IGNORE INTO t SELECT a, b, 0 FROM {VALUES}, (SELECT 1 AS b UNION SELECT 2)");
        assert_each_row_is_changed_once(
            &format!("CREATE TABLE t (a, b, n, PRIMARY KEY ({key})) WITHOUT ROWID; {rows}"),
            "source t",
        );
    }
}

#[test]
fn a_by_column_may_have_duplicates_and_nulls() {
    for (index, by) in [("a", "a"), ("a DESC", "a"), ("a COLLATE NOCASE, b DESC", "a, b")] {
        let rows =
            format!("INSERT INTO t SELECT a, b, 0 FROM {VALUES}, (SELECT NULL AS b UNION ALL VALUES (NULL), (1))");
        assert_each_row_is_changed_once(
            &format!("CREATE TABLE t (a, b, n); CREATE INDEX i ON t ({index}); {rows}"),
            &format!("source t by {by}"),
        );
    }
}

#[test]
fn an_unindexed_by_is_refused_with_the_index_to_make() {
    Scene::new("CREATE TABLE t (a, n)")
        .step(&INCREMENT.replace("source t", "source t by a"))
        .run_is_refused("", "CREATE INDEX t_a ON t(a);");
}

#[derive(PartialEq)]
enum Rowids {
    Dense,
    WithGaps,
}

fn stopped(table: &str, rowids: Rowids) -> Scene {
    let has_gaps = rowids == Rowids::WithGaps;
    let scene = Scene::new(&format!(
        "CREATE TABLE t ({table}); {} INSERT INTO t SELECT i, 0 FROM s; DELETE FROM t WHERE {has_gaps} AND id % 3 = 0",
        series(60)
    ));
    scene.step(&format!("{INCREMENT}\nchunk 10 rows")).run("--max-chunks 2").exits(3);
    scene
}

#[test]
fn renumbered_rows_are_refused() {
    let rebuild =
        "CREATE TEMP TABLE x AS SELECT * FROM t; DROP TABLE t; CREATE TABLE t (id, n); INSERT INTO t SELECT * FROM x";
    for change in ["VACUUM", rebuild] {
        stopped("id, n", Rowids::WithGaps).sql(change).run_is_refused("", "checkpoints may not say");
    }
    let renumber = "CREATE TABLE x (id INTEGER PRIMARY KEY, n); INSERT INTO x SELECT 100 - id, n FROM t; DROP TABLE t; ALTER TABLE x RENAME TO t";
    stopped("id INTEGER PRIMARY KEY, n", Rowids::WithGaps).sql(renumber).run_is_refused("", "may have been rebuilt");
}

#[test]
fn a_change_that_moves_no_row_does_not_prevent_a_resume() {
    let unrelated = "CREATE TABLE u (a); ALTER TABLE t ADD COLUMN more; CREATE INDEX i ON t (id); UPDATE t SET id = 0 WHERE id = 59";
    for (table, rowids, change) in [
        ("id, n", Rowids::Dense, "VACUUM"),
        ("id INTEGER PRIMARY KEY, n", Rowids::WithGaps, "VACUUM"),
        ("id, n", Rowids::WithGaps, unrelated),
    ] {
        let scene = stopped(table, rowids);
        scene.sql(change).run("").exits(0);
        assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
    }
}

#[test]
fn filter_once_leaves_a_changed_or_replaced_row_alone() {
    let scene = Scene::new(&format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v); {} INSERT INTO t SELECT i, 'same' FROM s",
        series(9)
    ));
    scene.step("source t\nfilter once { id NOT IN (SELECT min(id) FROM t GROUP BY v) }\neach chunk { DELETE FROM t }\nchunk 3 rows").run("--max-chunks 1").exits(3);
    scene.sql("UPDATE t SET v = 'edited' WHERE id = 5; DELETE FROM t WHERE id = 9; INSERT INTO t (v) VALUES ('new'); ALTER TABLE t ADD COLUMN more");
    scene.run("").exits(4);
    assert_eq!(scene.query("SELECT key FROM rowmill_skipped ORDER BY 1"), "5, 9");
    assert_eq!(scene.query("SELECT id, v FROM t"), "1 same, 5 edited, 9 new");
}
