//! Ordinary SQL, roles and keys, which `psql` takes without a word.

use super::scene;
use crate::support::{Database, INCREMENT, Scene, counters};

const PACING: &str = "chunk 7 rows\nbatch 3 rows";

fn each_chunk<'s>(scene: &'s Scene, source: &str, sql: &str) -> &'s Scene {
    scene.step(&format!("source {source}\neach chunk {{ {sql} }}\n{PACING}"))
}

/// The flag that connects as a new role with these grants, in a database where nobody may make temporary tables.
fn as_role(scene: &Scene, grants: &str) -> String {
    let database = scene.query("SELECT current_database()");
    let role = format!("user_of_{database}");
    scene.sql(&format!(
        "CREATE ROLE {role} LOGIN; CREATE SCHEMA AUTHORIZATION {role}; REVOKE TEMP ON DATABASE {database} FROM public; {}",
        grants.replace("ROLE", &role).replace("THIS", &database)
    ));
    let Database::Postgres(url) = &scene.db else { unreachable!() };
    format!("--db '{}?client_encoding=UTF8'", url.replace("postgres@", &format!("{role}@")))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn locking_clauses_slices_and_fields_are_followed() {
    let scene = scene(&format!(
        "{} CREATE TYPE place AS (city text, zip int); CREATE TABLE copy (id int, p place);
        ALTER TABLE t ADD a int[] DEFAULT '{{1,2,3,4}}', ADD p place DEFAULT ('Oslo', 1)",
        counters(20)
    ));
    for sql in [
        "INSERT INTO copy SELECT id FROM t FOR KEY SHARE",
        "INSERT INTO copy SELECT id FROM t WHERE id > 3 FOR NO KEY UPDATE OF t NOWAIT",
        "UPDATE t SET a = a[2:] || a[:1] || a[a[1]:id] || a[1 : n]",
        "UPDATE t SET a[1:2] = ARRAY[id, n], p.zip = (p).zip + 1",
        "UPDATE t SET (p.city, n) = ((t.p).city || '!', n + 1)",
        "INSERT INTO copy (id, p.city) SELECT id, v FROM t",
        "INSERT INTO copy SELECT id, ROW((p).*)::place FROM t",
    ] {
        each_chunk(&scene, "t", sql).run_matches("--again", sql);
    }
    each_chunk(&scene, "t", "INSERT INTO copy SELECT id FROM t FOR UPDATE SKIP LOCKED")
        .run_is_refused("--again", "cannot follow");
    let rule = "CREATE RULE twice AS ON DELETE TO copy DO INSTEAD (SELECT 1; SELECT 2)";
    scene.step(&format!("once {{ {rule} }}")).run("--again").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn keys_that_become_equal_on_their_way_into_a_table_are_not_taken_for_distinct() {
    let lower =
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.id = lower(NEW.id); RETURN NEW; END';
        CREATE TRIGGER g BEFORE INSERT ON seen FOR EACH ROW EXECUTE FUNCTION f()";
    let sql = "INSERT INTO seen SELECT id FROM u WHERE NOT EXISTS (SELECT 1 FROM seen WHERE seen.id = u.id)";
    for (from, to, trigger) in [
        ("timestamp", "date", ""),
        ("numeric", "int", ""),
        ("varchar", "char(8)", ""),
        ("text", "varchar(2)", ""),
        ("bigint", "float8", ""),
        ("text", "text", lower),
    ] {
        let scene = scene(&format!("CREATE TABLE u (id {from} PRIMARY KEY); CREATE TABLE seen (id {to}); {trigger}"));
        each_chunk(&scene, "u", sql).rowmill("compile job.mill").exits(0).stdout_has("reads what it writes");
    }
    let scene = scene("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1); CREATE TABLE seen (id bigint)");
    each_chunk(&scene, "u", sql).run_matches("", sql);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_merge_gives_its_own_result_or_is_refused() {
    let scene =
        scene(&(counters(30) + "CREATE TABLE m (id int PRIMARY KEY, n int); INSERT INTO m SELECT id * 2, id FROM t"));
    if scene.query("SELECT current_setting('server_version_num')::int < 150000") == "t" {
        return;
    }
    for sql in [
        "MERGE INTO t USING m ON m.id = t.id OR m.id = -t.id AND false WHEN MATCHED AND m.n < 5 THEN DELETE WHEN MATCHED THEN UPDATE SET n = t.n + m.n",
        "MERGE INTO m USING t AS s ON m.id = s.id WHEN MATCHED AND s.id % 4 = 0 THEN DO NOTHING \
         WHEN MATCHED THEN UPDATE SET n = m.n + 100 WHEN NOT MATCHED AND s.id > 9 THEN INSERT VALUES (s.id, s.n)",
        "WITH w AS (SELECT 5 AS k) MERGE INTO m USING t CROSS JOIN w ON m.id = t.id WHEN NOT MATCHED THEN INSERT (id, n) VALUES (t.id, k)",
    ] {
        each_chunk(&scene, "t", sql).run_matches("--again", sql);
    }
    let through_chunk = "MERGE INTO m USING {{ chunk }} c ON m.id = c.id WHEN MATCHED THEN UPDATE SET n = m.n + c.id";
    each_chunk(&scene, "t", through_chunk).run_matches("--again", &through_chunk.replace("{{ chunk }}", "t"));
    for (sql, words) in [
        (
            "MERGE INTO t USING m ON m.id = t.id WHEN NOT MATCHED THEN INSERT VALUES (m.id, 0)",
            "inserts into the step's source",
        ),
        // As one statement it fails, since it meets a row twice.
        ("MERGE INTO m USING t ON m.id = t.id % 4 WHEN MATCHED THEN DELETE", "chunk_use"),
        // A later batch would find the rows that an earlier one has inserted.
        ("MERGE INTO m USING t ON m.n = t.n WHEN NOT MATCHED THEN INSERT VALUES (t.id + 500, t.n)", "error["),
        (
            "MERGE INTO m USING t ON m.id = t.id WHEN MATCHED AND m.n < (SELECT max(n) FROM m) THEN DO NOTHING WHEN MATCHED THEN DELETE",
            "error[",
        ),
    ] {
        each_chunk(&scene, "t", sql).run_is_refused("--again", words);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_may_use_what_an_earlier_one_adds_to_a_type_or_brings_in_an_extension() {
    let scene = scene(&format!("CREATE TYPE mood AS ENUM ('calm'); {} ALTER TABLE t ADD m mood", counters(5)));
    for (ddl, value) in
        [("ALTER TYPE mood ADD VALUE 'glad'", "m = 'glad'"), ("CREATE EXTENSION fuzzystrmatch", "v = soundex('Ann')")]
    {
        scene.job(&format!(
            "step a {{ once {{ {ddl} }} }}\nstep b {{\nsource t\neach chunk {{ UPDATE t SET {value} }}\n}}"
        ));
        scene.run("--again").exits(0);
    }
    assert_eq!(scene.query("SELECT DISTINCT m, v FROM t"), "glad A500");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_and_arrays_serve_as_keys() {
    for (ty, value) in [
        ("pair", "ROW(i / 4, nullif(i % 4, 0))::pair"),
        ("date[]", "ARRAY[DATE '2020-01-01' + i]"),
        ("text COLLATE other.own", "i"),
    ] {
        let scene = scene(&format!(
            "CREATE TYPE pair AS (a int, b int); CREATE SCHEMA other; CREATE COLLATION other.own (locale = 'C');
            CREATE TABLE t (k {ty} PRIMARY KEY, n int, j {ty}); CREATE INDEX ON t (j);
            INSERT INTO t SELECT {value}, 0, CASE WHEN i % 3 > 0 THEN {value} END FROM generate_series(1, 30) AS i"
        ));
        for (source, sql) in
            [("t", "UPDATE t SET n = n + 1"), ("t by j", "UPDATE t SET n = n + 1; UPDATE t SET n = n * 2")]
        {
            each_chunk(&scene, source, sql).rowmill("try job.mill").exits(0);
            scene.run_matches("--again", sql);
        }
        scene.step(&format!("source t\nmove to old\n{PACING}")).run("--again").exits(0);
        assert_eq!(scene.query("SELECT count(*) FROM old"), "30");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_plain_statement_needs_no_temporary_table() {
    // It has enough pages to be planned from a sample.
    let scene = scene(&(counters(10_000) + "UPDATE t SET v = repeat('x', 1000); ANALYZE t"));
    let flag = as_role(&scene, "GRANT SELECT, DELETE ON t TO ROLE");
    for sql in ["DELETE FROM t WHERE id IN (1, 5000)", "DELETE FROM t WHERE n = 0"] {
        scene.step(&format!("source t\neach chunk {{ {sql} }}")).run_matches(&format!("{flag} --again"), sql);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_may_not_update_locks_the_table_in_place_of_its_rows() {
    let scene = scene(&(counters(20) + "CREATE TABLE gone (LIKE t)"));
    let flag = as_role(
        &scene,
        "GRANT TEMP ON DATABASE THIS TO ROLE; GRANT SELECT, DELETE ON t TO ROLE; GRANT INSERT ON gone TO ROLE",
    );
    let mut application = scene.db.postgres();
    application.batch_execute("BEGIN; UPDATE t SET v = 'edited' WHERE id = 1").unwrap();
    let mut running = each_chunk(&scene, "t", "INSERT INTO gone SELECT * FROM t; DELETE FROM t").start(&flag);
    running.wait_for("waiting for a lock");
    application.batch_execute("COMMIT").unwrap();
    running.wait().exits(0).stderr_has("GRANT UPDATE on any one column");
    assert_eq!(scene.query("SELECT count(*), min(v), (SELECT count(*) FROM t) FROM gone"), "20 edited 0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_others_keep_making_and_dropping_fails_no_command() {
    let scene = scene(&counters(10));
    scene.step(INCREMENT);
    let mut other = scene.db.postgres();
    std::thread::scope(|scope| {
        let commands = scope.spawn(|| {
            for _ in 0..12 {
                scene.rowmill("compile job.mill").exits(0);
            }
        });
        while !commands.is_finished() {
            other.batch_execute("CREATE TABLE other (id int PRIMARY KEY)").unwrap();
            other.batch_execute("DROP TABLE other").unwrap();
        }
    });
}
