//! Every kind of step, key and command.

use super::scene;
use crate::support::server::program;
use crate::support::{INCREMENT, Running, counters, eventually};

#[test]
#[ignore = "needs PostgreSQL"]
fn the_dialect_is_understood() {
    let setup = counters(20)
        + "CREATE TABLE u (id int PRIMARY KEY, tags text[], doc jsonb); INSERT INTO u SELECT id, ARRAY['a]', v], '{\"k\": [1]}' FROM t WHERE id % 2 = 0";
    for statement in [
        r"UPDATE t SET v = $x$ it's } ; $$ $x$ || E'\'}\\' /* a /* nested } */ comment */",
        "UPDATE t x SET n = (x.id::numeric(8, 2) / 3)::int + ('{1,2,3}'::int[])[2] WHERE id = ANY (ARRAY[1, 5, 9]) OR v ILIKE 'ROW 2%'",
        "DELETE FROM t USING u WHERE u.id = t.id AND u.doc ? 'k' AND u.doc #>> '{k,0}' = '1' AND u.tags[1:1] @> ARRAY['a]']",
        "UPDATE t SET v = extract(year FROM DATE '2020-01-01' + id * INTERVAL '1 year')::text WHERE v IS DISTINCT FROM pg_catalog.lower('x')",
        "INSERT INTO u (id) SELECT id * 100 + g FROM t, LATERAL generate_series(1, 2) AS s (g) ON CONFLICT ON CONSTRAINT u_pkey DO NOTHING",
        "DELETE FROM t WHERE NOT EXISTS (SELECT FROM public.u x WHERE x.id = t.id) AND @ id BETWEEN SYMMETRIC 9 AND 2",
        "UPDATE t SET v = CAST(TIMESTAMP WITH TIME ZONE '2021-01-01' + '1:00'::interval hour to minute AS pg_catalog.text) WHERE id OPERATOR(pg_catalog.>) 4",
        "UPDATE t SET n = (SELECT id FROM u ORDER BY id OFFSET (t.id % 3) ROWS FETCH FIRST ROW ONLY) + (SELECT 1 FROM u OFFSET 1 LIMIT 1)",
        "INSERT INTO u (SELECT id + 100 FROM t)",
        "INSERT INTO u (id) (SELECT 100 + g * 100 + count(*) FROM t, unnest(ARRAY[n, id % 2]) AS g GROUP BY g)",
        "UPDATE u SET tags[2] = t.v FROM ONLY t WHERE t.id = u.id",
        "INSERT INTO u (id, tags) SELECT (id % 3 + 100)::int, ARRAY[avg(id::real)::text, extract(epoch FROM max(id * INTERVAL '1s'))::text] FROM t GROUP BY 1",
    ] {
        scene(&setup).step(&format!("source t\neach chunk {{ {statement} }}\nchunk 3 rows")).run_matches("", statement);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_row_is_changed_once_with_any_key_schema_or_partitioning() {
    let partitions = "PARTITION BY HASH (k); CREATE TABLE p0 PARTITION OF @ FOR VALUES WITH (MODULUS 2, REMAINDER 0); CREATE TABLE p1 PARTITION OF @ FOR VALUES WITH (MODULUS 2, REMAINDER 1)";
    for (ty, value, key, more, by) in [
        ("uuid", "md5(i::text)::uuid", "k", "", ""),
        ("text", r"E'\\''é' || i", "k", "", ""),
        ("timestamptz", "'2024-03-31'::timestamptz + i % 7 * interval '1.000001 hours'", "k, \"J\"", "", ""),
        ("numeric", "round(i % 3, i % 4)", "k, \"J\"", "", ""),
        ("bytea", "int4send(i)", "k", partitions, ""),
        ("float8", "nullif(i % 5, 0) / 3.0", "\"J\"", "; CREATE INDEX ON @ (k DESC)", " by k"),
        ("int", "nullif(i % 5, 0)", "\"J\"", "; CREATE INDEX ON @ (k, \"J\")", " by k"),
    ] {
        let setup = format!(
            "CREATE SCHEMA \"Shop\"; CREATE TABLE @ (k {ty}, \"J\" int, n int, PRIMARY KEY ({key})) {more}; INSERT INTO @ SELECT {value}, i, 0 FROM generate_series(1, 40) i"
        );
        let table = |text: &str| text.replace('@', "\"Shop\".\"order\"");
        scene(&table(&setup))
            .step(&table(&format!("source @{by}\neach chunk {{ UPDATE @ SET n = n + 1 }}\nchunk 7 rows\nbatch 3 rows")))
            .run_matches("--degree 3", &table("UPDATE @ SET n = 1"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_big_table_is_planned_from_a_sample() {
    let scene = scene(&counters(250_000));
    scene.step(INCREMENT).run("--degree 2").exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n, (SELECT count(*) BETWEEN 8 AND 32 FROM rowmill_chunks) FROM t"), "1 t");
    // Chunks that were cut by counting rows would differ by one row at most.
    assert_eq!(scene.query("SELECT max(rows) - min(rows) > 1 FROM rowmill_chunks"), "t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_after_ddl_that_cannot_be_tried_is_checked_when_it_starts() {
    let scene = scene(&counters(30));
    let job = "step a { once { DO $$ BEGIN EXECUTE 'ALTER TABLE t ADD COLUMN at ' || 'timestamptz'; END $$ } }\nstep b {\nsource t\neach chunk { UPDATE t SET at = now() }\nchunk 10 rows\n}
        step c { once { CREATE INDEX CONCURRENTLY by_at ON t (at) } }\nstep d { check { SELECT 1 FROM t WHERE at IS NULL } }";
    scene.job(&job.replace("SET at", "SET ta")).run("").exits(1).stderr_has("did you mean `at`?");
    scene.job(job).run("--amend --max-chunks 1").exits(3);
    scene.run("").exits(0);
    assert_eq!(
        scene.query(
            "SELECT count(DISTINCT at), (SELECT indisvalid FROM pg_index WHERE indexrelid = 'by_at'::regclass) FROM t"
        ),
        "1 t"
    );
    scene.rowmill("forget j").exits(0);
    assert_eq!(scene.query("SELECT relname FROM pg_class WHERE relname LIKE 'rowmill%'"), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_index_that_was_left_invalid_is_built_again() {
    let scene = scene(&counters(30));
    scene.step("once { CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS by_n ON t (n) }").run("").exits(1);
    scene.sql("UPDATE t SET n = id").run("").exits(0);
    assert_eq!(scene.query("SELECT indisvalid FROM pg_index WHERE indexrelid = 'by_n'::regclass"), "t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn moves_aggregates_and_scripts_leave_the_single_statements_result() {
    let setup = counters(30) + "CREATE TABLE line (id int PRIMARY KEY, t_id int REFERENCES t ON DELETE CASCADE); INSERT INTO line SELECT id, id FROM t;
        CREATE TABLE note (line_id int REFERENCES line); INSERT INTO note SELECT id FROM line; CREATE TABLE sums (k text, a numeric, b numeric, c int, d text)";
    let insert = "INSERT INTO sums SELECT right(v, 1), avg(id), sum(id) / count(*), count(DISTINCT id / 20), max(v) FROM t GROUP BY 1";
    let moved = "CREATE TABLE t_old AS SELECT * FROM t WHERE id > 9; CREATE TABLE line_old AS SELECT * FROM line WHERE id > 9;
        CREATE TABLE note_old AS SELECT * FROM note WHERE line_id > 9; DELETE FROM note WHERE line_id > 9; DELETE FROM t WHERE id > 9";
    for (clauses, single_statement) in [
        ("filter { id > 9 }\nmove to t_old\nwith line to line_old\nwith note to note_old".to_owned(), moved),
        (format!("each chunk {{ {insert} }}"), insert),
    ] {
        let run = scene(&setup);
        let scripted = scene(&setup);
        let step = format!("source t\n{clauses}\nchunk 4 rows");
        run.step(&step).run_matches("--degree 3", single_statement);
        scripted.write("script.sql", scripted.step(&step).rowmill("plan job.mill --format sql").exits(0).stdout);
        Running::start(
            std::process::Command::new(program("psql"))
                .arg(scripted.db.target())
                .arg("-Xf")
                .arg(scripted.path("script.sql")),
        )
        .wait()
        .exits(0);
        assert_eq!(scripted.db.contents(), run.db.contents());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn gates_and_skips_work() {
    let scene = scene(&(counters(40) + "UPDATE t SET v = 'bad' WHERE id = 33"));
    let gate = "waves 1 chunk\ngate { SELECT 1 FROM t WHERE n > 0 AND v = 'row 15' }\non error skip rows up to 1";
    scene
        .step(&format!(
            "source t\neach chunk {{ UPDATE t SET n = n + 1 + 0 * substr(v, 4)::int }}\nchunk 10 rows\n{gate}"
        ))
        .run("")
        .exits(1)
        .stderr_has("after wave 2");
    scene.sql("UPDATE t SET v = 'row 0' WHERE id = 15").run("").exits(4);
    assert_eq!(scene.query("SELECT key FROM rowmill_skipped"), "33");
    scene.sql("UPDATE t SET v = 'row 0' WHERE id = 33").run_matches("--retry-skipped", "UPDATE t SET n = 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pipes_keep_values_and_groups_and_write_nothing_stale() {
    crate::pipes::assert_no_stale_result_is_written(&scene(&counters(3)));
    let scene = scene(
        r"CREATE TABLE t (id int PRIMARY KEY, k int, a bigint, b numeric, c float8, d bool, e bytea, f text);
        INSERT INTO t SELECT i, nullif(i % 3, 0), 9223372036854775807, 0.12345678901234567890123, -0.1, true, '\x00ff', E'é\\''' FROM generate_series(1, 9) i; CREATE TABLE u (LIKE t)",
    );
    scene.step("source t\nread { SELECT * FROM t }\nthrough \"cat\"\nwrite { INSERT INTO u VALUES (:id, :k, :a, :b, :c, :d, :e, :f) }\ncluster by (k)").run_matches("", "INSERT INTO u TABLE t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_can_be_tried_steered_and_shares_the_table_with_the_application() {
    crate::review::assert_try_estimates_and_rolls_back(&scene(&crate::review::parent_and_child_tables()));
    crate::review::assert_only_reviewed_sql_runs(&scene(&counters(20)));
    crate::control::assert_can_be_paused_and_tuned(&scene(&counters(50_000)));
    crate::live::assert_no_write_is_lost(&scene(&counters(5_000)), "id > 0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copy_and_delete_loses_no_concurrent_update() {
    let scene = scene(&(counters(5) + "CREATE TABLE kept (LIKE t)"));
    let mut app = scene.db.postgres();
    app.batch_execute("BEGIN; UPDATE t SET v = 'edited' WHERE id = 3").unwrap();
    let running =
        scene.step("source t\neach chunk { INSERT INTO kept SELECT * FROM t; DELETE FROM t }\nretry 9").start("");
    eventually(|| running.stderr_so_far().contains("waiting for a lock"));
    app.batch_execute("COMMIT").unwrap();
    running.wait().exits(0);
    assert_eq!(scene.query("SELECT v FROM kept WHERE id = 3"), "edited");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_rules_read_the_text_of_functions_and_triggers() {
    let trigger = |when: &str, each: &str, body: &str| {
        format!(
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN new; END $$; CREATE TRIGGER g {when} ON t FOR EACH {each} EXECUTE FUNCTION f()"
        )
    };
    // A body in the standard's form came with PostgreSQL 14.
    let (atomic, returning) = match super::rules::version(&scene("")) {
        ..14 => ("LANGUAGE sql AS 'SELECT min(n) FROM t'", "LANGUAGE sql AS 'SELECT min(n) FROM t'"),
        _ => ("BEGIN ATOMIC SELECT min(n) FROM t; END", "RETURN (SELECT min(n) FROM t)"),
    };
    let least = format!(
        "CREATE FUNCTION inner_one() RETURNS int STABLE {atomic}; CREATE FUNCTION least_n() RETURNS int STABLE LANGUAGE sql AS 'SELECT inner_one()'"
    );
    for (setup, value, rule) in [
        (least.clone(), "least_n()", Some("self_read")),
        (String::new(), "(SELECT min(n) FROM (TABLE t) AS x)", Some("self_read")),
        (String::new(), "(EXISTS (SELECT FROM t WHERE n = 1))::int", Some("self_read")),
        (least.clone(), "(SELECT x FROM least_n() AS x)", Some("self_read")),
        (format!("CREATE FUNCTION low(t) RETURNS int STABLE {returning}"), "t.low", Some("self_read")),
        (format!("CREATE FUNCTION low(t) RETURNS int STABLE {returning}"), "(t).low", Some("self_read")),
        ("UPDATE t SET n = id; ALTER TABLE t ADD UNIQUE (n) DEFERRABLE".to_owned(), "1", Some("other_rows")),
        (trigger("AFTER UPDATE", "ROW", "EXECUTE 'SELECT min(n) FROM t'"), "1", Some("self_read")),
        (trigger("AFTER UPDATE", "ROW", "PERFORM pg_notify('t', 'changed t')"), "1", None),
        (trigger("BEFORE UPDATE", "ROW", "new.id = new.id + 100"), "1", Some("key_change")),
        (trigger("AFTER UPDATE", "STATEMENT", "INSERT INTO log VALUES (0)"), "1", Some("statement_trigger")),
        (trigger("AFTER DELETE", "STATEMENT", "INSERT INTO log VALUES (0)"), "1", None),
        (trigger("BEFORE UPDATE", "ROW", "new.v := 'touched'; INSERT INTO log VALUES (new.id)"), "1", None),
    ] {
        let scene = scene(&format!("{} CREATE TABLE log (id int); {setup}", counters(9)));
        let update = format!("UPDATE t SET n = n + {value}");
        scene.step(&format!("source t\neach chunk {{ {update} }}\nchunk 2 rows"));
        match rule {
            Some("self_read") if !setup.contains("TRIGGER") => {
                scene.rowmill("compile job.mill").exits(0).stdout_has("reads what it writes");
                scene.run_matches("", &update)
            }
            Some(rule) => scene.run_is_refused("", &format!("error[{rule}]")),
            None => scene.run_matches("", &update),
        };
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_read_hides_in_a_default_or_a_set_operator() {
    let scene = scene(&(counters(9) + "CREATE TABLE z (id int, place int);
        CREATE FUNCTION next_place() RETURNS int STABLE LANGUAGE sql AS 'SELECT count(*)::int FROM z'; ALTER TABLE z ALTER place SET DEFAULT next_place()"));
    scene.step("source t\neach chunk { INSERT INTO z (id) SELECT id FROM t }").run_is_refused("", "error[self_read]");
    scene
        .step("source t\neach chunk { DELETE FROM t WHERE id IN ((SELECT 0) UNION SELECT min(id) FROM t) }")
        .run_is_refused("", "cannot follow");
    let insert = "INSERT INTO z SELECT id, 0 FROM t";
    scene.step(&format!("source t\neach chunk {{ {insert} }}")).run_matches("", insert);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_once_step_may_have_its_own_settings_and_a_date_is_a_date() {
    let scene = scene("CREATE SCHEMA other");
    scene.step("once { SET search_path = other }").run_is_refused("", "write SET LOCAL");
    scene.job("param day: date = 2024-02-28\nstep a { once { SET LOCAL search_path = other; SELECT {{ day }} + 1 AS day INTO made } }\nstep b { check { SELECT 1 FROM other.made WHERE day IS NULL } }").run("").exits(0);
    assert_eq!(scene.query("TABLE other.made"), "2024-02-29");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_has_no_meaning_there_is_refused() {
    let scene = scene(&(counters(3) + "CREATE UNLOGGED TABLE u (id int);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN new; END'; CREATE TRIGGER g BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()"));
    scene
        .job(&format!("attach a \"a.db\"\nstep s {{\n{INCREMENT}\n}}"))
        .run_is_refused("", "`attach` opens a SQLite file");
    scene.step(&format!("{INCREMENT}\nchunk 5 blocks")).run_is_refused("", "has no meaning on PostgreSQL");
    scene.step("source t\neach chunk { INSERT INTO u SELECT id FROM t }").run_is_refused("", "an unlogged table");
    scene.rowmill("query 'SELECT 1'").exits(2).stderr_has("use psql");
    scene.step(INCREMENT).rowmill("compile job.mill").exits(0).never_prints("warning");
}
