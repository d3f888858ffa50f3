//! Every kind of step gives what its single statement gives on plain tables, and can be undone.

use super::{DISTRIBUTE_SHOP, SHOP, cluster, counters, scene};
use crate::support::cluster::Cluster;
use crate::support::{INCREMENT, Scene, eventually};

const OF_CHUNK: &str = "(tenant, order_id) IN (SELECT tenant, id FROM {{ chunk }})";
const SMALL: &str = "(SELECT tenant, id FROM orders WHERE id < 100)";

/// A step, and its single statement.
fn kinds() -> Vec<(String, String)> {
    let each = |sql: &str| (format!("each chunk {{ {sql} }}"), sql.to_owned());
    let step = |clauses: &str, sql: &str| (clauses.to_owned(), sql.to_owned());
    vec![
        each("UPDATE orders SET n = n + 1"),
        each("UPDATE by_id SET n = n + 1 WHERE n > 1"),
        each("DELETE FROM by_id WHERE id BETWEEN 20 AND 150"),
        each("DELETE FROM plans WHERE id = 3"),
        each("UPDATE orders SET n = n + fee FROM plans WHERE plans.id = plan"),
        each("UPDATE orders o SET n = (SELECT count(*) FROM lines l WHERE l.tenant = o.tenant AND l.order_id = o.id)"),
        each("UPDATE lines l SET cents = cents + o.n FROM orders o WHERE o.tenant = l.tenant AND o.id = l.order_id"),
        each(
            "UPDATE orders o SET n = s.cents FROM (SELECT tenant, order_id, sum(cents) AS cents FROM lines GROUP BY 1, 2) s \
              WHERE s.tenant = o.tenant AND s.order_id = o.id",
        ),
        each("UPDATE orders SET n = n - (SELECT max(n) FROM orders) WHERE at > '2020-03-01Z'"),
        each(
            "UPDATE orders o SET n = r.place FROM (SELECT tenant, id, row_number() OVER (PARTITION BY tenant ORDER BY n, id) AS place \
              FROM orders) r WHERE r.tenant = o.tenant AND r.id = o.id",
        ),
        each("DELETE FROM by_id WHERE id NOT IN (SELECT min(id) FROM by_id GROUP BY n)"),
        each("DELETE FROM notes WHERE order_id > 100"),
        each("INSERT INTO copies SELECT tenant, id, n FROM orders"),
        each("INSERT INTO copies SELECT tenant, id, n FROM imports"),
        each("INSERT INTO copies SELECT n, id, n FROM by_id"),
        each("INSERT INTO notes SELECT tenant, order_id, id, 'note' FROM lines WHERE order_id < 50"),
        each("INSERT INTO imports SELECT id, tenant, n FROM orders"),
        each(
            "INSERT INTO copies SELECT o.tenant, o.id, l.cents FROM orders o LEFT JOIN lines l ON l.tenant = o.tenant AND l.order_id = o.id AND l.id = 1",
        ),
        step(
            "source orders\neach chunk { INSERT INTO imports SELECT p.id, o.tenant, p.fee FROM plans p LEFT JOIN orders o ON o.plan = p.id AND o.id < 3 }",
            "INSERT INTO imports VALUES (1, 2, 10), (2, 1, 20), (3, NULL, 30)",
        ),
        each(
            "INSERT INTO notes SELECT tenant, order_id, l.id, fee FROM lines l LEFT JOIN plans p ON p.id = cents ORDER BY 1, 2, 3",
        ),
        each("INSERT INTO copies SELECT tenant, 0, sum(n) FROM orders GROUP BY tenant"),
        each("INSERT INTO copies SELECT tenant, 0, count(*) FROM notes GROUP BY tenant"),
        each("INSERT INTO copies SELECT tenant, id, rank() OVER (ORDER BY n, id) FROM orders"),
        step("source orders by at\neach chunk { UPDATE orders SET n = n + 1 }", "UPDATE orders SET n = n + 1"),
        step(
            "source orders\nfilter once { n > (SELECT avg(n) FROM orders) AND at < '2020-09-01Z' }\neach chunk { UPDATE orders SET n = n + 9 }",
            "UPDATE orders SET n = n + 9 WHERE n > (SELECT avg(n) FROM orders) AND at < '2020-09-01Z'",
        ),
        step(
            &format!(
                "source orders\nfilter {{ id < 100 }}\neach chunk {{ UPDATE lines SET cents = 0 WHERE {OF_CHUNK}; UPDATE orders SET n = -1 }}"
            ),
            &format!(
                "UPDATE lines SET cents = 0 WHERE (tenant, order_id) IN {SMALL}; UPDATE orders SET n = -1 WHERE id < 100"
            ),
        ),
        step(
            "source orders\nfilter { id < 200 AND NOT EXISTS (SELECT 1 FROM lines l WHERE l.tenant = orders.tenant AND l.order_id = orders.id) }\n\
             each chunk { INSERT INTO copies SELECT tenant, id, n FROM orders; UPDATE orders SET n = n + 1 }",
            "INSERT INTO copies SELECT tenant, id, n FROM orders WHERE id < 200 AND id % 3 = 0; UPDATE orders SET n = n + 1 WHERE id < 200 AND id % 3 = 0",
        ),
        step(
            "source lines\nfilter { order_id < 100 }\nmove to old_lines\nwith notes to old_notes",
            "CREATE TABLE old_lines AS SELECT * FROM lines WHERE order_id < 100; CREATE TABLE old_notes AS SELECT * FROM notes WHERE order_id < 100; \
             DELETE FROM lines WHERE order_id < 100",
        ),
        step(
            "source by_id\nfilter { n = 1 }\nmove to old_by_id",
            "CREATE TABLE old_by_id AS SELECT * FROM by_id WHERE n = 1; DELETE FROM by_id WHERE n = 1",
        ),
        step(
            "source orders\nfilter { id BETWEEN 200 AND 259 }\ndelete with children",
            "DELETE FROM orders WHERE id BETWEEN 200 AND 290",
        ),
        step("source orders by at\nfilter { id < 100 }\ndelete with children", "DELETE FROM orders WHERE id < 100"),
        step(
            "source orders\nread { SELECT tenant, id, n + 1 AS n FROM orders }\nthrough \"cat\"\n\
             write { UPDATE orders SET n = :n WHERE tenant = :tenant AND id = :id }",
            "UPDATE orders SET n = n + 1",
        ),
        step(
            "source orders\nread { SELECT tenant, id, n FROM orders }\nthrough \"cat\"\npartition by hash (tenant)\n\
             write { INSERT INTO copies VALUES (:tenant, :id, :n) }",
            "INSERT INTO copies SELECT tenant, id, n FROM orders",
        ),
        step(
            "once { UPDATE orders SET n = n + 1; DELETE FROM by_id WHERE n = 2; UPDATE imports SET n = 0; UPDATE orders SET n = n * 2 }",
            "UPDATE orders SET n = (n + 1) * 2; DELETE FROM by_id WHERE n = 2; UPDATE imports SET n = 0",
        ),
    ]
}

fn shop(cluster: &Cluster) -> Scene {
    let scene = scene(cluster, SHOP);
    scene.sql(DISTRIBUTE_SHOP);
    scene
}

#[test]
fn every_kind_of_step_equals_its_single_statement_and_is_undone() {
    let cluster = cluster("");
    for (clauses, single_statement) in kinds() {
        let scene = scene(&cluster, SHOP);
        let mut before = scene.db.contents();
        let wanted = scene.db.contents_after(&single_statement);
        assert_ne!(before, wanted, "{clauses}");
        let pacing = if clauses.starts_with("once") { "" } else { "batch 30 rows" };
        scene.sql(DISTRIBUTE_SHOP).job(&format!("undoable\nstep s {{\n{clauses}\n{pacing}\n}}"));
        println!("{clauses}");
        scene.rowmill("plan job.mill").exits(0);
        scene.run("").exits(0);
        assert_eq!(scene.db.contents(), wanted, "{clauses}");
        scene.undo("").exits(0);
        let mut undone = scene.db.contents();
        for contents in [&mut before, &mut undone] {
            contents.retain(|_, rows| !rows.is_empty());
        }
        assert_eq!(undone, before, "{clauses}");
    }
}

#[test]
fn every_kind_of_step_can_be_tried() {
    let cluster = cluster("");
    let scene = shop(&cluster);
    let before = scene.db.contents();
    for (clauses, _) in kinds() {
        println!("{clauses}");
        scene.step(&clauses).rowmill("try job.mill").exits(0);
    }
    assert_eq!(scene.db.contents(), before);
}

#[test]
fn an_undo_leaves_what_the_application_has_changed_or_come_to_need() {
    let cluster = cluster("");
    let scene = shop(&cluster);
    scene.job(
        "undoable\nstep a { each chunk { UPDATE by_id SET n = n + 10 } }\n\
         step b { each chunk { INSERT INTO orders SELECT tenant, id, 1, n FROM imports } }",
    );
    scene.run("").exits(0);
    scene.sql("UPDATE by_id SET n = 99 WHERE id = 5; INSERT INTO lines VALUES (1001 % 13, 1001, 1, 0)");
    scene.undo("").exits(4);
    assert_eq!(scene.query("SELECT id FROM by_id WHERE n >= 10"), "5");
    assert_eq!(scene.query("SELECT id FROM orders WHERE id > 1000"), "1001");
    assert_eq!(scene.query("SELECT count(*) FROM lines WHERE order_id = 1001"), "1");
}

#[test]
fn a_saved_row_that_has_changed_is_skipped() {
    let cluster = cluster("");
    let scene = counters(&cluster, 400);
    scene.step(&format!("{INCREMENT}\nfilter once {{ n = 0 }}")).run("--max-chunks 1").exits(3);
    let waiting = scene.query("SELECT min(id) FROM t WHERE n = 0");
    scene.sql(&format!("UPDATE t SET n = 5 WHERE id = {waiting}")).run("").exits(4);
    assert_eq!(scene.query("SELECT id, n FROM t WHERE n <> 1"), format!("{waiting} 5"));
}

#[test]
fn a_row_that_changes_while_a_subquery_picks_it_is_skipped() {
    let cluster = cluster("");
    let scene = counters(&cluster, 400);
    // The subquery waits on the coordinator for this lock, once it has read its rows.
    scene.sql("CREATE FUNCTION held(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN id; END'");
    let mut application = scene.db.postgres();
    application.batch_execute("SELECT pg_advisory_lock(1)").unwrap();
    let picked = "SELECT held(id) FROM (SELECT id FROM t WHERE n = 0 ORDER BY id LIMIT 3) AS first LIMIT 3";
    let running = scene
        .step(&format!("each chunk {{ DELETE FROM t WHERE id IN ({picked}) }}\nsetting lock_timeout = 0"))
        .start("");
    eventually(|| scene.query("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted") == "1");
    application.batch_execute("UPDATE t SET n = 1 WHERE tenant = 2 AND id = 2").unwrap();
    drop(application);
    running.wait().exits(4);
    assert_eq!(scene.query("SELECT id FROM t WHERE id <= 3"), "2");
}

#[test]
fn a_bad_row_is_skipped_and_retried_in_its_own_shard() {
    let cluster = cluster("");
    let scene = counters(&cluster, 400);
    scene.sql("ALTER TABLE t ADD CONSTRAINT small CHECK (id <> 77 OR n = 0)");
    scene.step(&format!("{INCREMENT}\non error skip rows up to 5")).run("").exits(4);
    assert_eq!(scene.query("SELECT id FROM t WHERE n <> 1"), "77");
    scene.sql("ALTER TABLE t DROP CONSTRAINT small").run("--retry-skipped").exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

#[test]
fn a_destination_is_distributed_as_its_source() {
    let cluster = cluster("");
    let scene = counters(&cluster, 100);
    scene.step("source t\nmove to old").run("").exits(0);
    assert_eq!(scene.query("SELECT count(*), count(DISTINCT colocationid) FROM pg_dist_partition"), "2 1");
}

#[test]
fn a_migration_in_plain_sql_changes_the_schema_in_place() {
    let cluster = cluster("");
    let scene = counters(&cluster, 20_000);
    let script = "ALTER TABLE t ADD note text; UPDATE t SET note = 'n' || id::text; ALTER TABLE t ALTER note SET NOT NULL; \
        CREATE INDEX t_note ON t (note); ALTER TABLE t ADD CONSTRAINT t_once UNIQUE (tenant, note); \
        CREATE TABLE tenants AS SELECT generate_series(0, 49) AS id; ALTER TABLE tenants ADD PRIMARY KEY (id); \
        SELECT create_reference_table('tenants'); \
        ALTER TABLE t ADD CONSTRAINT t_counts CHECK (n >= 0); ALTER TABLE t ADD FOREIGN KEY (tenant) REFERENCES tenants; \
        CREATE TABLE u (id int PRIMARY KEY); SELECT create_distributed_table('u', 'id'); INSERT INTO u SELECT id FROM t;";
    scene.write("change.sql", script).rowmill("run change.sql").exits(0);
    assert_eq!(scene.query("SELECT (SELECT count(note) FROM t), (SELECT count(*) FROM u)"), "20000 20000");
    let indexes = "SELECT DISTINCT result FROM run_command_on_shards('t', $$SELECT count(*) FROM pg_index WHERE indrelid = '%s'::regclass AND indisvalid$$)";
    assert_eq!(scene.query(indexes), "3");
    let constraints = "SELECT string_agg(conname, ' ' ORDER BY conname) FROM pg_constraint \
        WHERE conrelid = 't'::regclass AND contype IN ('c', 'f') HAVING bool_and(convalidated)";
    assert_eq!(scene.query(constraints), "t_counts t_tenant_fkey");
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    let cluster = cluster("");
    let scene = shop(&cluster);
    scene
        .job("undoable\nstep s { each chunk { UPDATE plans SET fee = 0 } }")
        .run_is_refused("", "no distribution column");
    scene.step("rebuild by_id").run_is_refused("", "Citus keeps its rows");
    scene.step("alter { ALTER TABLE by_id ALTER n TYPE bigint }").run_is_refused("", "Citus keeps its rows");
    scene.step("source notes\nmove to old").run_is_refused("", "on Citus nothing else names one");
    scene.step("each chunk { WITH d AS (DELETE FROM by_id RETURNING *) INSERT INTO copies SELECT 0, * FROM d }");
    scene.run_is_refused("", "use `move to`");
    scene.step("each chunk { UPDATE by_id SET id = id + 1000 }").run_is_refused("", "partition value");
    scene.job("undoable\nstep s { each chunk { DELETE FROM lines } }").run_is_refused("", "cannot be saved on Citus");
    for (setting, words) in [
        ("datestyle = 'SQL, DMY'", "may misread"),
        ("extra_float_digits = 0", "may misread"),
        ("timezone = 'Pacific/Chatham'", "another time zone"),
    ] {
        scene.step(&format!("each chunk {{ DELETE FROM by_id }}\nsetting {setting}")).run_is_refused("", words);
    }
    let on_worker = format!("--db {}", cluster.workers[0].url("postgres"));
    scene.step("each chunk { DELETE FROM by_id }").run_is_refused(&on_worker, "connect to the coordinator");
    scene.sql("SET citus.enable_schema_based_sharding = on; CREATE SCHEMA rowmill");
    scene.run_is_refused("", "records must stay on the coordinator");
}
