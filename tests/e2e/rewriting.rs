//! Statements that rowmill rewrites. The property test has most shapes; these are about what happens around them.

use std::time::Duration;

use crate::support::{Scene, counters, series, snapshot};

type NewScene<'a> = &'a dyn Fn(&str) -> Scene;

const DEDUPE: &str = "DELETE FROM t WHERE id NOT IN (SELECT min(id) FROM t GROUP BY n)";
const RECOUNT: &str =
    "UPDATE t SET n = c.n FROM (SELECT t_id, count(*) AS n FROM child GROUP BY t_id) c WHERE c.t_id = t.id";

pub fn each(statements: &str) -> String {
    format!("source t\neach chunk {{ {statements} }}\nchunk 3 rows")
}

/// `t`, and enough rows in `child` for an index to be built, of which some have no parent.
pub fn parents_and_children() -> String {
    let children = format!("{} INSERT INTO child SELECT i, nullif(i % 40, 0) FROM s;", series(12_000));
    counters(30) + "CREATE TABLE child (id INTEGER PRIMARY KEY, t_id INTEGER);" + &children
}

pub fn assert_changed_rows_are_skipped(new_scene: NewScene) {
    let scene = new_scene(&counters(12));
    scene.step(&each(DEDUPE)).run("--max-chunks 1").exits(3);
    scene.sql(
        "UPDATE t SET n = 1 WHERE id IN (5, 9); UPDATE t SET v = 'no matter' WHERE id = 6; DELETE FROM t WHERE id = 7",
    );
    scene.run("").exits(4);
    assert_eq!(scene.query("SELECT id FROM t ORDER BY id"), "1, 5, 9");
    assert_eq!(scene.query("SELECT key FROM rowmill_skipped ORDER BY 1"), "5, 9");
    scene.sql("UPDATE t SET n = 0 WHERE id = 9").run("--retry-skipped").exits(4);
    assert_eq!(scene.query("SELECT key FROM rowmill_skipped"), "5");
    scene.run("").exits(4);
    scene.run("--accept-skipped").exits(0);
    assert_eq!(scene.query("SELECT id FROM t ORDER BY id"), "1, 5");
}

pub fn assert_saved_value_overwrites_no_write(new_scene: NewScene) {
    let scene = new_scene(&counters(9));
    let step = each(
        "UPDATE t SET n = r.place FROM (SELECT id, sum(n + 1) OVER (ORDER BY id) AS place FROM t) r WHERE r.id = t.id",
    );
    scene.step(&step).run("--max-chunks 1").exits(3);
    scene.sql("UPDATE t SET n = 100 WHERE id = 8").run("").exits(4);
    assert_eq!(scene.query("SELECT n FROM t WHERE id > 6 ORDER BY id"), "7, 100, 9");
}

pub fn assert_other_tables_are_read_by_each_batch(new_scene: NewScene) {
    let scene = new_scene(&(counters(9) + "CREATE TABLE child (t_id INTEGER)"));
    scene
        .step(&each(&format!("{DEDUPE} AND NOT EXISTS (SELECT 1 FROM child WHERE t_id = t.id)")))
        .run("--max-chunks 1")
        .exits(3);
    scene.sql("INSERT INTO child VALUES (8)").run("").exits(0);
    assert_eq!(scene.query("SELECT id FROM t ORDER BY id"), "1, 8");
}

pub fn assert_repeatable_job_goes_on(new_scene: NewScene) {
    let scene = new_scene(&counters(9));
    scene.job(&format!("repeatable\nstep s {{\n{}\n}}", each(DEDUPE))).run("--max-chunks 1").exits(3);
    scene.sql("UPDATE t SET n = 1 WHERE id IN (7, 8)").run("").exits(4);
    scene.run("").exits(0);
    assert_eq!(scene.query("SELECT id FROM t ORDER BY id"), "1, 7");
}

pub fn assert_run_keeps_its_strategy(new_scene: NewScene) {
    for (before, after) in [
        (DEDUPE, "DELETE FROM t WHERE n = 0"),
        ("DELETE FROM t WHERE id > 1", DEDUPE),
        (DEDUPE, &DEDUPE.replace("min", "max")),
    ] {
        let scene = new_scene(&counters(9));
        scene.step(&each(before)).run("--max-chunks 1").exits(3);
        scene.step(&each(after)).run_is_refused("--amend", "cannot carry on as it began");
    }
}

pub fn assert_index_is_built_and_dropped(new_scene: NewScene) {
    let scene = new_scene(&parents_and_children());
    let before = scene.db.schema();
    scene.step(&each(RECOUNT)).run("--max-chunks 1").exits(3).stderr_has("building an index");
    assert_eq!(scene.db.objects_for("child"), "rowmill_by2_child");
    scene.rowmill("forget j --force").exits(0);
    assert_eq!((scene.db.schema(), scene.db.objects_for("child")), (before.clone(), String::new()));

    scene.run("--max-chunks 1").exits(3);
    scene.sql("INSERT INTO child VALUES (20000, 29); DELETE FROM child WHERE id = 28").run_matches("", RECOUNT);
    assert_eq!((scene.db.schema(), scene.db.objects_for("child")), (before, String::new()));
}

pub fn assert_kills_lose_nothing(new_scene: NewScene) {
    let tree = "CREATE TABLE tree (id INTEGER PRIMARY KEY, up INTEGER REFERENCES tree (id));";
    for statement in [
        RECOUNT.replace("n = c.n", "n = t.n + c.n"),
        "INSERT INTO tree SELECT child.id, nullif(child.id + 1, 201) FROM child, t WHERE child.id <= 200 AND t.id = 1".to_owned(),
        "INSERT INTO child SELECT child.id + 20000, t_id FROM child, t WHERE t.id = t_id AND t_id IN (SELECT max(t_id) - 20 FROM child)".to_owned(),
    ] {
        let scene = new_scene(&(parents_and_children() + tree));
        let wanted = scene.db.contents_after(&statement);
        scene.step(&each(&statement));
        for milliseconds in (10..200).step_by(23) {
            let running = scene.start("");
            std::thread::sleep(Duration::from_millis(milliseconds));
            running.signal(libc::SIGKILL);
        }
        scene.run("").exits(0);
        assert!(scene.db.contents() == wanted && scene.db.objects_for("child").is_empty(), "{statement}");
    }
}

pub fn assert_linked_rows_share_a_batch(new_scene: NewScene) {
    // A chain that runs against the order of the keys, and a cycle.
    let setup = "CREATE TABLE t (id INTEGER PRIMARY KEY, up INTEGER REFERENCES t (id));
        INSERT INTO t VALUES (1, NULL), (2, 9), (3, 2), (4, 1), (5, 8), (6, 1), (7, 5), (8, 7), (9, 1), (10, 3)";
    let delete = "DELETE FROM t WHERE id > 1";
    new_scene(setup).step(&(each(delete) + "\nbatch 1 rows")).run_matches("", delete);
}

pub fn assert_rolled_up_rows_are_never_lost(new_scene: NewScene) {
    let roll_up = "INSERT INTO totals SELECT id % 2, count(*) FROM t WHERE id < 9 GROUP BY id % 2 ORDER BY 1; DELETE FROM t WHERE id < 9";
    let scene = new_scene(&(counters(10) + "CREATE TABLE totals (kind INTEGER, n INTEGER)"));
    let wanted = scene.db.contents_after(roll_up);
    scene.step(&each(roll_up)).run("--max-chunks 2").exits(3);
    scene.rowmill("forget j --force").exits(2).stderr_has("whose totals are only in");
    scene.run_is_refused("--abandon", "whose totals are only in");
    scene.run("").exits(0);
    assert_eq!(scene.db.contents(), wanted);
}

pub fn assert_try_shows_the_saved_rows(new_scene: NewScene) {
    let scene = new_scene(&(counters(50) + "CREATE TABLE totals (n INTEGER)"));
    let before = scene.db.contents();
    scene.step(&each(DEDUPE)).rowmill("try job.mill").exits(0).stdout_has("49 rows");
    scene
        .step(&each("INSERT INTO totals SELECT DISTINCT id / 10 FROM t"))
        .rowmill("try job.mill")
        .exits(0)
        .stdout_has("6 rows");
    assert_eq!(scene.db.contents(), before);
}

pub fn assert_summary_of_large_source_is_worked_out_once(new_scene: NewScene) {
    let setup = counters(12_000);
    let ranks = |partition: &str| {
        let ranked = format!("SELECT id, row_number() OVER ({partition} ORDER BY id DESC) AS place FROM t");
        format!("UPDATE t SET n = r.place FROM ({ranked}) r WHERE r.id = t.id")
    };
    for (group, statement, is_saved) in [
        ("id % 3", ranks("PARTITION BY v"), true),
        ("id / 3", ranks("PARTITION BY v"), false),
        ("id / 3", ranks(""), true),
    ] {
        let scene = new_scene(&format!("{setup} UPDATE t SET v = {group}"));
        let wanted = scene.db.contents_after(&statement);
        scene.step(&format!("source t\neach chunk {{ {statement} }}\nchunk 3 ways")).run("--max-chunks 1").exits(3);
        assert_eq!(scene.query("SELECT count(*) FROM rowmill_object WHERE name LIKE '%picks%'") == "1", is_saved);
        scene.run("").exits(0);
        assert!(scene.db.contents() == wanted, "{statement}");
    }
}

#[test]
fn a_summary_of_a_large_source_is_worked_out_once() {
    assert_summary_of_large_source_is_worked_out_once(&Scene::new);
}

#[test]
fn new_rows_with_generated_ids_may_refer_to_older_ones() {
    let tree =
        "CREATE TABLE tree (id INTEGER PRIMARY KEY, up INTEGER REFERENCES tree); INSERT INTO tree VALUES (1, NULL)";
    let insert = "INSERT INTO tree (up) SELECT nullif(id % 2, 0) FROM t ORDER BY id DESC";
    Scene::new(&(counters(9) + tree)).step(&each(insert)).run_matches("", insert);
}

#[test]
fn a_saved_row_that_has_changed_in_a_column_that_matters_is_skipped() {
    assert_changed_rows_are_skipped(&Scene::new);
    assert_saved_value_overwrites_no_write(&Scene::new);
}

#[test]
fn what_another_table_says_is_not_saved() {
    assert_other_tables_are_read_by_each_batch(&Scene::new);
}

#[test]
fn changed_rows_do_not_hold_up_a_repeatable_job() {
    assert_repeatable_job_goes_on(&Scene::new);
}

#[test]
fn a_run_keeps_the_strategy_that_it_began_with() {
    assert_run_keeps_its_strategy(&Scene::new);
}

#[test]
fn a_step_s_own_index_follows_the_application_and_leaves_no_trace() {
    assert_index_is_built_and_dropped(&Scene::new);
}

#[test]
fn a_rewritten_statement_is_applied_once_through_kills() {
    assert_kills_lose_nothing(&Scene::new);
}

#[test]
fn rows_that_refer_to_each_other_go_together() {
    assert_linked_rows_share_a_batch(&Scene::new);
}

#[test]
fn a_roll_up_cannot_be_given_up_halfway() {
    assert_rolled_up_rows_are_never_lost(&Scene::new);
}

#[test]
fn try_counts_what_would_be_saved() {
    assert_try_shows_the_saved_rows(&Scene::new);
}

#[test]
fn delete_and_update_take_a_limit() {
    let newest = "id IN (SELECT id FROM t WHERE id <> 9 ORDER BY id DESC LIMIT 4)";
    for head in ["DELETE FROM t", "UPDATE t SET n = n + 1"] {
        let step = each(&format!("{head} WHERE id <> 9 ORDER BY id DESC LIMIT 4"));
        Scene::new(&counters(10)).step(&step).run_matches("", &format!("{head} WHERE {newest}"));
    }
}

#[test]
fn a_view_can_be_the_source() {
    let scene =
        Scene::new(&(counters(10) + "CREATE VIEW odd AS SELECT id FROM t WHERE id % 2; CREATE TABLE copy (id)"));
    let insert = "INSERT INTO copy SELECT id FROM odd";
    scene.step(&format!("source odd\nfilter {{ id > 3 }}\neach chunk {{ {insert} }}")).run_is_refused("", "is a view");
    scene.step(&format!("source odd\neach chunk {{ {insert} }}")).run_matches("", insert);
}

#[test]
fn many_groups_are_saved_and_inserted_in_batches() {
    let group = |modulus| format!("INSERT INTO totals SELECT id % {modulus}, count(*) FROM t GROUP BY 1");
    for (modulus, words) in [(10, "partial aggregates"), (15_000, "are saved before the first change")] {
        let scene = Scene::new(&(counters(25_000) + "CREATE TABLE totals (kind, n)"));
        let wanted = scene.db.contents_after(&group(modulus));
        scene
            .step(&format!("source t\neach chunk {{ {} }}", group(modulus)))
            .rowmill("plan job.mill")
            .stdout_has(words);
        scene.rowmill("compile job.mill -o job.sql").exits(0);
        scene.run("--max-chunks 1 --reviewed job.sql").exits(3);
        scene.run("--reviewed job.sql").exits(0);
        assert!(scene.db.contents() == wanted);
    }
}

#[test]
fn the_compiled_sql_says_what_is_rewritten_and_its_script_does_the_same() {
    let mut listings = String::new();
    for statement in [
        RECOUNT,
        "UPDATE t SET n = id - (SELECT avg(id + n) FROM t), v = upper(v)",
        "INSERT INTO tree SELECT id, nullif(id + 1, 31) FROM t",
        "DELETE FROM old WHERE id IN (SELECT id FROM t)",
    ] {
        let trees = "CREATE TABLE tree (id INTEGER PRIMARY KEY, up REFERENCES tree); CREATE TABLE old (id INTEGER PRIMARY KEY); INSERT INTO old VALUES (3), (99)";
        let scene = Scene::new(&(parents_and_children() + trees));
        let wanted = scene.db.contents_after(statement);
        listings += &scene.step(&each(statement)).rowmill("compile job.mill").exits(0).stdout;
        let script = scene.rowmill("plan job.mill --format sql").exits(0).stdout;
        assert!(scene.sql(&script.replace(".bail on", "")).db.contents() == wanted, "{script}");
    }
    snapshot("rewritten_statements", &listings);
}

#[test]
fn a_window_under_a_saved_filter_resumes_in_the_form_that_it_began_in() {
    let scene = Scene::new(&counters(9));
    let update = "UPDATE t SET n = r.place FROM (SELECT id, row_number() OVER (PARTITION BY v ORDER BY id) AS place FROM t) r \
                  WHERE r.id = t.id";
    scene.step(&format!("source t\nfilter {{ n >= (SELECT avg(n) FROM t) }}\neach chunk {{ {update} }}\nchunk 3 rows"));
    scene.run("--max-chunks 1").exits(3);
    scene.run("").exits(0);
    assert_eq!(scene.query("SELECT sum(n) FROM t"), "9");
}
