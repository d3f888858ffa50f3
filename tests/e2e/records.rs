//! What the records keep beside checkpoints, and what happens when they are damaged.

use crate::support::{INCREMENT, Scene, counters};

/// It saves keys and keeps partial aggregates, and so owns two tables while it is under way.
const OWNS_TWO_TABLES: &str = "source t\nfilter once { n = 0 }\nchunk 5 rows\n\
    each chunk { INSERT INTO totals SELECT count(*) FROM t }";

/// `scene` has the table `t`. `step_tables` counts the tables that steps have made for themselves.
pub fn assert_owned_tables_are_registered_and_dropped(scene: &Scene, step_tables: &str) {
    let registered =
        "SELECT count(*) FROM rowmill_object o JOIN rowmill_step s ON s.id = o.step WHERE o.kind = 'table'";
    let counts = || [scene.query(step_tables), scene.query(registered)];
    scene.sql("CREATE TABLE totals (n BIGINT)");
    scene
        .write("other.mill", "job other\nstep s { check { SELECT 1 WHERE 1 = 0 } }")
        .rowmill("run other.mill")
        .exits(0);

    scene.step(OWNS_TWO_TABLES).run("--max-chunks 1").exits(3);
    assert_eq!(counts(), ["2", "2"]);
    scene.rowmill("forget job.mill --force").exits(0);
    assert_eq!(counts(), ["0", "0"]);

    scene.run("--max-chunks 1").exits(3);
    assert_eq!(counts(), ["2", "2"]);
    scene.run("").exits(0);
    assert_eq!(counts(), ["0", "0"]);
    assert_eq!(scene.query("SELECT n FROM totals"), scene.query("SELECT count(*) FROM t"));
}

pub const STEP_TABLES_ON_SQLITE: &str = "SELECT count(*) FROM sqlite_master \
    WHERE type = 'table' AND (name GLOB 'rowmill_picks_*' OR name GLOB 'rowmill_partials_*')";

#[test]
fn the_tables_that_a_step_owns_are_registered_and_dropped() {
    assert_owned_tables_are_registered_and_dropped(&Scene::new(&counters(20)), STEP_TABLES_ON_SQLITE);
}

#[test]
fn a_table_of_the_application_is_not_dropped_on_the_word_of_the_register() {
    let scene = Scene::new(&counters(20));
    scene.step(&format!("{INCREMENT}\nchunk 5 rows")).run("--max-chunks 1").exits(3);
    scene.sql("INSERT INTO rowmill_object SELECT id, 't', 'table', '', '', NULL, NULL FROM rowmill_step");
    scene.run("").exits(1).stderr_has("records in this database are damaged");
    assert_eq!(scene.query("SELECT count(*) FROM t"), "20");
}

/// `scene` has the table `t`.
pub fn assert_job_text_is_stored(scene: &Scene) {
    let stores_job_file = || {
        let text = scene.read("job.mill").replace('\'', "''");
        scene.query(&format!("SELECT count(*) FROM rowmill_run WHERE job_text = '{text}'")) == "1"
    };
    scene
        .step(&format!("# It's :1 of {{{{ two }}}} \\ rowmill_step\n{INCREMENT}\nchunk 5 rows"))
        .run("--max-chunks 1")
        .exits(3);
    assert!(stores_job_file());
    scene.step("source t\neach chunk { UPDATE t SET n = n + 2 }\nchunk 5 rows").run("--amend").exits(0);
    assert!(stores_job_file());
}

#[test]
fn a_run_stores_its_job_file() {
    assert_job_text_is_stored(&Scene::new(&counters(20)));
}

#[test]
fn a_record_of_the_wrong_type_stops_the_run_before_it_changes_anything() {
    // Chunks are read when their step starts, which is too late for a refusal.
    for (table, column, value, exit) in [
        ("rowmill_chunk", "changed", "'many'", 1),
        ("rowmill_chunk", "wave", "1.5", 1),
        // If this were taken for no checkpoint, the chunk's rows would be changed again.
        ("rowmill_chunk", "reached", "x'00'", 1),
        ("rowmill_step", "gated", "'none'", 2),
        ("rowmill_run", "started_at", "x'00'", 2),
    ] {
        let scene = Scene::new(&counters(20));
        scene.step(&format!("{INCREMENT}\nchunk 5 rows")).run("--max-chunks 1").exits(3);
        scene.sql(&format!("UPDATE {table} SET {column} = {value}"));
        let before = scene.db.contents();
        scene.run("").exits(exit).stderr_has(&format!("records in this database are damaged: `{column}` is not"));
        assert_eq!(scene.db.contents(), before);
    }
}
