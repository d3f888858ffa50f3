//! Steps that depend on their job's own DDL, which is tried on stand-ins before any of it runs.

use super::scene;
use crate::support::{Scene, counters};

const FAMILY: &str = "CREATE TABLE child (id serial PRIMARY KEY, t_id int REFERENCES t ON DELETE CASCADE);
    CREATE INDEX of_t ON child (t_id); CREATE VIEW named AS SELECT v FROM t;";

fn after_ddl<'a>(scene: &'a Scene, ddl: &str, action: &str) -> &'a Scene {
    scene.job(&format!("step change {{ once {{ {ddl} }} }}\nstep later {{ {action} }}"))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_later_step_is_refused_before_the_ddl_runs() {
    let scene = scene(&(counters(9) + FAMILY));
    let schema = scene.db.schema();
    let each_statement =
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM child; RETURN NULL; END';
        CREATE TRIGGER g AFTER UPDATE ON t EXECUTE FUNCTION f()";
    for (ddl, action, words) in [
        ("ALTER TABLE t ADD m int", "each chunk { UPDATE public.t SET m = mm }", "column \"mm\" does not exist"),
        ("ALTER TABLE t RENAME n TO m", "check { SELECT n FROM t }", "column \"n\" does not exist"),
        ("ALTER TABLE t RENAME TO u", "each chunk { DELETE FROM t }", "no such table"),
        (each_statement, "each chunk { UPDATE t SET n = 1 }", "error[statement_trigger]"),
        ("ALTER TABLE t ADD m int", "alter { ALTER TABLE t DROP v }", "other objects depend on it"),
        ("ALTER TABLE t ADD m int; DROP VIEW named", "alter { DROP TABLE t }", "other objects depend on it"),
        ("ALTER TABLE t ADD m int", "alter { ALTER TABLE t ADD m int }", "already exists"),
        (
            "DO $$ BEGIN ALTER TABLE t ADD m int; END $$",
            "each chunk { UPDATE t SET m = 1; UPDATE t SET id = -id }",
            "error[key_change]",
        ),
    ] {
        after_ddl(&scene, ddl, action).run_is_refused("", words);
        assert_eq!(scene.db.schema(), schema);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_stand_in_cannot_show_refuses_nothing() {
    let others = "CREATE TYPE mood AS ENUM ('a'); CREATE MATERIALIZED VIEW summary AS SELECT 1 AS a;
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY HASH (id); CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE SCHEMA other; CREATE TABLE other.t (id int PRIMARY KEY);
        CREATE FUNCTION widen(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'ALTER TABLE ' || name || ' ADD m int'; END $$;";
    for (ddl, action) in [
        (
            "DROP TYPE mood; CREATE TYPE mood AS ENUM ('b'); ALTER TABLE t ADD m mood",
            "each chunk { UPDATE t SET m = 'b' }",
        ),
        ("DROP MATERIALIZED VIEW summary", "once { CREATE TABLE summary (b int); INSERT INTO summary (b) VALUES (1) }"),
        ("ALTER TABLE p ADD m int", "each chunk { UPDATE p0 SET m = 1 }"),
        (
            "ALTER TABLE other.t ADD m int",
            "each chunk { UPDATE other.t SET m = t2.n FROM t t2 WHERE t2.id = other.t.id }",
        ),
        ("SELECT widen('t')", "each chunk { UPDATE t SET m = 1 }"),
        (
            "CREATE TABLE public.n (id serial)",
            "once { SELECT setval('public.n_id_seq', 5); ALTER TABLE n ADD CHECK (id > 0) }",
        ),
        (
            "DROP TABLE t CASCADE",
            "once { CREATE VIEW named AS SELECT 1; DROP TABLE child; CREATE TYPE child AS ENUM () }",
        ),
        ("ALTER TABLE t ADD groups int; ALTER TABLE child RENAME TO groups", "each chunk { DELETE FROM groups }"),
    ] {
        after_ddl(&scene(&(counters(9) + FAMILY + others)), ddl, action).run("").exits(0);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn compile_and_plan_see_past_ddl_beside_an_open_transaction() {
    let scene = scene(&(counters(9) + FAMILY));
    let ddl =
        "ALTER TABLE public.t ADD m int; DROP INDEX of_t; CREATE TABLE n (t_id int REFERENCES t); DROP VIEW named";
    after_ddl(&scene, ddl, "each chunk { UPDATE public.t SET m = id }");
    let mut application = scene.db.postgres();
    application.batch_execute("BEGIN; UPDATE t SET n = 1; DELETE FROM child; TABLE named").unwrap();
    scene.rowmill("compile job.mill").exits(0).stdout_has("public.t (update m)").stdout_has(":hi");
    scene.rowmill("plan job.mill").exits(0).stdout_has("of public.t by id");
    scene.rowmill("try job.mill").exits(0);
    application.batch_execute("ROLLBACK").unwrap();
    // On a busy machine the DDL may miss its time limit.
    crate::support::eventually(|| scene.rowmill("try job.mill").exits(0).stdout.contains("NULL -> "));
    assert_eq!(scene.query("SELECT count(*) FROM pg_class WHERE relname IN ('n', 'of_t')"), "1");
}
