//! Times contestants against one another.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rusqlite::Connection;

pub const ROWS: u64 = 2_000_000;
pub const ROUNDS: usize = 5;

/// A folder beside the build, so that it is on a real disk.
pub struct Arena(tempfile::TempDir);

/// Rows of about 100 bytes, with `g` in 100 groups, and `x` and `y` at random.
pub fn table(rows: u64) -> String {
    format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, g INTEGER, x INTEGER, y INTEGER, doc TEXT);
        WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < {rows})
        INSERT INTO t SELECT i, 0, x % 100, x, x * x % 2147483629,
          printf('{{\"user\":\"user%07d\",\"tags\":[\"new\",\"mobile\"],\"plan\":{{\"tier\":%d,\"seats\":3}}}}', i, x / 100 % 50)
        FROM (SELECT i, (i * 48271 % 2147483647) * (i * 69621 % 2147483629) % 2147483587 AS x FROM s);"
    )
}

/// One timed process.
#[derive(Clone, Default)]
pub struct Lap {
    pub seconds: f64,
    /// The most that was seen, where `/proc` shows it.
    pub heap_mb: f64,
    /// What must agree between contestants.
    pub result: String,
}

impl Arena {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes the database that [`fresh`](Self::fresh) copies.
    pub fn build(&self, mode: &str, sql: &str) {
        let _ = std::fs::remove_file(self.path("original.db"));
        let settings = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000";
        Connection::open(self.path("original.db"))
            .unwrap()
            .execute_batch(&format!("{settings}; {sql}; PRAGMA journal_mode = {mode}"))
            .unwrap();
    }

    /// A copy that is on the disk already, and in the cache.
    pub fn fresh(&self, name: &str) -> PathBuf {
        let _ = std::fs::remove_file(self.path(name));
        let mut copy = std::fs::File::create(self.path(name)).unwrap();
        let mut original =
            std::io::BufReader::with_capacity(1 << 20, std::fs::File::open(self.path("original.db")).unwrap());
        // Through memory: a copy that shared the original's blocks would start with a cold cache.
        std::io::copy(&mut (&mut original as &mut dyn std::io::Read), &mut copy).and_then(|_| copy.sync_all()).unwrap();
        self.path(name)
    }

    pub fn rowmill(&self, arguments: &str, db: impl AsRef<Path>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rowmill"));
        command.args(shell_words::split(arguments).unwrap()).arg("--db").arg(db.as_ref()).current_dir(self.0.path());
        command
    }

    /// `rowmill run` of a job with one step over `t`.
    pub fn job(&self, clauses: &str, db: impl AsRef<Path>) -> Command {
        std::fs::write(self.path("job.mill"), format!("job bench\nstep s {{\nsource t\n{clauses}\n}}\n")).unwrap();
        self.rowmill("run job.mill --again", db)
    }
}

/// Its result is what it printed.
pub fn time(mut command: Command) -> Lap {
    let began = Instant::now();
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let (status, has_ended) = (format!("/proc/{}/status", child.id()), AtomicBool::new(false));
    let heap_kb = || {
        std::fs::read_to_string(&status).ok()?.split("RssAnon:").nth(1)?.split_whitespace().next()?.parse::<f64>().ok()
    };
    std::thread::scope(|scope| {
        let watch = scope.spawn(|| {
            std::iter::from_fn(|| (!has_ended.load(Relaxed)).then(|| std::thread::sleep(Duration::from_millis(20))))
                .filter_map(|()| heap_kb())
                .fold(0.0, f64::max)
        });
        let output = child.wait_with_output().unwrap();
        let seconds = began.elapsed().as_secs_f64();
        has_ended.store(true, Relaxed);
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        Lap {
            seconds,
            heap_mb: watch.join().unwrap() / 1024.0,
            result: String::from_utf8_lossy(&output.stdout).into_owned(),
        }
    })
}

impl Lap {
    /// With the answer to a query for its result.
    pub fn checked(self, db: &Path, query: &str) -> Self {
        let result = Connection::open(db).unwrap().query_row(query, [], |row| row.get(0)).unwrap();
        Self { result, ..self }
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints a line for each contestant, and gives each one's median.
pub fn race(title: &str, rounds: usize, names: &[&str], mut lap: impl FnMut(&str) -> Lap) -> Vec<f64> {
    let rounds: Vec<Vec<Lap>> = (0..rounds).map(|_| names.iter().map(|name| lap(name)).collect()).collect();
    assert!(rounds.iter().flatten().all(|lap| lap.result == rounds[0][0].result), "{title}: the results differ");
    println!("\n{title}");
    let mut medians = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let laps = || rounds.iter().map(|round| &round[index]);
        medians.push(median(laps().map(|lap| lap.seconds)));
        let (least, most) =
            laps().fold((f64::MAX, 0.0_f64), |(least, most), lap| (least.min(lap.seconds), most.max(lap.seconds)));
        let heap = laps().map(|lap| lap.heap_mb).fold(0.0, f64::max);
        println!(
            "  {name:<22} {:7.3} s ({least:.3} to {most:.3})  {:6.3}  heap {heap:.0} MB",
            medians[index],
            medians[index] / medians[0]
        );
    }
    medians
}
