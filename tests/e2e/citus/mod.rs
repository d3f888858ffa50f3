//! The same jobs on Citus: `cargo test --features citus-tests citus::`. Each test starts its own coordinator and two workers from the
//! installation that `ROWMILL_TEST_CITUS_BIN` names, and fails without one.

mod commits;
mod property;
mod shards;
mod steps;

use crate::support::cluster::Cluster;
use crate::support::{Database, Scene};

/// Orders with their lines and notes, by tenant; plans, which every node has; and imports, which only the coordinator has.
const SHOP: &str = "
    CREATE TABLE plans (id int PRIMARY KEY, fee int);
    CREATE TABLE orders (tenant int, id int, plan int REFERENCES plans, n int NOT NULL, at timestamptz, parent int, PRIMARY KEY (tenant, id),
        FOREIGN KEY (tenant, parent) REFERENCES orders);
    CREATE INDEX ON orders (at);
    CREATE TABLE lines (tenant int, order_id int, id int, cents int, PRIMARY KEY (tenant, order_id, id),
        FOREIGN KEY (tenant, order_id) REFERENCES orders ON DELETE CASCADE);
    CREATE TABLE notes (tenant int, order_id int, line_id int, body text, FOREIGN KEY (tenant, order_id, line_id) REFERENCES lines ON DELETE CASCADE);
    CREATE INDEX ON notes (tenant, order_id);
    CREATE TABLE copies (tenant int, id int, n int, PRIMARY KEY (tenant, id));
    CREATE TABLE by_id (id int PRIMARY KEY, n int);
    CREATE TABLE imports (id int PRIMARY KEY, tenant int, n int);
    INSERT INTO plans VALUES (1, 10), (2, 20), (3, 30);
    INSERT INTO orders SELECT i % 13, i, 1 + i % 2, i % 7, '2020-01-01Z'::timestamptz + i * interval '1 day', CASE WHEN i BETWEEN 260 AND 290 THEN i - 13 END
        FROM generate_series(1, 300) AS i;
    INSERT INTO lines SELECT tenant, id, k, id * k FROM orders, generate_series(1, 2) AS k WHERE id % 3 > 0;
    INSERT INTO notes SELECT tenant, order_id, id, 'note' FROM lines WHERE order_id % 5 = 0;
    INSERT INTO by_id SELECT i, i % 4 FROM generate_series(1, 200) AS i;
    INSERT INTO imports SELECT i, i % 13, i FROM generate_series(1001, 1200) AS i;";

const DISTRIBUTE_SHOP: &str = "
    SET citus.multi_shard_modify_mode = sequential; SET citus.enable_local_reference_table_foreign_keys = off;
    SELECT create_reference_table('plans');
    SELECT create_distributed_table(name, 'tenant') FROM unnest('{orders, lines, notes, copies}'::text[]) AS name;
    SELECT create_distributed_table('by_id', 'id', colocate_with => 'none');";

fn cluster(settings: &str) -> Cluster {
    Cluster::start(&format!(
        "fsync = off\nshared_buffers = 32MB\ncitus.shard_count = 4\nmax_connections = 200\nsearch_path = app\n{settings}"
    ))
}

/// With plain tables, on which the single statement can be tried.
fn scene(cluster: &Cluster, setup: &str) -> Scene {
    let scene = Scene { folder: tempfile::tempdir().unwrap(), db: Database::Postgres(cluster.url()) };
    // Citus has views of its own in `public`.
    scene
        .sql("DROP SCHEMA IF EXISTS app CASCADE")
        .sql("CREATE SCHEMA app; GRANT ALL ON SCHEMA app TO PUBLIC")
        .sql(setup);
    scene
}

/// The table `t`, with a count of 0 in each row, distributed by one of 50 tenants.
fn counters(cluster: &Cluster, rows: u32) -> Scene {
    let scene = scene(cluster, "CREATE TABLE t (tenant int, id int, n int NOT NULL, PRIMARY KEY (tenant, id))");
    scene.sql("SELECT create_distributed_table('t', 'tenant')");
    scene.sql(&format!("INSERT INTO t SELECT i % 50, i, 0 FROM generate_series(1, {rows}) AS i"));
    scene
}
