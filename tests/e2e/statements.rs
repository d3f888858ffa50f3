//! The user's SQL means in chunks what it means as a single statement.

use crate::support::{Scene, counters};

#[test]
fn the_text_of_a_statement_is_never_misread() {
    for statement in [
        "UPDATE t SET n = n + 1 WHERE id = 2 OR id > 15",
        "UPDATE t SET n = 0xFF -- all of them",
        "UPDATE t SET n = n + 1 WHERE id % 2 = 0 -- the even ones",
        "UPDATE t AS x SET v = '}' || x.v || '{{' /* ; } */",
        "UPDATE main.\"T\" SET (n, v) = (SELECT t.id * 2, 'it''s; fine')",
        "WITH odd(i) AS (VALUES (1), (3), (19)) DELETE FROM t WHERE id IN odd",
        "DELETE FROM t WHERE v LIKE '{%' OR id BETWEEN 3 AND 9 AND n = 0",
        "UPDATE t SET v = CASE WHEN id < 5 THEN 'now' ELSE json_object('a', id) ->> '$.a' END",
    ] {
        Scene::new(&counters(20))
            .step(&format!("source t\neach chunk {{\n{statement}\n}}\nchunk 3 rows"))
            .run_matches("", statement);
    }
}

#[test]
fn parameters_become_literals_and_never_sql() {
    let scene = Scene::new(&counters(9));
    scene.job(
        "param by: int = -2\nparam ids: [int] = [1, 2]\nparam note: text\nparam column: text = \"v\"\nparam on: bool = true
        step s {
          source t
          filter { id IN {{ ids }} }
          each chunk { UPDATE t SET n = n -{{ by }} {% if on %}, {{ column | ident }} = {{ note }}{% endif %} }
        }",
    );
    scene.run_matches(
        "--set ids=3,4 --set \"note='; DROP TABLE t; --\"",
        "UPDATE t SET n = n + 2, v = '''; DROP TABLE t; --' WHERE id IN (3, 4)",
    );
}

#[test]
fn the_filter_picks_once_and_the_chunk_keeps_the_old_values() {
    let scene = Scene::new(&(counters(20) + "CREATE TABLE log (id INTEGER, old TEXT, new TEXT)"));
    scene.step(
        "source t
        filter { v LIKE 'row 1%' }
        each chunk {
          UPDATE t SET v = 'done';
          INSERT INTO log SELECT c.id, c.v, t.v FROM {{ chunk }} c JOIN t ON t.id = c.id;
        }
        chunk 4 rows",
    );
    scene.run_matches("", "INSERT INTO log SELECT id, v, 'done' FROM t WHERE v LIKE 'row 1%'; UPDATE t SET v = 'done' WHERE v LIKE 'row 1%'");
}

#[test]
fn a_name_in_the_filter_cannot_bind_to_another_table() {
    let scene = Scene::new(
        &(counters(9) + "CREATE TABLE u (id INTEGER PRIMARY KEY, n, extra); INSERT INTO u SELECT id, 9, 1 FROM t"),
    );
    let update = "each chunk { UPDATE t SET v = u.n FROM u WHERE u.id = t.id }";
    scene.step(&format!("source t\nfilter {{ extra = 1 }}\n{update}")).run_is_refused("", "no such column: extra");
    scene.step(&format!("source t\nfilter {{ n = 0 }}\n{update}")).run_matches("", "UPDATE t SET v = 9");
}

#[test]
fn the_clock_is_fixed_across_a_resume_but_not_in_triggers() {
    let scene = Scene::new(
        &(counters(6)
            + "CREATE TABLE log (at); CREATE TRIGGER l AFTER UPDATE ON t BEGIN INSERT INTO log VALUES (julianday('now')); END"),
    );
    scene.step("source t\neach chunk { UPDATE t SET v = strftime('%Y-%m-%d %H:%M:%f') || julianday('now') || CURRENT_TIMESTAMP }\nchunk 2 rows");
    scene.run("--max-chunks 1").exits(3);
    scene.run("").exits(0);
    assert_eq!(scene.query("SELECT count(DISTINCT v), (SELECT count(DISTINCT at) > 1 FROM log) FROM t"), "1 1");
}

#[test]
fn the_shells_functions_are_there() {
    let scene = Scene::new(&counters(12));
    scene.step(
        r"source t
        filter { v REGEXP '^row \d{2}$' }
        each chunk { UPDATE t SET n = floor(sqrt(id * 10)) + pow(2, 3), v = ifnull(ln(0), 'none') || ceil(7) }",
    );
    scene.run_matches("", "UPDATE t SET n = 18, v = 'none7' WHERE id >= 10");
}

#[test]
fn old_triggers_may_use_double_quoted_text_but_the_job_may_not() {
    let scene = Scene::new(
        &(counters(5)
            + r#"CREATE TRIGGER old AFTER UPDATE OF n ON t BEGIN UPDATE t SET v = "seen" WHERE id = new.id; END"#),
    );
    scene
        .step(
            r#"source t
        each chunk { UPDATE t SET v = "nmae" }"#,
        )
        .run_is_refused("", "double quotes make a name");
    scene.step("source t\neach chunk { UPDATE t SET n = 1 }").run_matches("", "UPDATE t SET n = 1");
}

#[test]
fn a_row_that_an_index_would_skip_raises_no_json_error() {
    let scene =
        Scene::new(&(counters(9) + r#"UPDATE t SET n = 1, v = '{"a":1}' WHERE id > 4; CREATE INDEX by_n ON t (n)"#));
    let delete = "DELETE FROM t WHERE json_extract(v, '$.a') = 1 AND n = 1";
    scene.step(&format!("source t\neach chunk {{ {delete} }}\nchunk 2 rows")).run_matches("", delete);
}

#[test]
fn a_function_that_only_the_application_has_matters_only_where_it_is_used() {
    let scene = Scene::new(&counters(5));
    let app = scene.db.sqlite();
    app.create_collation("theirs", |one, other| one.cmp(other)).unwrap();
    app.execute_batch("CREATE TABLE u (id INTEGER PRIMARY KEY, name TEXT COLLATE theirs UNIQUE); ALTER TABLE t ADD COLUMN more COLLATE theirs").unwrap();
    drop(app);
    scene.step("source u\neach chunk { UPDATE u SET name = 'x' }").run("").exits(2).stderr_has("theirs");
    scene.step("source t\neach chunk { UPDATE t SET n = 1 }").run("").exits(0);
}

#[test]
fn foreign_keys_are_enforced_unless_the_job_says_not() {
    let scene = Scene::new(&(counters(4) + "CREATE TABLE c (t_id REFERENCES t); INSERT INTO c VALUES (1)"));
    scene.step("source t\neach chunk { DELETE FROM t }").run("").exits(1).stderr_has("FOREIGN KEY");
    scene
        .job("foreign keys off\nstep s {\nsource t\neach chunk { DELETE FROM t }\n}")
        .run_matches("--amend", "PRAGMA foreign_keys = OFF; DELETE FROM t");
}

#[test]
fn what_would_not_last_into_the_next_step_is_refused() {
    for sql in [
        "PRAGMA case_sensitive_like = ON",
        "PRAGMA legacy_alter_table = ON",
        "CREATE TEMP TRIGGER x AFTER UPDATE ON t BEGIN SELECT 1; END",
    ] {
        Scene::new(&counters(1)).step(&format!("once {{ {sql} }}")).run_is_refused("", "each step has its own");
    }
}

#[test]
fn a_lone_vacuum_runs_outside_a_transaction() {
    let scene = Scene::new(&counters(5_000));
    scene
        .job("step a {\nsource t\neach chunk { DELETE FROM t }\n}\nstep b { once { VACUUM } }")
        .run_matches("", "DELETE FROM t");
    assert_eq!(scene.query("PRAGMA freelist_count"), "0");
}
