//! `try` leaves nothing behind.

use super::scene;
use crate::support::{Scene, counters};

const SEQUENCE: &str = "CREATE SEQUENCE numbers; SELECT setval('numbers', 100);
    CREATE FUNCTION rewind() RETURNS int LANGUAGE sql AS $$ SELECT setval('numbers', 1)::int $$;
    CREATE FUNCTION on_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM rewind(); RETURN NULL; END $$;";

fn with_sequence(more: &str) -> Scene {
    scene(&format!("{} {SEQUENCE} {more}", counters(20)))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_sequence_is_never_set_however_the_call_is_reached() {
    let trigger = |event: &str, table: &str| {
        format!("CREATE TRIGGER g AFTER {event} ON {table} FOR EACH ROW EXECUTE FUNCTION on_change();")
    };
    let cascade = "CREATE TABLE c (t_id int REFERENCES t ON DELETE CASCADE); INSERT INTO c SELECT id FROM t;";
    let partitioned = "CREATE TABLE p (a int) PARTITION BY LIST (a); CREATE TABLE rest PARTITION OF p DEFAULT;";
    let operator = "CREATE FUNCTION op(int, int) RETURNS int LANGUAGE sql AS 'SELECT rewind()';
        CREATE OPERATOR ### (FUNCTION = op, LEFTARG = int, RIGHTARG = int)";
    let on_ddl = "CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM rewind(); END $$;
        CREATE EVENT TRIGGER e ON ddl_command_end WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION on_ddl()";
    let copy = "source t\neach chunk { INSERT INTO p SELECT id FROM t }";
    for (setup, step) in [
        ("", "once { DELETE FROM t WHERE id > 5; SELECT pg_catalog.SETVAL ('numbers', 5) }"),
        ("", "once { DO $$ BEGIN PERFORM rewind(); END $$ }"),
        ("", "once { DO $$ BEGIN EXECUTE 'SELECT set' || 'val(''numbers'', 1)'; END $$ }"),
        ("", "once { SELECT query_to_xml('SELECT rewind()', true, true, '') }"),
        ("CREATE PROCEDURE redo() LANGUAGE sql AS 'SELECT rewind()'", "once { CALL redo() }"),
        ("CREATE VIEW w AS SELECT rewind()", "once { SELECT * FROM w }"),
        ("CREATE TABLE p (a int, b int DEFAULT rewind())", "once { INSERT INTO p (a) VALUES (1) }"),
        ("CREATE DOMAIN d AS int CHECK (rewind() > 0); CREATE TABLE p (a d)", "once { INSERT INTO p VALUES (1) }"),
        ("CREATE RULE r AS ON DELETE TO t DO ALSO SELECT rewind()", "once { DELETE FROM t }"),
        (operator, "once { SELECT 1 ### 2 }"),
        (on_ddl, "once { ALTER TABLE t ADD COLUMN more int }"),
        (&trigger("UPDATE", "t"), "source t\neach chunk { UPDATE t SET n = 1 }"),
        (&(cascade.to_owned() + &trigger("DELETE", "c")), "source t\neach chunk { DELETE FROM t }"),
        (&(partitioned.to_owned() + &trigger("INSERT", "rest")), copy),
    ] {
        let scene = with_sequence(setup);
        let output = scene.step(step).rowmill("try job.mill").exits(0);
        assert_eq!(scene.query("SELECT last_value FROM numbers"), "100", "{step}");
        output.stdout_has("step s: not tried, since").stdout_has("a rollback");
        // The step does set the sequence, so leaving it untried was needed.
        scene.run("").exits(0);
        assert_ne!(scene.query("SELECT last_value FROM numbers"), "100", "{step}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn files_programs_session_locks_and_other_connections_are_left_alone() {
    let scene = with_sequence("CREATE EXTENSION dblink; ANALYZE t");
    let file = scene.query("SHOW data_directory") + "/tried.csv";
    let url = scene.db.target();
    for (sql, words) in [
        (format!("COPY t TO '{file}'"), "copies to a file"),
        (format!("COPY (SELECT 1) TO PROGRAM 'cat > {file}'"), "through a program"),
        (format!("SELECT lo_export(lo_from_bytea(0, 'a'), '{file}')"), "calls `lo_export`"),
        (format!("SELECT dblink_exec('{url}', 'DELETE FROM t')"), "calls `dblink_exec`"),
        ("SELECT pg_advisory_lock(1)".to_owned(), "calls `pg_advisory_lock`"),
        ("DELETE FROM t WHERE id > 1; ANALYZE t".to_owned(), "runs ANALYZE"),
    ] {
        scene
            .step(&format!("once {{ {sql} }}"))
            .rowmill("try job.mill")
            .exits(0)
            .stdout_has("not tried")
            .stdout_has(words);
    }
    assert!(!std::path::Path::new(&file).exists());
    assert_eq!(scene.query("SELECT (SELECT count(*) FROM t), reltuples FROM pg_class WHERE relname = 't'"), "20 20");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_that_only_comes_near_such_code_is_tried() {
    let scene = with_sequence(
        "CREATE TRIGGER g AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION on_change();
         CREATE TABLE log (id serial, at timestamptz DEFAULT clock_timestamp(), note text);
         CREATE FUNCTION noted() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           INSERT INTO log (note) VALUES ('setval(1)'); -- no setval(2) here
           RETURN NULL;
         END $$;
         CREATE TRIGGER h AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION noted()",
    );
    scene.job("step a { once { SELECT rewind() } }\nstep b {\nsource t\neach chunk { UPDATE t SET n = 1 }\nhold 1s\n}");
    scene
        .rowmill("try job.mill")
        .exits(0)
        .stdout_has("step a: not tried")
        .stdout_has("step b: about 20 rows would change");
    assert_eq!(scene.query("SELECT last_value, (SELECT count(*) FROM log) FROM numbers"), "100 0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_deferred_foreign_key_fails_the_trial_as_it_would_the_run() {
    let child = "CREATE TABLE child (t int REFERENCES t DEFERRABLE INITIALLY DEFERRED); INSERT INTO child VALUES (3)";
    let scene = scene(&(counters(5) + child));
    scene
        .step("source t\neach chunk { DELETE FROM t }")
        .rowmill("try job.mill")
        .exits(1)
        .stdout_has("from table \"child\"");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_sample_may_have_no_row_that_would_be_saved() {
    let scene = scene(&counters(20));
    scene.step("filter once { id + n = 20 }\neach chunk { UPDATE t SET n = n + 1 }");
    scene.rowmill("try job.mill").exits(0).stdout_has("n '0' -> '1'");
}
