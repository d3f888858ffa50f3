//! A job neither stops a subscriber, nor trusts what it has in memory after a failover.

use super::FAST_SETTINGS;
use crate::support::server::{Server, unprivileged};
use crate::support::{Database, INCREMENT, Scene, counters, eventually};

const OLD_T: &str = "CREATE TABLE old_t (id int, n int, v text)";
const JOB: &str = "step a {\nsource t\nfilter once { id > 2 }\neach chunk { UPDATE t SET n = n + 1 }\n}
    step b {\nsource t\nfilter { id > 8 }\nmove to old_t\n}";

/// A database whose every table is published, and one that subscribes to it.
fn replicated(server: &Server) -> (Scene, Database) {
    let scene = Scene::on(server, &(counters(10) + "CREATE PUBLICATION everything FOR ALL TABLES"));
    let name = scene.query("SELECT current_database()");
    scene.query(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"));
    let subscriber = Database::Postgres(server.new_database());
    subscriber.sql(&counters(10));
    subscriber.sql(&format!(
        "CREATE SUBSCRIPTION {name} CONNECTION '{}' PUBLICATION everything WITH (create_slot = false, copy_data = false)",
        scene.db.target()
    ));
    (scene, subscriber)
}

fn assert_follows(scene: &Scene, subscriber: &Database) {
    scene.sql("INSERT INTO t VALUES (100, 7, 'after the job')");
    let rows = "SELECT * FROM t ORDER BY id";
    eventually(|| subscriber.query(rows) == scene.query(rows));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_publication_of_all_tables_is_refused_and_each_way_out_keeps_the_subscriber_going() {
    let server = Server::start(&format!("{FAST_SETTINGS}\nwal_level = logical\nwal_retrieve_retry_interval = 100ms"));
    let replace = |tables: &str| {
        format!("BEGIN; DROP PUBLICATION everything; CREATE PUBLICATION everything FOR {tables}; COMMIT")
    };
    let (scene, subscriber) = replicated(&server);
    scene.job(JOB).run_is_refused("", "error[publication]").stderr_has("CREATE PUBLICATION everything FOR TABLE");
    assert_eq!(scene.query("SELECT count(*) FROM pg_class WHERE relname LIKE 'rowmill%'"), "0");
    scene.sql(&replace("TABLE t")).run("").exits(0);
    assert_follows(&scene, &subscriber);

    if scene.query("SELECT current_setting('server_version_num')::int >= 150000") == "t" {
        let (scene, subscriber) = replicated(&server);
        scene.job(JOB).sql(&replace("TABLES IN SCHEMA public")).run_is_refused("", "CREATE SCHEMA rowmill");
        scene.sql("CREATE SCHEMA rowmill").run_is_refused("", "would take in the new table `public.old_t`");
        subscriber.sql(OLD_T);
        scene.sql(OLD_T).run("").exits(0);
        assert_follows(&scene, &subscriber);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn where_a_publication_is_allowed_every_table_can_be_published() {
    let server = Server::start(&format!("{FAST_SETTINGS}\nwal_level = logical"));
    let scene = Scene::on(&server, &(counters(10) + "CREATE PUBLICATION everything FOR ALL TABLES"));
    scene.job(&JOB.replace("move to old_t", "move to old_t\nallow publication \"Debezium takes new tables\""));
    scene.run("").exits(0);
    assert_eq!(scene.query("SELECT sum(n), (SELECT sum(n) FROM old_t) FROM t"), "6 2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn work_that_a_failover_loses_is_done_again() {
    let primary = Server::start(FAST_SETTINGS);
    let scene = Scene::on(&primary, &counters(5_000));
    let step = format!("{INCREMENT}\nchunk 10 rows\ndegree 2\nthrottle 100 rows/s\nretry 20 backoff 20ms");
    scene.step(&step).run("--max-chunks 1").exits(3);
    let replica = Server::initialised_by(
        unprivileged("pg_basebackup").args(["--no-sync", "--checkpoint=fast", "--dbname", &primary.url("postgres")]),
        "",
    );
    let hosts = format!(":{},127.0.0.1:{}", primary.port, replica.port);
    let running = scene.start(&format!("--db {}", scene.db.target().replace(&format!(":{}", primary.port), &hosts)));
    eventually(|| scene.status()["rows"].as_u64() > Some(50));
    primary.control("stop --mode=immediate");
    let url = scene.db.target().replace(&format!(":{}", primary.port), &format!(":{}", replica.port));
    eventually(|| scene.rowmill(&format!("tune j --rate 0 --db {url}")).code == Some(0));
    running.wait().exits(0).stderr_has("the work that it has lost is being done again");
    assert_eq!(Database::Postgres(url).query("SELECT DISTINCT n FROM t"), "1");
}
