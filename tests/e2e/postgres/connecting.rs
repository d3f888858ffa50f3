//! TLS, the `PG*` variables and `.pgpass`, compared with `psql`; and that the password goes nowhere else.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use self::Connection::{Encrypted, Refused, Unencrypted};
use super::FAST_SETTINGS;
use crate::support::server::{Server, run_to_success, unprivileged};
use crate::support::{INCREMENT, Output, Running, Scene, counters};

const PASSWORD: &str = "s3cr:et";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Connection {
    Encrypted,
    Unencrypted,
    Refused,
}

/// A server that also listens on a socket in its folder, where there is a certificate authority, `root`. It trusts
/// `postgres`, and wants a password from `ann` and a certificate from `bob`. The scene's folder is the home folder.
struct Fixture {
    server: Server,
    scene: Scene,
}

impl Fixture {
    fn without_tls() -> Self {
        let server = Server::start(FAST_SETTINGS);
        let roles = format!("CREATE ROLE ann SUPERUSER LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE bob SUPERUSER LOGIN");
        let scene = Scene::on(&server, &format!("SET password_encryption = 'scram-sha-256'; {roles}"));
        scene.sql(&format!("ALTER SYSTEM SET unix_socket_directories = '{}'", server.folder.display()));
        scene.sql("CREATE TABLE seen (ssl bool)");
        scene.job(
            "repeatable\nstep s { once { INSERT INTO seen SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid() } }",
        );
        let rules = "local all all trust\nhost all ann 127.0.0.1/32 scram-sha-256\n\
            hostssl all bob 127.0.0.1/32 cert\nhost all postgres 127.0.0.1/32 trust\n";
        std::fs::write(server.folder.join("data/pg_hba.conf"), rules).unwrap();
        server.control("restart");
        let fixture = Self { server, scene };
        for name in ["root", "stranger"] {
            fixture
                .openssl(&format!("req -x509 {NEW_KEY} -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt"));
        }
        fixture
    }

    fn with_tls() -> Self {
        let fixture = Self::without_tls();
        fixture.scene.sql("ALTER SYSTEM SET ssl = on");
        fixture.scene.sql("ALTER SYSTEM SET ssl_ca_file = '../root.crt'");
        fixture.restart_with_certificate("localhost", "subjectAltName=DNS:localhost");
        fixture
    }

    fn openssl(&self, arguments: &str) {
        run_to_success(unprivileged("openssl").args(arguments.split_whitespace()).current_dir(&self.server.folder));
    }

    /// With no extension it is made as in PostgreSQL's manual.
    fn issue_certificate(&self, file: &str, common_name: &str, extension: &str) {
        self.openssl(&format!("req -new {NEW_KEY} -subj /CN={common_name} -keyout {file}.key -out request"));
        std::fs::write(self.server.folder.join("extension"), extension).unwrap();
        let more = if extension.is_empty() { "" } else { "-extfile extension" };
        self.openssl(&format!("x509 -req -in request -days 2 -CA root.crt -CAkey root.key -out {file}.crt {more}"));
    }

    fn restart_with_certificate(&self, common_name: &str, extension: &str) {
        self.issue_certificate("data/server", common_name, extension);
        self.server.control("restart");
    }

    /// Writes a file in the home folder that only its owner can read.
    fn write_private(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.scene.path(".postgresql")).unwrap();
        self.scene.write(name, self.expand_folders(text));
        std::fs::set_permissions(self.scene.path(name), std::fs::Permissions::from_mode(0o600)).unwrap();
    }

    fn copy_to_home(&self, file: &str, name: &str) {
        self.write_private(name, &std::fs::read_to_string(self.server.folder.join(file)).unwrap());
    }

    fn expand_folders(&self, text: &str) -> String {
        text.replace("$SERVER", &self.server.folder.display().to_string())
            .replace("$HOME", &self.scene.folder.path().display().to_string())
    }

    /// A case is what follows `postgres://`, and then variables. By default it is `postgres` at 127.0.0.1.
    fn output(&self, command: &mut Command, case: &str) -> Output {
        let case = self.expand_folders(case);
        let mut words = case.split(' ');
        command.arg(format!("postgres://{}", words.next().unwrap()));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.scene.folder.path());
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.server.port.to_string()).env("PGUSER", "postgres");
        command.env("PGDATABASE", self.scene.db.target().rsplit('/').next().unwrap());
        command.envs(words.map(|word| word.split_once('=').unwrap()));
        Running::start(command).wait()
    }

    #[track_caller]
    fn run(&self, case: &str) -> Output {
        self.output(&mut self.scene.command("run job.mill --db"), case).never_prints("s3cr")
    }

    #[track_caller]
    fn assert_rowmill(&self, case: &str, wanted: Connection) {
        self.scene.sql("TRUNCATE seen");
        let output = self.run(case).exits(if wanted == Refused { 2 } else { 0 });
        let found = match self.scene.query("SELECT coalesce(max(ssl::int), -1) FROM seen").as_str() {
            "1" => Encrypted,
            "0" => Unencrypted,
            _ => Refused,
        };
        assert_eq!(found, wanted, "rowmill with {case}: {}", output.stderr);
    }

    /// Asserts how both `psql` and rowmill connect. The `psql` is that of the PATH,
    /// whichever version the server has.
    #[track_caller]
    fn assert_both(&self, case: &str, wanted: Connection) {
        let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        let output = self.output(Command::new("psql").args(["-XAtw", "--command", sql]), case);
        let found = match output.stdout.trim() {
            "t" => Encrypted,
            "f" => Unencrypted,
            _ => Refused,
        };
        assert_eq!(found, wanted, "psql with {case}: {}", output.stderr);
        self.assert_rowmill(case, wanted);
    }
}

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";

#[test]
#[ignore = "needs PostgreSQL and OpenSSL"]
fn no_way_of_asking_for_tls_falls_back_to_a_server_without_it() {
    let fixture = Fixture::without_tls();
    fixture.assert_both("", Unencrypted);
    fixture.assert_both("?sslmode=require", Refused);
    fixture.assert_both("?ssl=true", Refused);
    fixture.assert_both("?requiressl=1", Refused);
    fixture.assert_both(" PGREQUIRESSL=1", Refused);
    fixture.assert_both(" PGREQUIRESSL=1 PGSSLMODE=prefer", Unencrypted);
    fixture.assert_both("?sslmode= PGSSLMODE=require", Refused);
    fixture.assert_both("?sslmode:require", Refused);
    fixture.assert_both("?host=$HOME,127.0.0.1&sslmode=require", Refused);
    fixture.assert_both("?host=$SERVER&sslmode=verify-full", Unencrypted);
    fixture.assert_both("ann@ PGPASSWORD=s3cr:et PGCHANNELBINDING=require", Refused);
    fixture.write_private(".pg_service.conf", "[strict]\nsslmode=require\n[plain]\nuser=ann\npassword=s3cr:et\n");
    fixture.assert_both(" PGSERVICE=strict PGSSLMODE=disable", Refused);
    fixture.assert_both("?service=plain PGUSER=nobody", Unencrypted);
    fixture.assert_both("?service=missing", Refused);
}

#[test]
#[ignore = "needs PostgreSQL and OpenSSL"]
fn each_host_is_encrypted_and_verified_as_psql_does() {
    let fixture = Fixture::with_tls();
    fixture.assert_both("", Encrypted);
    fixture.assert_both("?sslmode=allow", Unencrypted);
    fixture.assert_both("bob@?sslmode=disable", Refused);
    fixture.assert_both("?host=$HOME,127.0.0.1&sslmode=require", Encrypted);
    fixture.assert_both("?hostaddr=127.0.0.1 PGHOST=", Encrypted);
    fixture.assert_both("?hostaddr=127.0.0.1&sslmode=require PGHOST=$SERVER", Encrypted);
    fixture.assert_both("?sslmode=verify-ca", Refused);
    fixture.assert_both("ann@?channel_binding=require PGPASSWORD=s3cr:et", Encrypted);
    fixture.assert_both("?channel_binding=require", Refused);

    fixture.copy_to_home("stranger.crt", ".postgresql/root.crt");
    fixture.assert_both("?sslmode=require", Refused);
    fixture.assert_both("?sslmode=require&host=127.0.0.1,$SERVER", Refused);
    fixture.assert_both("?sslmode=prefer", Unencrypted);
    fixture.assert_both("?sslmode=verify-ca SSL_CERT_FILE=$SERVER/root.crt", Refused);
    fixture.assert_both("?sslmode=verify-ca&sslrootcert=$SERVER/root.crt", Encrypted);
    fixture.assert_rowmill("localhost?sslrootcert=system SSL_CERT_FILE=$SERVER/root.crt", Encrypted);
    fixture.assert_rowmill("localhost?sslrootcert=system", Refused);
    fixture.assert_rowmill("localhost?sslrootcert=system&sslmode=require SSL_CERT_FILE=$SERVER/root.crt", Refused);

    fixture.copy_to_home("root.crt", ".postgresql/root.crt");
    fixture.assert_both("localhost?sslmode=verify-full", Encrypted);
    fixture.assert_both("localhost?sslmode=verify-full&hostaddr=127.0.0.1&sslsni=0", Encrypted);
    fixture.assert_both("?sslmode=verify-full&hostaddr=127.0.0.1 PGHOST=", Refused);
    fixture.assert_both("?sslmode=verify-full", Refused);
    fixture.run("?sslmode=verify-full").stderr_has("mismatch");
    for (common_name, extension, by_name, by_address) in [
        ("localhost", "", Encrypted, Refused),
        ("127.0.0.1", "", Refused, Encrypted),
        ("localhost", "subjectAltName=IP:127.0.0.1", Encrypted, Encrypted),
        ("localhost", "subjectAltName=DNS:elsewhere", Refused, Refused),
        ("127.0.0.1", "subjectAltName=IP:127.0.0.2", Refused, Refused),
    ] {
        fixture.restart_with_certificate(common_name, extension);
        fixture.assert_both("localhost?sslmode=verify-full", by_name);
        fixture.assert_both("127.0.0.1?sslmode=verify-full", by_address);
    }

    fixture.scene.sql("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'");
    fixture.server.control("restart");
    fixture.assert_both("?sslmode=require", Encrypted);
    fixture.assert_both("?sslmode=require PGSSLMINPROTOCOLVERSION=TLSv1.3", Refused);
    let has_direct_tls = fixture.scene.query("SHOW server_version_num").parse::<u32>().unwrap() >= 170_000;
    fixture
        .assert_rowmill("?sslmode=require PGSSLNEGOTIATION=direct", if has_direct_tls { Encrypted } else { Refused });
    fixture.assert_rowmill("?sslnegotiation=direct", Refused);
}

#[test]
#[ignore = "needs PostgreSQL and OpenSSL"]
fn a_revoked_certificate_is_turned_down() {
    let fixture = Fixture::with_tls();
    fixture.copy_to_home("root.crt", ".postgresql/root.crt");
    fixture.write_private("authority", "[ca]\ndefault_ca=own\n[own]\ndatabase=$HOME/issued\ndefault_md=sha256\n");
    fixture.write_private("issued", "");
    let openssl = |arguments: &str| {
        let arguments = fixture.expand_folders(arguments);
        run_to_success(Command::new("openssl").args(arguments.split(' ')).current_dir(fixture.scene.folder.path()));
    };
    let authority = "ca -config authority -cert $SERVER/root.crt -keyfile $SERVER/root.key";
    std::fs::create_dir(fixture.scene.path("lists")).unwrap();
    openssl(&format!("{authority} -gencrl -crldays 2 -out empty.crl"));
    openssl(&format!("{authority} -revoke $SERVER/data/server.crt"));
    openssl(&format!("{authority} -gencrl -crldays 2 -out lists/root.crl"));
    openssl("rehash lists");
    fixture.assert_both("?sslmode=verify-ca&sslcrl=$HOME/empty.crl", Encrypted);
    fixture.assert_both("?sslmode=require PGSSLCRL=$HOME/lists/root.crl", Refused);
    fixture.assert_both("?sslmode=verify-ca PGSSLCRLDIR=$HOME/lists", Refused);
    fixture.assert_rowmill("?sslmode=verify-ca&sslcrl=$HOME/authority", Refused);
    fixture.write_private(".postgresql/root.crl", &fixture.scene.read("lists/root.crl"));
    fixture.assert_both("?sslmode=verify-ca", Refused);
    fixture.run("?sslmode=verify-ca").stderr_has("certificate revoked");
}

#[test]
#[ignore = "needs PostgreSQL and OpenSSL"]
fn a_client_certificate_needs_a_key_that_is_private() {
    let fixture = Fixture::with_tls();
    fixture.issue_certificate("bob", "bob", "");
    fixture.openssl("pkey -in bob.key -aes256 -passout pass:s3cret -out locked.key");
    fixture.openssl("pkey -in bob.key -outform DER -out binary.key");
    fixture.assert_both("bob@", Refused);
    fixture.copy_to_home("bob.crt", ".postgresql/postgresql.crt");
    fixture.assert_both("?sslmode=require", Refused);
    fixture.copy_to_home("bob.key", ".postgresql/postgresql.key");
    fixture.assert_both("bob@", Encrypted);
    fixture.assert_both("bob@?sslmode=allow", Encrypted);
    fixture.assert_both("bob@?sslkey=$SERVER/binary.key", Encrypted);
    fixture.assert_both("bob@?sslkey=$SERVER/locked.key&sslpassword=s3cret", Encrypted);
    fixture.assert_both("bob@?sslkey=$SERVER/locked.key&sslpassword=wrong", Refused);
    fixture.assert_both("bob@?sslkey=$SERVER/root.key", Refused);
    fixture.assert_rowmill("bob@ PGSSLCERTMODE=disable", Refused);
    let key = fixture.scene.path(".postgresql/postgresql.key");
    std::fs::set_permissions(key, std::fs::Permissions::from_mode(0o644)).unwrap();
    fixture.assert_both("bob@", Refused);
    fixture.run("bob@").stderr_has("give it mode 0600");
}

#[test]
#[ignore = "needs PostgreSQL and OpenSSL"]
fn a_security_setting_that_cannot_be_honoured_is_refused() {
    let fixture = Fixture::without_tls();
    for (case, words) in [
        (" PGGSSENCMODE=require", "cannot honour gssencmode"),
        (" PGREQUIREAUTH=scram-sha-256", "cannot honour require_auth"),
        (" PGREQUIREPEER=postgres PGHOST=$SERVER", "cannot honour requirepeer"),
        (" PGSSLCERTMODE=require", "cannot honour sslcertmode"),
        (" PGMINPROTOCOLVERSION=3.2", "cannot honour min_protocol_version"),
        ("?oauth_issuer=x", "does not know the setting `oauth_issuer`"),
    ] {
        fixture.run(case).exits(2).stderr_has(words);
    }
    fixture.assert_both("?gssencmode=disable&requirepeer=nobody", Unencrypted);
}

#[test]
#[ignore = "needs PostgreSQL and OpenSSL"]
fn each_host_gets_its_own_password_and_no_password_is_shown_or_stored() {
    let fixture = Fixture::without_tls();
    fixture.assert_both("ann@", Refused);
    fixture.assert_both("ann:s3cr%3Aet@", Unencrypted);
    fixture.assert_both("ann@ PGPASSWORD=s3cr:et", Unencrypted);
    fixture.write_private(".pgpass", "# mine\n$HOME:*:*:ann:wrong\nlocalhost:*:*:*:wrong\n127.0.0.1:*:*:*:s3cr\\:et\n");
    fixture.assert_both("ann@?host=$HOME,127.0.0.1", Unencrypted);
    fixture.assert_both("ann@?host=localhost,127.0.0.1", Refused);
    fixture.assert_both("ann@localhost?hostaddr=127.0.0.1", Refused);
    fixture.assert_both("ann@?hostaddr=127.0.0.1 PGHOST=", Unencrypted);

    let own_name = Running::start(Command::new("id").arg("-un")).wait().stdout;
    fixture.scene.sql(&format!(
        "DO $$ BEGIN CREATE ROLE \"{}\" SUPERUSER LOGIN; EXCEPTION WHEN duplicate_object THEN END $$",
        own_name.trim()
    ));
    fixture.assert_both("?host=$SERVER PGUSER= USER=nobody_at_all", Unencrypted);

    std::fs::set_permissions(fixture.scene.path(".pgpass"), std::fs::Permissions::from_mode(0o640)).unwrap();
    fixture.assert_both("ann@", Refused);
    fixture.run("ann@").stderr_has(".pgpass is ignored");

    fixture.scene.write("job.mill", "job failing\nstep s { check { SELECT 1 } }");
    fixture
        .run("ann@127.0.0.1?password=s3cr:et")
        .exits(1)
        .stderr_has("carry on with: rowmill run job.mill --db postgres://ann@");
    let stored = "SELECT count(*) FROM rowmill_run r, rowmill_step s WHERE concat(r, s) LIKE '%s3cr%'";
    assert_eq!(fixture.scene.query(stored), "0");
}

#[test]
#[ignore = "needs PostgreSQL and OpenSSL"]
fn a_host_that_is_silent_or_of_the_wrong_kind_is_passed_over() {
    let fixture = Fixture::without_tls();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", silent.local_addr().unwrap().port(), fixture.server.port);
    fixture.assert_both(&format!("{hosts}?connect_timeout=2"), Unencrypted);
    fixture.assert_both("?target_session_attrs=read-write", Unencrypted);
    fixture.assert_both("?target_session_attrs=prefer-standby", Unencrypted);
    fixture.assert_both("?target_session_attrs=standby", Refused);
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
    run("--max-chunks 1", &[tokyo]).exits(3);
    run("", &[("PGTZ", "Europe/Paris")]).exits(2).stderr_has("+time zone Europe/Paris");
    run("", &[tokyo]).exits(0);
    assert_eq!(scene.query("SELECT DISTINCT n FROM t"), "9");
    run("", &[tokyo, ("PGOPTIONS", "-c search_path=tenant,public")]).exits(2).stderr_has("+search path tenant, public");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_cannot_store_checkpoints_is_told_what_to_grant() {
    let scene = super::scene(
        &(counters(3) + "CREATE ROLE clerk; GRANT ALL ON t TO clerk; REVOKE CREATE ON SCHEMA public FROM public"),
    );
    scene.step(INCREMENT);
    let run = || Running::start(scene.command("run job.mill").env("PGOPTIONS", "-c role=clerk")).wait();
    run().exits(2).stderr_has("GRANT CREATE ON SCHEMA public TO clerk");
    scene.sql("GRANT CREATE ON SCHEMA public TO clerk");
    run().exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_missing_privilege_is_told_in_the_servers_words() {
    let grants = "CREATE ROLE reader; GRANT SELECT ON t TO reader; GRANT CREATE ON SCHEMA public TO reader";
    let scene = super::scene(&(counters(3) + grants));
    let run = || Running::start(scene.command("run job.mill").env("PGOPTIONS", "-c role=reader")).wait();
    scene.step(INCREMENT);
    run().exits(2).stderr_has("permission denied for table t");
    scene.step("once { ALTER TABLE t ADD COLUMN extra int }");
    run().exits(1).stderr_has("must be owner of table t");
}
