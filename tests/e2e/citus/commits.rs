//! A batch's rows and its checkpoint commit together, whichever node or connection is lost.

use std::time::Duration;

use super::{cluster, counters};
use crate::support::cluster::{Cluster, execute};
use crate::support::{Database, INCREMENT, Running, Scene, eventually};

fn on_workers(cluster: &Cluster, query: &str) -> Vec<String> {
    cluster.workers.iter().map(|worker| Database::Postgres(worker.url("postgres")).query(query)).collect()
}

/// Has the coordinator's commits wait for a standby that is not there, which they do after the workers have prepared.
fn hold_commits(cluster: &Cluster, is_held: bool) {
    let standby = if is_held { "nobody" } else { "" };
    execute(&cluster.coordinator, &format!("ALTER SYSTEM SET synchronous_standby_names = '{standby}'"));
    execute(&cluster.coordinator, "SELECT pg_reload_conf()");
}

/// Runs a job whose second step copies what its first writes, and cuts off one commit of the first between its two phases.
fn start_and_lose_a_commit(cluster: &Cluster, scene: &Scene, flags: &str) -> Running {
    scene.sql("CREATE TABLE copies (LIKE t); SELECT create_distributed_table('copies', 'tenant'); GRANT ALL ON t, copies TO PUBLIC");
    scene.job(&format!(
        "step a {{\n{INCREMENT}\nbatch 10 rows\ndegree 1\nthrottle 100 rows/s\n}}\nstep b {{ each chunk {{ INSERT INTO copies SELECT * FROM t }} }}"
    ));
    let running = scene.start(flags);
    eventually(|| scene.query("SELECT max(n) FROM t") == "1");
    hold_commits(cluster, true);
    let is_held = "SELECT count(*) > 0 FROM pg_prepared_xacts WHERE prepared < now() - interval '300 ms'";
    eventually(|| on_workers(cluster, is_held).contains(&"t".to_owned()));
    on_workers(
        cluster,
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE query LIKE 'PREPARE TRANSACTION%'",
    );
    hold_commits(cluster, false);
    running
}

#[test]
fn the_next_step_sees_a_commit_whose_second_phase_was_lost() {
    let cluster = cluster("citus.recover_2pc_interval = -1");
    let scene = counters(&cluster, 200);
    start_and_lose_a_commit(&cluster, &scene, "").wait().exits(0).stderr_has("failed to commit transaction");
    assert_eq!(scene.query("SELECT n, count(*) FROM copies GROUP BY n"), "1 200");
}

#[test]
fn a_role_that_cannot_recover_that_commit_waits_for_it_and_so_does_the_next_process() {
    let cluster = cluster("citus.recover_2pc_interval = -1");
    let scene = counters(&cluster, 200);
    scene.sql("CREATE ROLE app LOGIN");
    let as_app = format!("--db {}", cluster.url().replace("postgres@", "app@"));
    let waiting = "waiting for Citus to finish a commit";
    start_and_lose_a_commit(&cluster, &scene, &as_app).wait_for(waiting);
    let mut resumed = scene.start(&as_app);
    resumed.wait_for(waiting);
    assert_eq!(scene.query("SELECT count(*) FROM copies"), "0");
    scene.sql("SELECT recover_prepared_transactions()");
    resumed.wait().exits(0);
    assert_eq!(scene.query("SELECT n, count(*) FROM copies GROUP BY n"), "1 200");
}

#[test]
fn a_write_to_one_node_commits_in_two_phases_whatever_the_role_may_do() {
    let cluster = cluster("citus.recover_2pc_interval = -1");
    let scene = counters(&cluster, 0);
    scene.sql("CREATE ROLE app LOGIN; GRANT SELECT ON t TO app");
    let as_app = format!("--again --db {}", cluster.url().replace("postgres@", "app@"));
    for (privilege, step) in [
        ("INSERT", "once { INSERT INTO t VALUES (1, 1, 0) }"),
        ("UPDATE", INCREMENT),
        ("DELETE", "once { DELETE FROM t WHERE tenant = 1 }"),
    ] {
        scene.sql(&format!("GRANT {privilege} ON t TO app")).sql("SELECT recover_prepared_transactions()");
        scene.step(step).run(&as_app).exits(0);
        assert_ne!(scene.query("SELECT count(*) FROM pg_dist_transaction"), "0", "{step}");
        scene.sql(&format!("REVOKE {privilege} ON t FROM app"));
    }
    scene.sql(
        "CREATE FUNCTION add_row() RETURNS void SECURITY DEFINER LANGUAGE sql AS 'INSERT INTO t VALUES (2, 2, 0)'",
    );
    scene.step("once { SELECT add_row() }").run(&as_app).exits(1).stderr_has("to commit in two phases");
    assert_eq!(scene.query("SELECT count(*) FROM t"), "0");
}

#[test]
fn three_hosts_change_every_row_once_through_kills_and_crashes_of_every_node() {
    // With this, a crash loses all of the coordinator's commits that have not waited for the disk.
    let cluster = cluster("wal_writer_delay = 10s\nsynchronous_commit = off");
    let scene = counters(&cluster, 40_000);
    scene.sql("CREATE TABLE copies (LIKE t); SELECT create_distributed_table('copies', 'id', colocate_with => 'none')");
    scene.sql("SELECT run_command_on_all_nodes('CHECKPOINT')");
    let job = |throttle: &str| {
        let pacing = format!("chunk 500 rows\nbatch 20 rows\ndegree 4\nretry 50 backoff 10ms\n{throttle}");
        format!(
            "step a {{\n{INCREMENT}\n{pacing}\n}}\n\
             step b {{\nafter nothing\nsource t\neach chunk {{ INSERT INTO copies SELECT tenant, id, 0 FROM t }}\nallow unordered_steps \"it reads no count\"\n{pacing}\n}}"
        )
    };
    scene.job(&job("throttle 300 rows/s"));
    let random = &mut fastrand::Rng::with_seed(5);
    let mut hosts: Vec<_> = (0..3).map(|_| scene.start("")).collect();
    for kill in 1..=48 {
        let mut victim = hosts.remove(random.usize(..3));
        eventually(|| kill % 4 == 0 || victim.stderr_so_far().contains("workers") || victim.has_ended());
        std::thread::sleep(Duration::from_millis(random.u64(..300)));
        match kill % 16 {
            5 | 13 => cluster.coordinator.control("restart --mode=immediate"),
            2 => cluster.workers[0].control("restart --mode=immediate"),
            10 => cluster.workers[1].control("restart --mode=immediate"),
            _ => {}
        }
        victim.signal(libc::SIGKILL);
        hosts.push(scene.start(""));
    }
    drop(hosts);
    assert_eq!(scene.query("SELECT min(n), max(n) FROM t"), "0 1");
    scene.job(&job("hold 1s"));
    for host in [scene.start(""), scene.start("")] {
        host.wait().exits(0);
    }
    assert_eq!(scene.query("SELECT n, count(*) FROM t GROUP BY n"), "1 40000");
    assert_eq!(scene.query("SELECT count(*), count(DISTINCT id) FROM copies"), "40000 40000");
}

#[test]
fn one_process_outlasts_crashes_of_a_worker_and_of_the_coordinator() {
    let cluster = cluster("");
    let scene = counters(&cluster, 6_000);
    let running =
        scene.step(&format!("{INCREMENT}\nbatch 20 rows\nthrottle 1000 rows/s\nretry 20 backoff 50ms")).start("");
    for (done, node) in [(500, &cluster.workers[0]), (1_500, &cluster.coordinator), (2_500, &cluster.workers[1])] {
        eventually(|| scene.db.try_query(&format!("SELECT sum(n) > {done} FROM t")).as_deref() == Some("true"));
        node.control("restart --mode=immediate");
    }
    running.wait().exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}
