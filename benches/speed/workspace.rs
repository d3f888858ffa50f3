//! The folder in which the benchmark keeps its databases and job files.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use rusqlite::Connection;

/// The usual size of the table `t`.
pub const ROWS: u64 = 2_000_000;

/// Rows of about 100 bytes, with `g` in 100 groups, and `x` and `y` at random.
pub fn table_sql(rows: u64) -> String {
    format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, g INTEGER, x INTEGER, y INTEGER, doc TEXT);
        WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < {rows})
        INSERT INTO t SELECT i, 0, x % 100, x, x * x % 2147483629,
          printf('{{\"user\":\"user%07d\",\"tags\":[\"new\",\"mobile\"],\"plan\":{{\"tier\":%d,\"seats\":3}}}}', i, x / 100 % 50)
        FROM (SELECT i, (i * 48271 % 2147483647) * (i * 69621 % 2147483629) % 2147483587 AS x FROM s);"
    )
}

/// A folder beside the build, so that it is on a real disk.
pub struct Workspace(tempfile::TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes the database that [`fresh_copy`](Self::fresh_copy) copies.
    pub fn build(&self, mode: &str, sql: &str) {
        let _ = std::fs::remove_file(self.path("original.db"));
        let settings = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000";
        Connection::open(self.path("original.db"))
            .unwrap()
            .execute_batch(&format!("{settings}; {sql}; PRAGMA journal_mode = {mode}"))
            .unwrap();
    }

    /// A copy that is on the disk already, and in the cache.
    pub fn fresh_copy(&self, name: &str) -> PathBuf {
        let _ = std::fs::remove_file(self.path(name));
        let mut copy = File::create(self.path(name)).unwrap();
        let mut original = BufReader::with_capacity(1 << 20, File::open(self.path("original.db")).unwrap());
        // A `dyn Read` is copied through memory. A copy that shared the original's blocks would start with a cold cache.
        io::copy(&mut (&mut original as &mut dyn Read), &mut copy).unwrap();
        copy.sync_all().unwrap();
        self.path(name)
    }

    pub fn rowmill(&self, arguments: &str, db: impl AsRef<Path>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rowmill"));
        command.args(shell_words::split(arguments).unwrap()).arg("--db").arg(db.as_ref()).current_dir(self.0.path());
        command
    }

    /// `rowmill run` of a job with one step over `t`.
    pub fn job(&self, clauses: &str, db: impl AsRef<Path>) -> Command {
        self.step(&format!("source t\n{clauses}"), db)
    }

    /// The same for a step with no source.
    pub fn step(&self, clauses: &str, db: impl AsRef<Path>) -> Command {
        std::fs::write(self.path("job.mill"), format!("job bench\nstep s {{\n{clauses}\n}}\n")).unwrap();
        self.rowmill("run job.mill --again", db)
    }
}
