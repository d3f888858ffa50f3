//! Several processes share one job, and any of them, or the server, may die.

use std::time::Duration;

use super::{FAST_SETTINGS, scene};
use crate::support::server::{Server, free_port, unprivileged};
use crate::support::{INCREMENT, Running, Scene, counters, eventually};

fn start_hosts(scene: &Scene, count: usize, flags: &str) -> Vec<Running> {
    (0..count).map(|_| scene.start(flags)).collect()
}

fn assert_survives_kills_and_a_crash(server: &Server, scene: &Scene, flags: &str) {
    let step = |throttle: &str| {
        format!(
            "{INCREMENT}\nchunk 500 rows\nbatch 10 rows\nwaves 8 chunks\ndegree 4\nretry 30 backoff 10ms\n{throttle}"
        )
    };
    scene.step(&step("throttle 500 rows/s"));
    let random = &mut fastrand::Rng::with_seed(5);
    let mut hosts = start_hosts(scene, 3, flags);
    for kill in 1..=100 {
        let mut victim = hosts.remove(random.usize(..3));
        eventually(|| kill % 4 == 0 || victim.stderr_so_far().contains("workers") || victim.has_ended());
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        let output = victim.signal(libc::SIGKILL);
        // One that starts while the server is away cannot connect, and one that is cut off while it checks the job fails.
        assert!(matches!(output.code, None | Some(0)) || !output.stderr.contains("job j: "), "{}", output.stderr);
        hosts.push(scene.start(flags));
        if kill % 10 == 5 {
            scene.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()");
        }
        if kill == 50 {
            server.control("restart --mode=immediate");
        }
    }
    assert_eq!(scene.query("SELECT max(n) FROM t"), "1");
    drop(hosts);
    scene.step(&step(""));
    for host in start_hosts(scene, 3, flags) {
        host.wait().exits(0);
    }
    assert_eq!(scene.query("SELECT DISTINCT n, (SELECT sum(rows) FROM rowmill_chunks) FROM t"), "1 100000");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn three_hosts_change_every_row_once_through_kills_and_a_crash() {
    let server = Server::start(FAST_SETTINGS);
    assert_survives_kills_and_a_crash(&server, &Scene::on(&server, &counters(100_000)), "");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn three_hosts_change_every_row_once_through_pgbouncer_in_transaction_mode() {
    let server = Server::start(FAST_SETTINGS);
    let port = free_port();
    let scene = Scene::on(&server, &counters(100_000));
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
        auth_type = any\npool_mode = transaction\ndefault_pool_size = 6\nserver_round_robin = 1\nserver_login_retry = 1\n",
        server.port
    );
    std::fs::write(server.folder.join("pgbouncer.ini"), settings).unwrap();
    let _bouncer = Running::start(unprivileged("pgbouncer").arg(server.folder.join("pgbouncer.ini")));
    eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let flags = format!("--db {}", scene.db.target().replace(&format!(":{}", server.port), &format!(":{port}")));
    assert_survives_kills_and_a_crash(&server, &scene, &flags);
    scene.step("source t\nfilter once { id % 100 = 0 }\nmove to old").run(&format!("{flags} --again")).exits(0);
    assert_eq!(scene.query("SELECT count(*), (SELECT count(*) FROM old) FROM t"), "99000 1000");
    scene.job("setting search_path = public\nstep a { once { DELETE FROM old } }\nstep b { once { VACUUM t } }");
    scene.run_is_refused(&format!("{flags} --again"), "not through PgBouncer");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_falls_silent_loses_its_locks() {
    let scene = scene(&counters(4));
    let slowly = "UPDATE t SET n = n + (SELECT 1 FROM pg_sleep(0.5 + id * 0))";
    scene.step(&format!("source t\neach chunk {{ {slowly} }}\nchunk 1 rows\ndegree 1\nretry 3 backoff 10ms"));
    let frozen = scene.start("");
    let sleepers =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    eventually(|| scene.query(sleepers) == "1");
    frozen.send(libc::SIGSTOP);
    scene.run("").exits(0);
    frozen.signal(libc::SIGCONT).exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slow_program_is_not_taken_for_a_silent_host() {
    let scene = scene(&counters(1));
    let write = "write { UPDATE t SET n = n + 1 WHERE id = :id }";
    scene.step(&format!("source t\nread {{ SELECT id FROM t }}\nthrough \"sh -c 'sleep 11; cat'\"\n{write}\nretry 0"));
    scene.run_matches("", "UPDATE t SET n = n + 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_degree_and_the_waves_hold_across_hosts() {
    let scene = scene(&(counters(24) + "CREATE TABLE spans (id int, began timestamptz, ended timestamptz)"));
    let insert =
        "INSERT INTO spans SELECT id, clock_timestamp(), (SELECT clock_timestamp() FROM pg_sleep(0.1 + id * 0)) FROM t";
    scene.step(&format!("source t\neach chunk {{ {insert} }}\nchunk 1 rows\nwaves 6 chunks\ndegree 2"));
    for host in start_hosts(&scene, 3, "") {
        host.wait().exits(0);
    }
    let together = "SELECT count(*) AS many, count(DISTINCT (b.id - 1) / 6) AS waves FROM spans a JOIN spans b ON a.began >= b.began AND a.began < b.ended GROUP BY a.id";
    assert_eq!(scene.query(&format!("SELECT count(*), max(many), max(waves) FROM ({together}) AS moments")), "24 2 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_that_numbers_its_rows_goes_in_key_order() {
    let scene = scene(&(counters(200) + "CREATE TABLE copies (number serial, id int)"));
    scene.step("source t\neach chunk { INSERT INTO copies (id) SELECT id FROM t }\nchunk 5 rows\ndegree 4\nhold 10s");
    for host in start_hosts(&scene, 2, "") {
        host.wait().exits(0);
    }
    assert_eq!(scene.query("SELECT count(*) FROM copies WHERE number = id"), "200");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_falls_behind_holds_the_job() {
    let primary = Server::start(FAST_SETTINGS);
    let scene = Scene::on(&primary, &counters(2_000));
    let replica = Server::initialised_by(
        unprivileged("pg_basebackup").args([
            "--write-recovery-conf",
            "--no-sync",
            "--checkpoint=fast",
            "--dbname",
            &primary.url("postgres"),
        ]),
        "",
    );
    let on_replica = crate::support::Database::Postgres(replica.url("postgres"));
    eventually(|| scene.query("SELECT count(replay_lsn) FROM pg_stat_replication") == "1");
    on_replica.sql("SELECT pg_wal_replay_pause()");
    let running = scene.step(&format!("{INCREMENT}\nthrottle 1000 rows/s\nthrottle lag 100ms")).start("");
    eventually(|| running.stderr_so_far().contains("waiting for the replicas to come within 100ms"));
    assert_eq!(scene.query("SELECT min(n) FROM t"), "0");
    scene
        .run(&format!(
            "--db {}",
            scene.db.target().replace(&format!(":{}", primary.port), &format!(":{}", replica.port))
        ))
        .exits(2)
        .stderr_has("read-only");
    on_replica.sql("SELECT pg_wal_replay_resume()");
    running.wait().exits(0);
}
