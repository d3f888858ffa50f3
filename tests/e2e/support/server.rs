//! A throwaway PostgreSQL server on loopback, for the tests and the benchmark. It ends with the process that made it.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Server {
    pub folder: PathBuf,
    pub port: u16,
    /// Stops the server and removes its folder when its input closes.
    guard: Child,
}

fn is_root() -> bool {
    // SAFETY: a plain system call.
    unsafe { libc::geteuid() == 0 }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// From the folder that `ROWMILL_TEST_PG_BIN` names, from where Debian keeps it, or from the PATH.
pub fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|version| version.path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let chosen = std::env::var_os("ROWMILL_TEST_PG_BIN").map(PathBuf::from);
    let mut places = chosen
        .into_iter()
        .chain(versions)
        .chain(std::env::split_paths(&path))
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(name));
    places
        .find(|place| place.exists())
        .unwrap_or_else(|| panic!("{name} is not installed; `.ci/run` shows the packages"))
}

pub fn unprivileged(name: &str) -> Command {
    let mut command = Command::new(program(name));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/");
    command
}

impl Server {
    /// `settings` are lines for `postgresql.conf`.
    pub fn start(settings: &str) -> Self {
        Self::initialised_by(
            unprivileged("initdb").args([
                "--username=postgres",
                "--auth=trust",
                "--no-sync",
                "--encoding=UTF8",
                "--no-locale",
            ]),
            settings,
        )
    }

    /// `maker` fills a data folder.
    pub fn initialised_by(maker: &mut Command, settings: &str) -> Self {
        let (folder, port) = (tempfile::Builder::new().prefix("rowmill-pg").tempdir().unwrap().keep(), free_port());
        if is_root() {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let script = r#"read line; "$0" stop --pgdata="$1/data" --mode=immediate; rm -rf "$1""#;
        let guard = unprivileged("sh")
            .args(["-c", script])
            .arg(program("pg_ctl"))
            .arg(&folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self { folder, port, guard };
        run_to_success(maker.arg("--pgdata").arg(server.folder.join("data")));
        let settings =
            format!("port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n{settings}\n");
        let file = server.folder.join("data/postgresql.conf");
        std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + &settings).unwrap();
        server.control("start");
        server
    }

    pub fn control(&self, arguments: &str) {
        run_to_success(
            unprivileged("pg_ctl")
                .args(arguments.split(' '))
                .arg("--pgdata")
                .arg(self.folder.join("data"))
                .arg("--log")
                .arg(self.folder.join("log")),
        );
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// The URL of an empty database.
    pub fn new_database(&self) -> String {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("d{}", MADE.fetch_add(1, Ordering::Relaxed));
        postgres::Client::connect(&self.url("postgres"), postgres::NoTls)
            .unwrap()
            .batch_execute(&format!("CREATE DATABASE {name}"))
            .unwrap();
        self.url(&name)
    }
}

pub fn run_to_success(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.guard.stdin.take());
        let _ = self.guard.wait();
    }
}
