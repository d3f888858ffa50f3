//! Undo on PostgreSQL.

use rowmill_compiler::dialect::Dialect;

use super::scene;
use crate::property;
use crate::support::{Database, Scene, counters};
use crate::undo::{self, assert_is_undone, each, undoable};

const STAMP: &str =
    "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = clock_timestamp(); RETURN NEW; END';
    CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp();";

/// The same database, for a new role that has been given something.
fn as_role(scene: &Scene, role: &str, grants: &str) -> Scene {
    scene.sql(&format!("CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}; {grants}"));
    let url = scene.db.target().replace("postgres@", &format!("{role}@"));
    Scene { folder: tempfile::tempdir().unwrap(), db: Database::Postgres(url) }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_undone_job_leaves_every_table_as_it_was() {
    let reused = scene("");
    property::undo::assert_jobs_are_undone(&|setup| reused.emptied(setup), Dialect::Postgres, 40);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn conflicts_are_treated_as_on_sqlite() {
    undo::assert_only_changed_columns_go_back(&scene);
    undo::assert_earlier_changes_wait_for_later_ones(&scene);
    undo::assert_no_reference_is_broken(&scene);
    undo::assert_moved_row_is_never_lost(&scene);
    undo::assert_unique_values_go_back_in_turn(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn foreign_keys_hold_while_all_triggers_are_off() {
    let idle = "; CREATE FUNCTION idle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER idle AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION idle();
        CREATE TRIGGER idle AFTER INSERT ON child FOR EACH ROW EXECUTE FUNCTION idle()";
    undo::assert_no_reference_is_broken(&|setup| scene(&format!("{setup}{idle}")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn runs_and_undos_follow_each_other() {
    undo::assert_runs_follow_each_other(&scene);
    undo::assert_changed_schema_is_refused(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_write_of_the_application_is_lost() {
    undo::assert_no_write_is_lost(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn values_come_back_exactly() {
    let scene = scene(
        "CREATE DOMAIN count AS int NOT NULL; CREATE TYPE pair AS (a int, b text);
        CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, f float8, d numeric, j json, b bytea, c count, p pair,
            l int[], new text, twice int GENERATED ALWAYS AS (c * 2) STORED);
        INSERT INTO t (f, d, j, b, c, p, l) VALUES ('-0', 1.50, ' {\"a\": 1, \"a\":2 }', '\\x00ff', 1, ROW(NULL, NULL), '[0:1]={1,2}'),
            (0.1::float8 + 0.2, 'NaN', 'null', '', 2, NULL, '{}'), ('NaN', NULL, NULL, NULL, 3, ROW(1, ''), NULL)",
    );
    let update =
        "UPDATE t SET f = abs(f), d = round(d, 1), j = j::jsonb::json, c = c + 1, p = NULL, l = l[0:1], new = 'x'";
    for statement in
        [update, "DELETE FROM t", &format!("{update}; UPDATE t SET f = f + 6e-17; DELETE FROM t WHERE id = 1")]
    {
        assert_is_undone(&scene, &format!("setting extra_float_digits = 0\n{}", each(statement)));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn partitions_and_equal_rows_with_no_key_go_back() {
    let partitioned = "CREATE TABLE t (id int, n int, v text) PARTITION BY RANGE (n);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (2); CREATE TABLE high PARTITION OF t DEFAULT;
        INSERT INTO t SELECT i % 3, i % 4, 'v' FROM generate_series(1, 24) i;";
    let scene = scene(&format!("{partitioned} {STAMP}"));
    for statement in ["UPDATE t SET n = n + 1", "DELETE FROM low", "INSERT INTO high SELECT * FROM high"] {
        assert_is_undone(&scene, &format!("undoable\nstep s {{ once {{ {statement} }} }}"));
    }
    assert_is_undone(&scene, &each("DELETE FROM t WHERE id = 1"));
    assert_is_undone(
        &scene,
        "undoable\nstep s { once { SET LOCAL session_replication_role = replica; DELETE FROM t } }",
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_owner_who_is_no_superuser_holds_triggers_off_and_another_role_is_refused() {
    let admin = scene(&(counters(9) + STAMP + "CREATE TABLE plain AS SELECT * FROM t"));
    let stranger = as_role(&admin, "undo_stranger", "GRANT ALL ON t, plain TO undo_stranger");
    stranger.job(&each("UPDATE t SET n = 1")).run_is_refused("", "error[irreversible]");
    assert_is_undone(&stranger, &undoable("source plain\neach chunk { DELETE FROM plain }"));
    stranger.rowmill("forget j").exits(0);

    let owner = as_role(&admin, "undo_owner", "ALTER TABLE t OWNER TO undo_owner; DROP TABLE plain");
    assert_is_undone(&owner, &each("UPDATE t SET n = 1"));
    assert_eq!(admin.query("SELECT tgname, tgenabled FROM pg_trigger"), "stamp O");
    owner.rowmill("forget j").exits(0);
    assert_is_undone(&admin, &format!("setting role = undo_owner\n{}", each("DELETE FROM t")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_job_s_own_changes_are_saved_and_no_other_role_can_read_them() {
    let scene = scene(&(counters(9) + "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC"));
    scene.job(&each("UPDATE t SET n = 1")).run("--max-chunks 1").exits(3);
    scene.sql("UPDATE t SET n = 5 WHERE id = 9");
    let is_readable = "SELECT count(*), bool_or(has_table_privilege('public', oid, 'SELECT')) FROM pg_class WHERE relname ~ '^rowmill_undo' AND relkind = 'r'";
    assert_eq!(scene.query(is_readable), "2 f");
    // Triggers that have been dropped are made again.
    let trigger = scene.query("SELECT tgname FROM pg_trigger");
    scene.sql(&format!("DROP TRIGGER {trigger} ON t")).run("").exits(0);
    scene.undo("").exits(0);
    assert_eq!(scene.query("SELECT sum(n) FROM t"), "5");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_block_that_updates_a_row_again_and_again_goes_back_whole() {
    let block = "DO $$ BEGIN FOR i IN 1..3 LOOP UPDATE t SET n = n + 1; END LOOP; END $$";
    assert_is_undone(&scene(&counters(3)), &format!("undoable\nstep s {{ once {{ {block} }} }}"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_the_server_would_not_take_back_is_refused() {
    let scene = scene(&counters(3));
    scene.sql("ALTER TABLE t ADD place int GENERATED ALWAYS AS IDENTITY, ADD image oid");
    scene.job(&each("UPDATE t SET place = DEFAULT")).run_is_refused("", "GENERATED ALWAYS");
    scene.job(&each("UPDATE t SET n = lo_unlink(image)")).run_is_refused("", "large object");
    scene.sql("ALTER TABLE t ADD CONSTRAINT is_positive CHECK (n > 0) NOT VALID");
    for statement in ["DELETE FROM t", "UPDATE t SET n = 1"] {
        scene.job(&each(statement)).run_is_refused("", "`is_positive` of `public.t` is NOT VALID");
    }
}
