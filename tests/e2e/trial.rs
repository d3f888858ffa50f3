//! `try` ends soon, agrees with the run, and says what it could not try.

use crate::support::{Scene, counters, series};

/// It never ends for the row with this id.
fn endless_for(id: &str) -> String {
    format!("(WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i FROM s WHERE t.id = {id}) SELECT count(*) FROM s)")
}

#[test]
fn a_row_that_never_ends_is_named_and_passed() {
    let scene = Scene::new(&counters(20));
    scene.step(&format!("source t\neach chunk {{ UPDATE t SET n = {} }}", endless_for("7")));
    scene.rowmill("try job.mill").exits(0).stdout_has("at least 19 rows would change").stdout_has("row 7: not tried");
}

#[test]
fn a_program_that_never_answers_is_given_up() {
    let scene = Scene::new(&counters(20));
    scene.step(
        "source t\nread { SELECT id FROM t }\nthrough \"sleep 600\"\nwrite { UPDATE t SET n = 1 WHERE id = :id }",
    );
    scene.rowmill("try job.mill --run-programs").exits(0).stdout_has("not tried, since not even one batch ended");
}

#[test]
fn the_count_of_rows_agrees_with_the_table_below_it() {
    let scene = Scene::new(&counters(20_000));
    scene.step("source t\nfilter { id = 7 }\neach chunk { DELETE FROM t }");
    let output = scene.rowmill("try job.mill").exits(0).stdout_has("about 1 row would change");
    let line = output.stdout.lines().find(|line| line.trim_start().starts_with("t ")).unwrap();
    assert_eq!(line.split_whitespace().collect::<Vec<_>>(), ["t", "0", "0", "1"]);
}

#[test]
fn a_step_that_needs_an_earlier_one_is_not_said_to_fail() {
    let scene = Scene::new(&format!(
        "CREATE TABLE users (id INTEGER PRIMARY KEY); CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer REFERENCES users);
        {} INSERT INTO users SELECT i FROM s; INSERT INTO orders SELECT id, id FROM users",
        series(100)
    ));
    scene.job(
        "step unlink {\nsource orders\neach chunk { UPDATE orders SET buyer = NULL }\n}
        step purge {\nsource users\neach chunk { DELETE FROM users }\n}",
    );
    scene.rowmill("try job.mill").exits(0).stdout_has("needs the rows that step `unlink` changes first");
    scene.run_matches("", "UPDATE orders SET buyer = NULL; DELETE FROM users");
}
