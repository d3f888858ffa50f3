//! A throwaway PostgreSQL server on loopback, for the tests and the benchmark. It ends with the process that made it.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Server {
    pub folder: PathBuf,
    pub port: u16,
    pg_ctl: PathBuf,
    /// Stops the server and removes its folder when its input closes.
    cleanup: Child,
}

#[expect(unsafe_code, reason = "the standard library does not give the user's id")]
fn is_root() -> bool {
    // SAFETY: a plain system call.
    unsafe { libc::geteuid() == 0 }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Finds a program in the folder that `ROWMILL_TEST_PG_BIN` names, where Debian keeps it, or on the PATH.
pub fn program(name: &str) -> PathBuf {
    let mut folders = Vec::new();
    if let Some(chosen) = std::env::var_os("ROWMILL_TEST_PG_BIN") {
        folders.push(PathBuf::from(chosen));
    }
    if let Ok(versions) = std::fs::read_dir("/usr/lib/postgresql") {
        folders.extend(versions.flatten().map(|version| version.path().join("bin")));
    }
    folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    folders.push("/usr/sbin".into());
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
    found.unwrap_or_else(|| panic!("{name} is not installed; `.ci/run` shows the packages"))
}

pub fn unprivileged(name: &str) -> Command {
    unprivileged_program(&program(name))
}

fn unprivileged_program(path: &Path) -> Command {
    let mut command = Command::new(path);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/");
    command
}

impl Server {
    /// `settings` are lines for `postgresql.conf`.
    pub fn start(settings: &str) -> Self {
        Self::start_from(program("initdb").parent().unwrap(), settings)
    }

    /// The same, with the programs in some folder.
    pub fn start_from(programs: &Path, settings: &str) -> Self {
        Self::initialised_by(
            unprivileged_program(&programs.join("initdb")).args([
                "--username=postgres",
                "--auth=trust",
                "--no-sync",
                "--encoding=UTF8",
                "--no-locale",
            ]),
            settings,
        )
    }

    /// `initialiser` fills a data folder. It lies beside the programs that then run the server.
    pub fn initialised_by(initialiser: &mut Command, settings: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("rowmill-pg").tempdir().unwrap().keep();
        let port = free_port();
        let pg_ctl = Path::new(initialiser.get_program()).with_file_name("pg_ctl");
        if is_root() {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let script = r#"read line; "$0" stop --pgdata="$1/data" --mode=immediate; rm -rf "$1""#;
        let cleanup = unprivileged("sh")
            .args(["-c", script])
            .arg(&pg_ctl)
            .arg(&folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self { folder, port, pg_ctl, cleanup };
        run_to_success(initialiser.arg("--pgdata").arg(server.folder.join("data")));
        let settings =
            format!("port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n{settings}\n");
        let file = server.folder.join("data/postgresql.conf");
        std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + &settings).unwrap();
        server.control("start");
        server
    }

    /// Runs `pg_ctl`.
    pub fn control(&self, arguments: &str) {
        run_to_success(
            unprivileged_program(&self.pg_ctl)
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
        drop(self.cleanup.stdin.take());
        let _ = self.cleanup.wait();
    }
}
