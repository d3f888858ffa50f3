//! TLS, the `PG*` variables and `.pgpass`; and that the password goes nowhere else.

use std::os::unix::fs::PermissionsExt;

use super::QUICK;
use crate::support::server::{Server, succeed, unprivileged};
use crate::support::{BUMP, Running, Scene, counters};

const PASSWORD: &str = "s3cr:et";

#[test]
#[ignore = "needs PostgreSQL and OpenSSL"]
fn tls_and_passwords_work_as_with_libpq() {
    let server = Server::start(QUICK);
    let openssl = |arguments: &str| {
        succeed(
            unprivileged("openssl")
                .args("req -x509 -newkey rsa:2048 -nodes -days 2".split(' '))
                .args(arguments.split(' '))
                .current_dir(&server.folder),
        )
    };
    openssl("-subj /CN=root -keyout root.key -out root.crt");
    openssl("-subj /CN=stranger -keyout stranger.key -out stranger.crt");
    openssl(
        "-subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE -CA root.crt -CAkey root.key -keyout data/server.key -out data/server.crt",
    );
    let scene = Scene::on(&server, &format!("{} CREATE ROLE ann SUPERUSER LOGIN PASSWORD '{PASSWORD}'", counters(3)));
    scene.sql("ALTER SYSTEM SET ssl = on");
    std::fs::write(
        server.folder.join("data/pg_hba.conf"),
        "hostssl all ann 127.0.0.1/32 scram-sha-256\nhost all postgres 127.0.0.1/32 trust\n",
    )
    .unwrap();
    server.control("restart");

    let (port, target, folder) = (server.port, scene.db.target(), server.folder.display());
    let name = target.rsplit('/').next().unwrap();
    let run = |url: &str, variables: &[(&str, &str)]| {
        let mut command = scene.command(&format!("run job.mill --again --db '{url}'"));
        Running::start(command.env("HOME", scene.folder.path()).envs(variables.iter().copied()))
            .wait()
            .never_says("s3cr")
    };
    scene.step("check { SELECT 1 FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND NOT ssl }");
    for (host, options, code) in [
        ("127.0.0.1", String::new(), 0),
        ("127.0.0.1", "sslmode=allow".to_owned(), 0),
        ("127.0.0.1", "sslmode=require".to_owned(), 0),
        ("127.0.0.1", "sslmode=disable".to_owned(), 2),
        ("127.0.0.1", "sslmode=verify-ca".to_owned(), 2),
        ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={folder}/root.crt"), 0),
        ("127.0.0.1", format!("sslmode=require&sslrootcert={folder}/stranger.crt"), 2),
        ("127.0.0.1", format!("sslmode=verify-full&sslrootcert={folder}/root.crt"), 2),
        ("localhost", format!("sslmode=verify-full&sslrootcert={folder}/root.crt"), 0),
    ] {
        assert_eq!(
            run(&format!("postgres://ann:s3cr%3Aet@{host}:{port}/{name}?{options}"), &[]).code,
            Some(code),
            "{host} {options}"
        );
    }

    let place = [("PGHOST", "127.0.0.1"), ("PGPORT", &port.to_string()), ("PGUSER", "ann"), ("PGDATABASE", name)];
    run("postgres://", &place).exits(2);
    run("postgres://", &[&place[..], &[("PGPASSWORD", PASSWORD)]].concat()).exits(0);
    scene.write(".pgpass", format!("# mine\nelsewhere:*:*:ann:wrong\n127.0.0.1:{port}:*:ann:s3cr\\:et\n"));
    std::fs::set_permissions(scene.path(".pgpass"), std::fs::Permissions::from_mode(0o600)).unwrap();
    run("postgres://", &place).exits(0);

    scene.step("check { SELECT 1 }");
    run(&format!("postgres://ann@127.0.0.1:{port}/{name}?password={PASSWORD}"), &[])
        .exits(1)
        .says("carry on with: rowmill run job.mill --db postgres://ann@");
    assert_eq!(scene.ask("SELECT count(*) FROM rowmill_run r, rowmill_step s WHERE concat(r, s) LIKE '%s3cr%'"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_session_is_the_one_that_psql_would_have_and_a_run_keeps_to_it() {
    let scene = super::scene(&(counters(4) + "CREATE SCHEMA tenant; CREATE TABLE tenant.t (LIKE t INCLUDING ALL)"));
    scene.step(
        "source t\neach chunk { UPDATE t SET n = extract(hour FROM timestamptz '2022-01-01 00:00Z') }\nchunk 2 ways",
    );
    let run = |flags: &str, variables: &[(&str, &str)]| {
        Running::start(scene.command(&format!("run job.mill {flags}")).envs(variables.iter().copied())).wait()
    };
    let tokyo = ("PGTZ", "Asia/Tokyo");
    run("", &[("PGSERVICE", "elsewhere")]).exits(2).says("PGSERVICE is set");
    run("--max-chunks 1", &[tokyo]).exits(3);
    run("", &[("PGTZ", "Europe/Paris")]).exits(2).says("+time zone Europe/Paris");
    run("", &[tokyo]).exits(0);
    assert_eq!(scene.ask("SELECT DISTINCT n FROM t"), "9");
    run("", &[tokyo, ("PGOPTIONS", "-c search_path=tenant,public")]).exits(2).says("+search path tenant, public");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_cannot_store_checkpoints_is_told_what_to_grant() {
    let scene = super::scene(
        &(counters(3) + "CREATE ROLE clerk; GRANT ALL ON t TO clerk; REVOKE CREATE ON SCHEMA public FROM public"),
    );
    scene.step(BUMP);
    let run = || Running::start(scene.command("run job.mill").env("PGOPTIONS", "-c role=clerk")).wait();
    run().exits(2).says("GRANT CREATE ON SCHEMA public TO clerk");
    scene.sql("GRANT CREATE ON SCHEMA public TO clerk");
    run().exits(0);
}
