//! Plain SQL on PostgreSQL.

use std::process::Command;

use rowmill_compiler::dialect::Dialect;

use super::scene;
use crate::plain_sql::{self, LARGE, assert_is_refused, assert_runs_as_in_shell, run_script};
use crate::property;
use crate::support::server::program;
use crate::support::{Running, counters, eventually};

#[test]
#[ignore = "needs PostgreSQL"]
fn a_script_leaves_what_a_shell_does_through_stops_and_kills() {
    property::scripts::assert_scripts_leave_what_a_shell_does(&scene, Dialect::Postgres, 3);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn usual_scripts_run_in_batches() {
    plain_sql::assert_usual_scripts_run_in_batches(&scene);
    let script = "CREATE TYPE mood AS ENUM ('new'); ALTER TABLE public.t ADD m mood; ALTER TYPE mood ADD VALUE 'old';
        UPDATE public.t SET m = 'old'; ALTER TABLE t ALTER m SET NOT NULL, ALTER n TYPE bigint;
        CREATE INDEX CONCURRENTLY by_m ON t (m); ANALYZE t";
    assert_runs_as_in_shell(&scene, &counters(LARGE), script, "each chunk");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_stays_in_one_transaction_is_refused_on_a_large_table() {
    plain_sql::assert_long_locks_are_refused_on_large_tables(&scene);
    let scene = scene(&counters(LARGE));
    assert_is_refused(&scene, "DO $$ BEGIN UPDATE t SET n = 1; END $$", "long_lock");
    let on_unknown_table = |sql: &str| format!("DO $$ BEGIN EXECUTE format('{sql}', chr(116)); END $$");
    assert_is_refused(&scene, &on_unknown_table("UPDATE %I SET n = 1"), "long_lock");
    run_script(&scene, &on_unknown_table("GRANT SELECT ON %I TO PUBLIC"), "").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copy_is_not_parted_from_a_removal_that_only_the_schema_shows() {
    plain_sql::assert_copy_is_not_parted_from_a_removal_that_only_the_schema_shows(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_setting_that_is_only_made_as_the_script_runs_is_refused() {
    let setup = counters(3)
        + "CREATE FUNCTION act_as(who text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('app.who', who, false) $$";
    let update = "UPDATE t SET v = current_setting('app.who', true)";
    for first in [
        "SELECT set_config('app.who', current_user, false)",
        "DO $$ BEGIN SET app.who = 'x'; END $$",
        "SELECT act_as('x')",
    ] {
        assert_is_refused(&scene(&setup), &format!("{first}; {update}"), "changes a setting as it runs");
        assert_runs_as_in_shell(&scene, &setup, &format!("BEGIN; {first}; {update}; COMMIT"), "once {");
    }
    assert_is_refused(&scene(&setup), &format!("ALTER DATABASE shop SET timezone = 'UTC'; {update}"), "to the end");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_changes_its_type_once_nothing_refers_to_it() {
    let setup = counters(9) + "CREATE TABLE child (id int PRIMARY KEY, t_id int CONSTRAINT of_t REFERENCES t)";
    let script = "ALTER TABLE child DROP CONSTRAINT of_t; ALTER TABLE t ALTER id TYPE text";
    assert_runs_as_in_shell(&scene, &setup, script, "alter {");
    let in_front = "SET search_path TO front, public; CREATE TABLE t (id int)";
    assert_runs_as_in_shell(&scene, &(counters(1) + "CREATE SCHEMA front"), in_front, "alter {");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_mistake_in_the_last_statement_changes_nothing() {
    plain_sql::assert_mistake_in_last_statement_changes_nothing(&scene);
    let scene = scene(&counters(1));
    assert_is_refused(&scene, "DELETE FROM t;\n\\copy t FROM 'rows.csv'", "`\\copy` is a command of psql");
    assert_is_refused(&scene, "DELETE FROM t;\nCOPY t FROM stdin;\n1\t\\N\n\\.", "FROM STDIN");
    assert_is_refused(&scene, "DELETE FROM t; SET work_mme = 1; DELETE FROM t", "work_mme");
    assert_is_refused(
        &scene,
        "DELETE FROM t; DO $$ BEGIN UPDATE t SET n = 1; COMMIT; END $$",
        "a COMMIT or a ROLLBACK",
    );
    let after_block = "DO $$ BEGIN CREATE TYPE kind AS ENUM ('a'); EXCEPTION WHEN duplicate_object THEN NULL; END $$;
        ALTER TABLE t ADD k kind; UPDATE t SET kk = 'a'";
    assert_is_refused(&scene, after_block, "change.sql:2:");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_script_resumes_on_the_schema_that_it_has_half_changed() {
    plain_sql::assert_stopped_script_resumes(&scene);
    plain_sql::assert_failed_script_can_be_amended_or_taken_over(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn functions_and_blocks_are_kept_whole() {
    let script = "DO $$ BEGIN CREATE TYPE kind AS ENUM ('a'); EXCEPTION WHEN duplicate_object THEN NULL; END $$;
        ALTER TABLE t ADD k kind;
        CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $body$
        BEGIN NEW.v := '{ ; ' || NEW.id; RETURN NEW; END $body$;
        CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp();
        UPDATE t SET k = 'a';
        DO $$ BEGIN EXECUTE format('ALTER TABLE t ADD %I int', 'late'); END $$;
        UPDATE t SET late = 1";
    assert_runs_as_in_shell(&scene, &counters(9), script, "each chunk { UPDATE t SET k = 'a'; }");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_setting_holds_from_where_it_stands() {
    let setup = counters(3)
        + "CREATE SCHEMA other; CREATE TABLE other.t (LIKE t INCLUDING ALL); INSERT INTO other.t TABLE t;
        CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n = NEW.n + 100; RETURN NEW; END';
        CREATE TRIGGER mark BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION mark();";
    let script = "SET lock_timeout = '5s'; UPDATE t SET n = n + 1;
        SET search_path TO other, public; UPDATE t SET n = n + 2; RESET search_path;
        SET session_replication_role = replica; UPDATE t SET n = n + 4; SET session_replication_role = DEFAULT;
        BEGIN; SET LOCAL TIME ZONE 'Asia/Tokyo'; UPDATE t SET v = to_timestamp(0)::text; COMMIT;
        BEGIN; UPDATE other.t SET v = to_timestamp(0)::text; SET LOCAL TIME ZONE 'Asia/Tokyo'; UPDATE other.t SET v = v || to_timestamp(0); COMMIT";
    assert_runs_as_in_shell(&scene, &setup, script, "job change\nsetting lock_timeout = 5s\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dump_of_a_schema_makes_the_database_that_ci_compiles_against() {
    let production = scene(
        &(counters(9) + "CREATE TABLE child (id serial PRIMARY KEY, t_id int REFERENCES t); CREATE VIEW w AS TABLE t"),
    );
    let mut dump = Command::new(program("pg_dump"));
    let dump = Running::start(dump.args(["--schema-only", &production.db.target()])).wait().exits(0).stdout;
    let ci = scene("");
    run_script(&ci, &dump, "--name schema").exits(0);
    assert_eq!(ci.db.schema(), production.db.schema());
    ci.rowmill("compile -c 'DELETE FROM t' --schema change.sql").exits(2).stderr_has("pg_dump");

    let script = "ALTER TABLE t ADD m int; UPDATE t SET m = id; CREATE INDEX ON t (m)";
    production.write("reviewed.sql", ci.write("change.sql", script).rowmill("compile change.sql").exits(0).stdout);
    run_script(&production, script, "--reviewed reviewed.sql").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_write_gets_between_a_copy_and_the_drop_of_its_original() {
    let scene = scene(&(counters(3) + "CREATE TABLE copy (LIKE t)"));
    let mut application = scene.db.postgres();
    application.batch_execute("BEGIN; INSERT INTO t VALUES (4, 0)").unwrap();
    scene.write("change.sql", "INSERT INTO copy SELECT * FROM t; DROP TABLE t");
    let run = Running::start(&mut scene.command("run change.sql"));
    eventually(|| scene.query("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 't'::regclass") == "1");
    application.batch_execute("COMMIT").unwrap();
    run.wait().exits(0);
    assert_eq!(scene.query("SELECT count(*) FROM copy"), "4");
}
