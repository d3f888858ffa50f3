//! `alter` and `rebuild` on PostgreSQL.

use rowmill_compiler::dialect::Dialect;

use super::scene;
use crate::online::{self, assert_alters_as_plain, assert_same_as};
use crate::property;
use crate::support::{Database, ROOT, Scene, counters};

/// A table with all that can hang on one.
const FURNISHED: &str = "
    CREATE TABLE kinds (id int PRIMARY KEY); INSERT INTO kinds VALUES (1), (2);
    CREATE TABLE t (
      id int GENERATED ALWAYS AS IDENTITY (START 10 INCREMENT 5) PRIMARY KEY, number serial, kind int REFERENCES kinds ON DELETE CASCADE,
      parent int REFERENCES t, name text COLLATE \"C\" NOT NULL DEFAULT 'none' CHECK (name <> ''), doc json, span int4range,
      twice int GENERATED ALWAYS AS (kind * 2) STORED, UNIQUE (number, kind) DEFERRABLE, EXCLUDE USING gist (span WITH &&)
    ) WITH (fillfactor = 70, toast.autovacuum_enabled = false);
    INSERT INTO t (kind, doc, span) SELECT i % 2 + 1, '{\"a\":  1}', int4range(i, i + 1) FROM generate_series(1, 300) i;
    UPDATE t SET parent = 10; DELETE FROM t WHERE id > 1000;
    ALTER TABLE t ADD CONSTRAINT unproven CHECK (kind = 1) NOT VALID, ALTER name SET STATISTICS 50, ALTER doc SET STORAGE EXTERNAL;
    CREATE INDEX t_name ON t (lower(name)) INCLUDE (kind) WHERE kind = 1;
    ALTER TABLE t CLUSTER ON t_pkey, REPLICA IDENTITY FULL, ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON t FOR SELECT USING (kind = 1);
    CREATE STATISTICS t_stats ON kind, name FROM t;
    CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER quiet BEFORE UPDATE OF name ON t FOR EACH ROW EXECUTE FUNCTION pass(); ALTER TABLE t DISABLE TRIGGER quiet;
    CREATE VIEW names WITH (security_barrier) AS SELECT name, kind FROM t; CREATE VIEW few_names AS SELECT name FROM names;
    CREATE TABLE child (t_id int CONSTRAINT belongs REFERENCES t DEFERRABLE INITIALLY DEFERRED); INSERT INTO child VALUES (15);
    GRANT SELECT, UPDATE (name) ON t TO PUBLIC; GRANT SELECT ON names TO PUBLIC;
    COMMENT ON TABLE t IS 'it''s t'; COMMENT ON INDEX t_name IS 'by name'; COMMENT ON CONSTRAINT belongs ON child IS 'up';";

/// A scene whose role owns its tables, and has no other rights.
fn as_owner(setup: &str) -> Scene {
    let mut scene = scene(
        "DO 'BEGIN CREATE ROLE table_owner LOGIN; EXCEPTION WHEN duplicate_object THEN END'; GRANT ALL ON SCHEMA public TO table_owner",
    );
    scene.db = Database::Postgres(scene.db.target().replace("//postgres@", "//table_owner@"));
    scene.sql(setup);
    scene
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_online_change_equals_the_plain_ddl() {
    property::online::assert_changes_match(&scene, Dialect::Postgres, 16, &|_| {});
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_comparison_catches_a_damaged_copy() {
    online::assert_damage_is_caught(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_that_does_not_fit_fails_the_job_and_not_the_application() {
    online::assert_misfit_fails_only_the_job(&scene);
    online::assert_new_foreign_key_is_checked(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_change_that_is_given_up_leaves_no_trace() {
    online::assert_forget_leaves_no_trace(&scene);
    online::assert_failed_index_leaves_no_trace(&scene);
    online::assert_plan_and_try_change_nothing(&scene);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rebuild_follows_what_happens_while_it_is_stopped() {
    online::assert_changed_table_starts_over(&scene);
    online::assert_keep_follows_other_tables(&scene);

    let scene = scene(&counters(100));
    scene.step("rebuild t").run("--postpone-swap").exits(3);
    scene.sql("TRUNCATE t; INSERT INTO t VALUES (1, 1, 'new')").run("").exits(0).stderr_has("starts over");
    assert_eq!(scene.query("SELECT * FROM t"), "1 1 new");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_cannot_be_done_safely_is_refused() {
    online::assert_unsafe_rebuilds_are_refused(&scene);
    online::assert_second_job_is_refused(&scene);
    for (more, words) in [
        ("CREATE MATERIALIZED VIEW m AS SELECT v FROM t", "the materialized view m reads it"),
        ("CREATE TABLE heir () INHERITS (t)", "heir inherits from it"),
        ("CREATE TABLE holder (whole t)", "uses the type of its rows"),
        ("CREATE VIEW counts AS SELECT n FROM t", "does not change `n` while"),
    ] {
        scene(&(counters(10) + more)).step("alter { ALTER TABLE t ALTER n TYPE bigint }").run_is_refused("", words);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_owner_alone_carries_everything_over() {
    let scene =
        assert_alters_as_plain(&as_owner, FURNISHED, "ALTER TABLE t ALTER id TYPE bigint, ALTER parent TYPE bigint");
    assert_eq!(scene.query("INSERT INTO t (kind) VALUES (1) RETURNING id, number"), "1510 301");
    assert_same_as(&as_owner, FURNISHED, "rebuild t", "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_statement_of_alter_goes_its_cheapest_way() {
    let keyless = "CREATE TABLE t AS SELECT i AS n, 'row ' || i AS v FROM generate_series(1, 500) i;
        CREATE TABLE parents (n int PRIMARY KEY); INSERT INTO parents SELECT n FROM t";
    let partitioned = "CREATE TABLE t (n int, v text) PARTITION BY RANGE (n);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100); CREATE TABLE rest PARTITION OF t DEFAULT;
        INSERT INTO t SELECT i, 'row ' || i FROM generate_series(1, 500) i;
        CREATE TABLE parents (n int PRIMARY KEY); INSERT INTO parents SELECT n FROM t";
    for (setups, ddl, way) in [
        (&[keyless, partitioned][..], "ALTER TABLE t ADD COLUMN w int DEFAULT 3", "at once"),
        (&[keyless, partitioned], "CREATE INDEX ON t (lower(v))", "built concurrently"),
        (&[keyless, partitioned], "ALTER TABLE t ADD PRIMARY KEY (n)", "built concurrently"),
        (&[keyless, partitioned], "ALTER TABLE t ALTER v SET NOT NULL, ADD CHECK (n > 0)", "then validated"),
        (&[keyless, partitioned], "ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES parents", "then validated"),
        (&[keyless], "ALTER TABLE t ADD COLUMN w int DEFAULT 1 REFERENCES parents CHECK (w > 0)", "then validated"),
        (&[keyless], "ALTER TABLE t ALTER v TYPE varchar", "at once"),
        (&[keyless], "ALTER TABLE t ALTER v TYPE varchar(9)", "rebuilt"),
        (&[keyless], "ALTER TABLE t ADD COLUMN id bigserial PRIMARY KEY", "rebuilt"),
    ] {
        for setup in setups {
            scene(setup).step(&format!("alter {{ {ddl} }}")).rowmill("compile job.mill").exits(0).stdout_has(way);
            assert_alters_as_plain(&scene, setup, ddl);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_becomes_partitioned() {
    let kinds = "CREATE TABLE kinds (n int PRIMARY KEY); INSERT INTO kinds VALUES (0);";
    let index = "CREATE INDEX t_v ON t (v); ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES kinds";
    let definition = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100); CREATE TABLE rest PARTITION OF t DEFAULT";
    let plain =
        format!("CREATE TEMP TABLE saved AS TABLE t; DROP TABLE t; {definition}; INSERT INTO t TABLE saved; {index}");
    assert_same_as(
        &scene,
        &format!("{kinds} {} {index}", counters(300)),
        &format!("rebuild t\nas {{ {definition} }}"),
        &plain,
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_examples_do_what_they_say() {
    let example = |name: &str| std::fs::read_to_string(format!("{ROOT}/examples/postgres/{name}")).unwrap();
    let scene = scene(&example("schema.sql"));
    let before = scene.db.contents();
    for name in ["int_to_bigint.mill", "partition_events.mill"] {
        scene.write("job.mill", example(name)).run("").exits(0).never_prints("warning");
    }
    let after = scene.db.contents();
    assert!(before.iter().all(|(table, rows)| after[table] == *rows));
    scene.sql(
        "SELECT setval('orders_id_seq', 3000000000); INSERT INTO orders VALUES (DEFAULT, '2024-02-01', 1);
        INSERT INTO order_lines VALUES (3000000001, 1); INSERT INTO events VALUES (DEFAULT, '2024-02-01', 'order')",
    );
    assert_eq!(scene.query("SELECT max(id) FROM events_2024"), "5001");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_swap_by_hand_is_not_refused_for_a_key_that_it_has_dropped() {
    let scene = scene(
        &(counters(10)
            + "CREATE TABLE child (t_id int CONSTRAINT up REFERENCES t); CREATE TABLE fresh (LIKE t INCLUDING ALL)"),
    );
    let swap = "ALTER TABLE t RENAME TO stale; ALTER TABLE fresh RENAME TO t";
    scene.step(&format!("once {{ {swap} }}")).run_is_refused("", "use `rebuild public.t`");
    scene.step(&format!("once {{ ALTER TABLE child DROP CONSTRAINT up; {swap} }}")).run("").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_change_does_not_start_over_without_end() {
    let meddler = "CREATE SEQUENCE turns; CREATE FUNCTION meddle() RETURNS event_trigger LANGUAGE plpgsql AS
        $$ BEGIN EXECUTE 'ALTER TABLE t ALTER n SET STATISTICS ' || nextval('turns'); END $$;
        CREATE EVENT TRIGGER meddler ON ddl_command_end WHEN TAG IN ('CREATE TRIGGER') EXECUTE FUNCTION meddle()";
    let scene = scene(&(counters(10) + meddler));
    scene.step("rebuild t\nkeep { id < 4 }").run("").exits(1).stderr_has("has started over 10 times");
    scene.sql("DROP EVENT TRIGGER meddler").run_matches("", "DELETE FROM t WHERE id >= 4");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_column_starts_with_the_default_that_it_is_added_with() {
    let serial = "CREATE TABLE t (id serial PRIMARY KEY, v int); INSERT INTO t (v) SELECT generate_series(1, 50)";
    for ddl in [
        "ALTER TABLE t ALTER id TYPE bigint, ADD active bool DEFAULT false, ALTER active SET DEFAULT true",
        "ALTER TABLE t ADD name text UNIQUE, ALTER name SET DEFAULT 'a'",
        "ALTER TABLE t DROP id, ADD id bigserial PRIMARY KEY",
    ] {
        assert_alters_as_plain(&scene, serial, ddl);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_partition_s_own_index_is_taken_over() {
    let setup = "CREATE TABLE t (id int, v int) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (9);
        CREATE TABLE rest PARTITION OF t DEFAULT; CREATE INDEX own ON rest (v)";
    assert_alters_as_plain(&scene, setup, "CREATE INDEX by_v ON t (v)");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stored_id_of_the_table_is_not_left_dangling() {
    let scene = scene(&(counters(10) + "CREATE TABLE watched (relation regclass); INSERT INTO watched VALUES ('t')"));
    scene.step("rebuild t").run_is_refused("", "regclass");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn writes_go_on_when_the_key_is_renamed_meanwhile() {
    let scene = scene(&counters(10));
    scene.step("rebuild t\nkeep { n = 0 }").run("--postpone-swap").exits(3);
    scene.sql("ALTER TABLE t RENAME id TO number; INSERT INTO t (number, n) VALUES (50, 0), (51, 1)");
    scene.run_matches("", "DELETE FROM t WHERE n <> 0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_snapshot_from_before_the_swap_cannot_lose_a_write() {
    let scene = scene(&counters(10));
    scene.step("rebuild t\nkeep { id > 1 }").run("--postpone-swap").exits(3);
    scene.sql("INSERT INTO t (id, n) VALUES (50, 0)");
    let mut application = scene.db.postgres();
    application.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").unwrap();
    let running = scene.start("");
    crate::support::eventually(|| scene.query("SELECT count(*) FROM t WHERE id = 1") == "0");
    let error = application.batch_execute("UPDATE t SET n = 7 WHERE id = 50").unwrap_err();
    assert_eq!(error.code().unwrap().code(), "40001");
    drop(application);
    running.wait().exits(0);
    assert_eq!(scene.db.objects_for("t"), "");
}
