//! Statements that rowmill rewrites, on PostgreSQL.

use super::scene;
use crate::rewriting::{self, each, parents_and_children};
use crate::support::{Database, counters};

#[test]
#[ignore = "needs PostgreSQL"]
fn saved_rows_are_treated_as_on_sqlite() {
    rewriting::assert_changed_rows_are_skipped(&scene);
    rewriting::assert_saved_value_overwrites_no_write(&scene);
    rewriting::assert_other_tables_are_read_by_each_batch(&scene);
    rewriting::assert_repeatable_job_goes_on(&scene);
    rewriting::assert_run_keeps_its_strategy(&scene);
    rewriting::assert_linked_rows_share_a_batch(&scene);
    rewriting::assert_rolled_up_rows_are_never_lost(&scene);
    rewriting::assert_try_shows_the_saved_rows(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_index_for_the_step_and_saved_rows_outlast_kills() {
    rewriting::assert_index_is_built_and_dropped(&scene);
    rewriting::assert_kills_lose_nothing(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_does_not_own_the_table_goes_without_an_index() {
    let role = "DO 'BEGIN CREATE ROLE no_owner LOGIN; EXCEPTION WHEN duplicate_object THEN END';
        GRANT ALL ON SCHEMA public TO no_owner; GRANT ALL ON t, child TO no_owner";
    let mut scene = scene(&(parents_and_children() + role));
    scene.db = Database::Postgres(scene.db.target().replace("//postgres@", "//no_owner@"));
    let delete = "DELETE FROM t WHERE id NOT IN (SELECT t_id FROM child WHERE t_id > 9)";
    scene.step(&each(delete)).run_matches("", delete).stderr_has("no index could be built");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn saving_is_not_ended_by_a_statement_timeout() {
    let scene = scene(&(counters(9) + "CREATE TABLE totals (n int)"));
    let insert = "INSERT INTO totals SELECT DISTINCT n FROM t, (SELECT pg_sleep(0.6)) AS pause";
    scene.job(&format!("setting statement_timeout = 400\nstep s {{\n{}\n}}", each(insert))).run_matches("", insert);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_volatile_function_that_reads_the_changes_is_not_run_ahead() {
    let function = "CREATE FUNCTION top() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT max(n) FROM t); END'";
    scene(&(counters(9) + function)).step(&each("UPDATE t SET n = top() + 1")).run_is_refused("", "error[self_read]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_with_that_writes_runs_whole_in_each_batch() {
    let setup = counters(10)
        + "CREATE TABLE homes (id int GENERATED ALWAYS AS (t_id + 100) STORED PRIMARY KEY, t_id int);
        ALTER TABLE t ADD home int REFERENCES homes; CREATE TABLE log (home int REFERENCES homes)";
    let made = "WITH made AS (INSERT INTO homes (t_id) SELECT id FROM t WHERE id > 2 RETURNING id, t_id)";
    for rest in ["UPDATE t SET home = made.id FROM made WHERE made.t_id = t.id", "INSERT INTO log SELECT id FROM made"]
    {
        let statement = format!("{made} {rest}");
        scene(&setup).step(&each(&statement)).run_matches("", &statement);
    }
    for (rest, rule) in [
        ("UPDATE t SET n = 1 FROM made WHERE made.t_id = t.id + 1", "chunk_use"),
        ("UPDATE t SET n = (SELECT count(*) FROM made)", "chunk_use"),
        ("INSERT INTO log SELECT max(id) FROM made", "whole_result"),
        ("INSERT INTO log SELECT id + 1 FROM made", "foreign_key"),
    ] {
        scene(&setup).step(&each(&format!("{made} {rest}"))).run_is_refused("", &format!("error[{rule}]"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_simple_view_is_changed_through_its_table() {
    let view = "CREATE VIEW low AS SELECT id, n FROM t WHERE id < 8 AND n = 0";
    let update = "UPDATE low SET n = n + 1 WHERE low.id > 2";
    let step = format!("source low\neach chunk {{ {update} }}\nchunk 3 rows");
    scene(&(counters(10) + view)).step(&step).run_matches("", update);
    scene(&(counters(10) + view + " WITH CHECK OPTION")).step(&step).run_is_refused("", "write to the table behind it");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn duplicates_go_from_a_table_with_no_key() {
    let delete = "DELETE FROM t a USING t b WHERE a.n = b.n AND a.ctid > b.ctid";
    scene("CREATE TABLE t AS SELECT i % 4 AS n FROM generate_series(1, 20) i")
        .step(&each(delete))
        .run_matches("", delete);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_duplicate_with_no_key_that_has_changed_is_skipped() {
    let scene = scene("CREATE TABLE t AS SELECT i % 2 AS n, i FROM generate_series(1, 2000) i");
    let delete = "DELETE FROM t a USING t b WHERE a.n = b.n AND a.ctid > b.ctid AND b.i < 3";
    scene.step(&format!("source t\neach chunk {{ {delete} }}\nchunk 3 ways")).run("--max-chunks 1 --degree 1").exits(3);
    scene.sql("UPDATE t SET n = 5 WHERE i = 1999").run("").exits(4);
    scene.run("--accept-skipped").exits(0);
    assert_eq!(scene.query("SELECT i FROM t ORDER BY i"), "1, 2, 1999");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_summary_of_a_large_source_is_worked_out_once() {
    rewriting::assert_summary_of_large_source_is_worked_out_once(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn places_under_a_deferrable_key_are_not_numbered_anew_in_batches() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, place int UNIQUE DEFERRABLE)";
    scene(table).step(&each("UPDATE t SET place = 10 - id")).run_is_refused("", "error[other_rows]");
}
