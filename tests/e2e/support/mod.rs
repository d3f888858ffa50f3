//! The one builder that the tests use, so that each reads as database, job, outcome.

mod backup;
#[cfg(feature = "citus-tests")]
pub mod cluster;
mod database;
mod process;
mod schema;
pub mod server;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rowmill_compiler::job::Job;
use rowmill_runtime::db::CommitHook;
use rowmill_runtime::engine::Engine;
use rowmill_runtime::postgres::Postgres;
use rowmill_runtime::sqlite::Sqlite;
use rowmill_runtime::{Ending, Error, FaultKind, Options, Request};

pub use self::backup::Backup;
pub use self::database::Database;
pub use self::process::{Output, Running};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The clauses of a step that counts, in each row of `t`, how often the row was changed.
pub const INCREMENT: &str = "source t\n each chunk { UPDATE t SET n = n + 1 }";

/// A folder with a job file in it, and a database.
pub struct Scene {
    pub folder: tempfile::TempDir,
    pub db: Database,
}

pub struct FaultedRun {
    pub ending: Result<Ending, Error>,
    /// False if the run ended before the moment of the fault.
    pub met_fault: bool,
}

/// The table `t`, with ids from 1 and a count of 0 in each row.
pub fn counters(rows: u32) -> String {
    format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER NOT NULL, v TEXT); {} INSERT INTO t SELECT i, 0, 'row ' || i FROM s;",
        series(rows)
    )
}

/// Starts a statement that can read `i` from `s`.
pub fn series(rows: u32) -> String {
    format!("WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < {rows})")
}

pub fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// The seeds that `ROWMILL_SEEDS=FIRST..END` asks for, or else so many from 0.
pub fn seeds(usual: u64) -> Range<u64> {
    let asked = std::env::var("ROWMILL_SEEDS").unwrap_or_default();
    match asked.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => 0..usual,
    }
}

pub fn snapshot(name: &str, text: &str) {
    insta::with_settings!({snapshot_path => Path::new(ROOT).join("snapshots"), prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}

/// Waits for something that another process brings about. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(90), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Scene {
    /// On SQLite, in WAL mode. `setup` is the SQL that makes the tables.
    pub fn new(setup: &str) -> Self {
        Self::with_journal_mode("WAL", setup)
    }

    pub fn with_journal_mode(mode: &str, setup: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let db = Database::Sqlite(folder.path().join("app.db"));
        db.sql(&format!("PRAGMA synchronous = OFF; PRAGMA journal_mode = {mode}; {setup}"));
        Self { folder, db }
    }

    /// In a new database of a PostgreSQL server.
    pub fn on(server: &server::Server, setup: &str) -> Self {
        let db = Database::Postgres(server.new_database());
        db.sql(setup);
        Self { folder: tempfile::tempdir().unwrap(), db }
    }

    /// A new scene on the same PostgreSQL database, which is quicker than another database.
    pub fn emptied(&self, setup: &str) -> Self {
        self.sql(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {setup}"));
        Self { folder: tempfile::tempdir().unwrap(), db: self.db.clone() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes the job `j`.
    pub fn job(&self, text: &str) -> &Self {
        self.write("job.mill", format!("job j\n{text}\n"))
    }

    /// Writes a job with the one step `s`.
    pub fn step(&self, clauses: &str) -> &Self {
        self.job(&format!("step s {{\n{clauses}\n}}"))
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rowmill"));
        command
            .args(shell_words::split(arguments).unwrap())
            .current_dir(self.folder.path())
            .env("ROWMILL_DB", self.db.target());
        command.env("NO_COLOR", "1").env_remove("CLICOLOR_FORCE");
        command
    }

    pub fn rowmill(&self, arguments: &str) -> Output {
        Running::start(&mut self.command(arguments)).wait()
    }

    /// Runs `job.mill` to its end.
    pub fn run(&self, flags: &str) -> Output {
        self.start(flags).wait()
    }

    /// Runs `job.mill` in the background.
    pub fn start(&self, flags: &str) -> Running {
        Running::start(&mut self.command(&format!("run job.mill {flags}")))
    }

    pub fn undo(&self, flags: &str) -> Output {
        self.rowmill(&format!("undo j {flags}"))
    }

    /// The status of the job `j`, which is null until the job has records.
    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.rowmill("status j --format json").stdout).unwrap_or_default()
    }

    pub fn sql(&self, sql: &str) -> &Self {
        self.db.sql(sql);
        self
    }

    pub fn query(&self, query: &str) -> String {
        self.db.query(query)
    }

    /// Runs the job, and asserts that it leaves what some SQL leaves on a copy.
    #[track_caller]
    pub fn run_matches(&self, flags: &str, single_statement: &str) -> Output {
        let wanted = self.db.contents_after(single_statement);
        let output = self.run(flags).exits(0);
        assert_eq!(self.db.contents(), wanted, "{}", self.read("job.mill"));
        output
    }

    /// Runs the job, and asserts that it is refused with nothing changed.
    #[track_caller]
    pub fn run_is_refused(&self, flags: &str, words: &str) -> Output {
        let before = self.db.contents();
        let output = self.run(flags).exits(2).stderr_has(words);
        assert_eq!(self.db.contents(), before);
        output
    }

    pub fn run_in_process(&self) -> Result<Ending, Error> {
        self.run_with_commit_hook(Options::default(), Arc::new(|| Ok(())))
    }

    /// Runs the job in this process, with a fault at one of the moments just before and just after its commits, which
    /// are counted from 0. After a fatal fault nothing more commits, as after a crash.
    pub fn run_with_fault(&self, options: Options, kind: FaultKind, at: usize) -> FaultedRun {
        Self::with_fault(kind, at, |hook| self.run_with_commit_hook(options, hook))
    }

    /// The same for an undo.
    pub fn undo_with_fault(&self, options: Options, kind: FaultKind, at: usize) -> FaultedRun {
        Self::with_fault(kind, at, |hook| {
            self.in_process(options, hook, |engine| rowmill_runtime::undo::job(engine, "j"))
        })
    }

    fn with_fault(kind: FaultKind, at: usize, run: impl FnOnce(CommitHook) -> Result<Ending, Error>) -> FaultedRun {
        let moments = Arc::new(AtomicUsize::new(0));
        let counter = moments.clone();
        let hook = move || {
            let moment = counter.fetch_add(1, Relaxed);
            if moment == at || (moment > at && kind == FaultKind::Fatal) { Err(kind.fault("injected")) } else { Ok(()) }
        };
        let ending = run(Arc::new(hook));
        FaultedRun { ending, met_fault: moments.load(Relaxed) > at }
    }

    /// Runs the job in this process, with a hook that is called just before and just after each commit.
    pub fn run_with_commit_hook(&self, options: Options, hook: CommitHook) -> Result<Ending, Error> {
        self.in_process(options, hook, |engine| {
            Ok(rowmill_compiler::parse(&self.read("job.mill"), engine.dialect()).unwrap())
        })
    }

    fn in_process(
        &self,
        options: Options,
        hook: CommitHook,
        job: impl FnOnce(&dyn Engine) -> Result<Job, Error>,
    ) -> Result<Ending, Error> {
        let engine: Box<dyn Engine> = match &self.db {
            Database::Sqlite(path) => Box::new(Sqlite::open(path, false).unwrap().around_commits(hook)),
            Database::Postgres(url) => Box::new(Postgres::open(url).unwrap().around_commits(hook)),
        };
        let job = job(&*engine)?;
        let request =
            Request { job: &job, folder: self.folder.path(), settings: &[], options, interrupt: Arc::default() };
        rowmill_runtime::run(&*engine, &request, &mut drop).map(|outcome| outcome.ending)
    }
}
