//! `alter` and `rebuild`. The functions that take `new_scene` run on PostgreSQL too.

use crate::support::{Scene, counters, series};

type NewScene<'a> = &'a dyn Fn(&str) -> Scene;

const CHECKED: &str =
    "rebuild t\nas { CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER NOT NULL CHECK (n < 9), v TEXT UNIQUE) }";

/// Runs a step, and asserts that it leaves the rows and the schema that some SQL leaves on a copy.
#[track_caller]
pub fn assert_same_as(new_scene: NewScene, setup: &str, step: &str, plain: &str) -> Scene {
    let (scene, copy) = (new_scene(setup), new_scene(setup));
    scene.step(step).run("").exits(0);
    copy.sql(plain);
    assert_eq!(scene.db.schema(), copy.db.schema(), "{step}");
    assert_eq!(scene.db.contents(), copy.db.contents(), "{step}");
    assert_eq!(scene.db.objects_for("t"), "");
    scene
}

#[track_caller]
pub fn assert_alters_as_plain(new_scene: NewScene, setup: &str, ddl: &str) -> Scene {
    assert_same_as(new_scene, setup, &format!("alter {{ {ddl} }}"), ddl)
}

pub fn assert_damage_is_caught(new_scene: NewScene) {
    for damage in [
        "UPDATE rowmill_new_t SET n = 5 WHERE id = 70",
        "DELETE FROM rowmill_new_t WHERE id = 100",
        "INSERT INTO rowmill_new_t VALUES (101, 0, 'stray')",
    ] {
        let scene = new_scene(&counters(100));
        let wanted = scene.db.contents();
        scene.step(CHECKED).run("--postpone-swap").exits(3);
        assert_eq!(scene.status()["steps"][0]["phase"], "ready_to_swap");
        scene.sql(damage).run("").exits(0).stderr_has("differ from their copies");
        assert_eq!(scene.db.contents(), wanted);
    }
}

pub fn assert_misfit_fails_only_the_job(new_scene: NewScene) {
    for (write, cure) in [("n = 9", "n = 8"), ("v = 'row 1'", "v = 'mended'")] {
        let scene = new_scene(&counters(100));
        scene.step(CHECKED).run("--postpone-swap").exits(3);
        scene.sql(&format!("UPDATE t SET {write} WHERE id = 50"));
        scene.run("").exits(1).stderr_has("rowmill forget j --force");
        let wanted = scene.sql(&format!("UPDATE t SET {cure} WHERE id = 50")).db.contents();
        scene.run("").exits(0);
        assert_eq!(scene.db.contents(), wanted);
        assert!(scene.db.try_contents_after(&format!("UPDATE t SET {write} WHERE id = 50")).is_err());
    }
}

pub fn assert_forget_leaves_no_trace(new_scene: NewScene) {
    for stop in ["--max-chunks 1", "--postpone-swap"] {
        let scene = new_scene(&counters(100));
        let before = (scene.db.schema(), scene.db.contents());
        scene.step(&format!("{CHECKED}\nchunk 30 rows")).run(stop).exits(3);
        assert_ne!(scene.db.objects_for("t"), "");
        scene.rowmill("forget j --force").exits(0);
        assert_eq!(scene.db.objects_for("t"), "");
        assert_eq!((scene.db.schema(), scene.db.contents()), before);
    }
}

pub fn assert_failed_index_leaves_no_trace(new_scene: NewScene) {
    let scene = new_scene(&counters(100));
    let before = scene.db.schema();
    scene.step("alter { CREATE UNIQUE INDEX t_n ON t (n) }").run("").exits(1);
    assert_eq!((scene.db.schema(), scene.db.objects_for("t")), (before, String::new()));
    scene.sql("UPDATE t SET n = id").run("").exits(0);
    assert!(scene.db.schema().contains("UNIQUE INDEX t_n"));
}

pub fn assert_changed_table_starts_over(new_scene: NewScene) {
    let scene = new_scene(&counters(100));
    scene.step("rebuild t\nkeep { id <= 10 }").run("--postpone-swap").exits(3);
    scene.sql("ALTER TABLE t ADD COLUMN late INTEGER DEFAULT 4; CREATE INDEX t_late ON t (late)");
    scene.run_matches("", "DELETE FROM t WHERE id > 10").stderr_has("starts over");
    assert!(scene.db.schema().contains("t_late"));
}

pub fn assert_keep_follows_other_tables(new_scene: NewScene) {
    let scene = new_scene(
        &(counters(100) + "CREATE TABLE wanted (id INTEGER PRIMARY KEY); INSERT INTO wanted VALUES (1), (2)"),
    );
    scene.step("rebuild t\nkeep { id IN (SELECT id FROM wanted) }").run("--postpone-swap").exits(3);
    scene.sql("UPDATE wanted SET id = 60 WHERE id = 2").run("").exits(0);
    assert_eq!(scene.query("SELECT id FROM t ORDER BY id"), "1, 60");
}

pub fn assert_unsafe_rebuilds_are_refused(new_scene: NewScene) {
    let scene =
        new_scene(&(counters(10) + "CREATE TABLE child (id INTEGER PRIMARY KEY, t_id INTEGER REFERENCES t (id))"));
    for (step, words) in [
        ("rebuild t\nkeep { id > 5 }", "rows of `child` may refer to them"),
        ("rebuild t\nvalues { id = id + 1 }", "whose values would not all stay"),
        ("rebuild t\nvalues { m = 1 }", "has no column `m`"),
        ("rebuild t\nvalues { n = (SELECT max(n) FROM t) }", "reads other rows"),
        ("rebuild child\nkeep { random() < 0.5 }", "the same answer"),
        ("rebuild t\nas { CREATE TABLE u (id INTEGER PRIMARY KEY) }", "`as` starts with"),
        ("alter { DELETE FROM t }", "only statements that change the schema"),
        ("alter { VACUUM }", "no way to do this without a long lock"),
    ] {
        scene.step(step).run_is_refused("", words);
    }
}

pub fn assert_new_foreign_key_is_checked(new_scene: NewScene) {
    let scene =
        new_scene(&(counters(100) + "CREATE TABLE kinds (n INTEGER PRIMARY KEY); INSERT INTO kinds VALUES (0)"));
    let step = "rebuild t\nas { CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER REFERENCES kinds (n), v TEXT) }";
    scene.step(step).sql("UPDATE t SET n = 1 WHERE id = 40").run("").exits(1).stderr_has("would refer to no row");
    scene.sql("INSERT INTO kinds VALUES (1)").run("").exits(0);
    assert!(scene.db.try_contents_after("DELETE FROM kinds").is_err());
}

pub fn assert_second_job_is_refused(new_scene: NewScene) {
    let scene = new_scene(&counters(100));
    scene.step("rebuild t").run("--postpone-swap").exits(3);
    scene.write("other.mill", "job other\nstep s { alter { CREATE INDEX t_v ON t (v) } }");
    scene.rowmill("run other.mill").exits(2).stderr_has("another job has begun to change");
}

pub fn assert_plan_and_try_change_nothing(new_scene: NewScene) {
    let scene = new_scene(&counters(3_000));
    let before = scene.db.schema();
    scene.step(CHECKED).rowmill("plan job.mill").exits(0).stdout_has("MB of disk space");
    scene.rowmill("compile job.mill").exits(0).stdout_has("The table is rebuilt.");
    scene.rowmill("try job.mill").exits(0).stdout_has("3,000 rows");
    scene.sql("UPDATE t SET n = 9").rowmill("try job.mill").exits(1);
    assert_eq!((scene.db.schema(), scene.db.objects_for("t")), (before, String::new()));
}

#[test]
fn the_comparison_catches_a_damaged_copy() {
    assert_damage_is_caught(&Scene::new);
}

#[test]
fn a_row_that_does_not_fit_fails_the_job_and_not_the_application() {
    assert_misfit_fails_only_the_job(&Scene::new);
    assert_new_foreign_key_is_checked(&Scene::new);
}

#[test]
fn a_change_that_is_given_up_leaves_no_trace() {
    assert_forget_leaves_no_trace(&Scene::new);
    assert_failed_index_leaves_no_trace(&Scene::new);
    assert_plan_and_try_change_nothing(&Scene::new);
}

#[test]
fn a_rebuild_follows_what_happens_while_it_is_stopped() {
    assert_changed_table_starts_over(&Scene::new);
    assert_keep_follows_other_tables(&Scene::new);
}

#[test]
fn what_cannot_be_done_safely_is_refused() {
    assert_unsafe_rebuilds_are_refused(&Scene::new);
    assert_second_job_is_refused(&Scene::new);
}

#[test]
fn each_statement_of_alter_leaves_what_it_would_alone() {
    let setup = counters(700)
        + "UPDATE t SET v = NULL WHERE id % 3 = 0; CREATE INDEX t_v ON t (v); CREATE UNIQUE INDEX t_u ON t (v, id)";
    for ddl in [
        "DROP TABLE t",
        "DROP INDEX t_v; DROP INDEX IF EXISTS t_v; CREATE INDEX IF NOT EXISTS t_u ON t (n)",
        "ALTER TABLE t ADD COLUMN w TEXT; CREATE INDEX t_w ON t (w COLLATE NOCASE, n); ALTER TABLE t RENAME TO renamed",
        "ALTER TABLE t ADD COLUMN w AS (id * 2) NOT NULL",
        "ALTER TABLE t DROP COLUMN n",
    ] {
        assert_eq!(assert_alters_as_plain(&Scene::new, &setup, ddl).query("PRAGMA integrity_check"), "ok");
    }
}

#[test]
fn rowids_and_counters_stay() {
    let scene = Scene::new(
        "CREATE TABLE t (name TEXT, spare); INSERT INTO t (rowid, name) VALUES (7, 'a'), (90, 'b');
        CREATE TABLE c (id INTEGER PRIMARY KEY AUTOINCREMENT, spare); INSERT INTO c VALUES (1, 0), (50, 0)",
    );
    scene
        .job("step s { alter { ALTER TABLE t DROP COLUMN spare } }\nstep k { rebuild c\nkeep { id = 1 } }")
        .run("")
        .exits(0);
    assert_eq!(scene.query("SELECT rowid, * FROM t"), "7 a, 90 b");
    assert_eq!(scene.sql("INSERT INTO c (spare) VALUES (1)").query("SELECT id FROM c"), "1, 51");
}

#[test]
fn a_vacuum_that_renumbers_rows_has_the_copy_start_over() {
    let scene = Scene::new(&format!(
        "CREATE TABLE t (n); {} INSERT INTO t SELECT i FROM s; DELETE FROM t WHERE n < 50",
        series(100)
    ));
    scene.step("rebuild t\nkeep { n % 2 = 0 }").run("--postpone-swap").exits(3);
    scene.sql("VACUUM").run_matches("", "DELETE FROM t WHERE n % 2 = 1").stderr_has("starts over");
}

#[test]
fn it_says_so_when_the_application_outruns_it() {
    let scene = Scene::new(&counters(2_000));
    scene.step("rebuild t").run("--postpone-swap").exits(3);
    scene.step("rebuild t\nthrottle 50 rows/s").sql("UPDATE t SET n = 1 WHERE id <= 200");
    let mut run = scene.start("");
    let mut write = scene.db.writer();
    let mut id = 200;
    crate::support::eventually(|| {
        id += 2;
        write(&format!("UPDATE t SET n = 1 WHERE id IN ({id}, {id} + 1)"));
        run.has_ended() || run.stderr_so_far().contains("writes faster")
    });
    run.wait_for("the application writes faster than step `s` catches up");
}

#[test]
#[cfg(feature = "bundled-sqlite")]
fn a_default_that_versions_spell_differently_is_neither_indexed_nor_copied() {
    for default in ["0.00", "-1.50", "1e3", "true"] {
        let scene = Scene::new(&(counters(5) + &format!("ALTER TABLE t ADD price TEXT DEFAULT {default}")));
        scene.step("alter { CREATE INDEX by_price ON t (price) }").run_is_refused("", "the default of `price`");
        scene.step("rebuild t").run_is_refused("", "the default of `price`");
    }
    Scene::new(&(counters(5) + "ALTER TABLE t ADD price TEXT DEFAULT 0")).step("rebuild t").run("").exits(0);
}

#[test]
fn a_null_does_not_fit_a_new_rowid() {
    let scene = Scene::new("CREATE TABLE t (id INT, v); INSERT INTO t VALUES (1, 1), (NULL, 2), (9, 3)");
    scene
        .step("rebuild t\nas { CREATE TABLE t (id INTEGER PRIMARY KEY, v) }")
        .run("")
        .exits(1)
        .stderr_has("does not fit");
}
