//! Beside an application that inserts a row every 10 ms, with SQLite's stock settings and a busy timeout of 5 s.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use crate::baseline::{self, without_range};
use crate::compare::{compare, measure};
use crate::statements::{DELETE, INDEXES, SUMS, UPDATE};
use crate::workspace::{ROWS, Workspace, table_sql};

pub const APP_TABLE: &str = "; CREATE TABLE app (id INTEGER PRIMARY KEY, note TEXT)";

/// How long the application's writes took, and what else it saw.
#[derive(Default)]
pub struct WriteLatencies {
    /// For each write, the milliseconds until it had the lock.
    until_locked: Vec<f64>,
    /// For each write, the milliseconds until it had committed.
    until_committed: Vec<f64>,
    errors: usize,
    /// Whether it reads first and takes the lock with its first write, as Django does by default.
    is_deferred: bool,
    peak_wal_bytes: u64,
}

impl WriteLatencies {
    /// Runs the application for as long as `work` takes.
    pub fn during<T>(&mut self, db: &Path, work: impl FnOnce() -> T) -> T {
        let app = Connection::open(db).unwrap();
        app.busy_timeout(Duration::from_secs(5)).unwrap();
        app.execute_batch("INSERT INTO app (note) VALUES ('first')").unwrap();
        let has_ended = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while !has_ended.load(Relaxed) {
                    self.write_once(&app, db);
                    std::thread::sleep(Duration::from_millis(10));
                }
            });
            let result = work();
            has_ended.store(true, Relaxed);
            result
        })
    }

    fn write_once(&mut self, app: &Connection, db: &Path) {
        let began = Instant::now();
        let is_locked = if self.is_deferred {
            app.execute_batch("BEGIN").unwrap();
            app.query_row("SELECT max(id) FROM app", [], |_| Ok(())).unwrap();
            // The application's own code runs between its read and its write.
            std::thread::sleep(Duration::from_millis(2));
            true
        } else {
            app.execute_batch("BEGIN IMMEDIATE").is_ok()
        };
        self.until_locked.push(began.elapsed().as_secs_f64() * 1e3);
        if !is_locked || app.execute_batch("INSERT INTO app (note) VALUES ('hello'); COMMIT").is_err() {
            self.errors += 1;
            let _ = app.execute_batch("ROLLBACK");
        }
        self.until_committed.push(began.elapsed().as_secs_f64() * 1e3);
        let wal_bytes = db.with_extension("db-wal").metadata().map_or(0, |wal| wal.len());
        self.peak_wal_bytes = self.peak_wal_bytes.max(wal_bytes);
    }

    pub fn print(&self, name: &str) {
        println!(
            "  {name:<22} median / p99 / worst: lock {}, whole write {}; {} errors in {} writes; WAL {} MB",
            percentiles(&self.until_locked),
            percentiles(&self.until_committed),
            self.errors,
            self.until_locked.len(),
            self.peak_wal_bytes >> 20
        );
    }
}

fn percentiles(milliseconds: &[f64]) -> String {
    let mut sorted = milliseconds.to_vec();
    sorted.sort_by(f64::total_cmp);
    let count = sorted.len();
    format!("{:.0} / {:.0} / {:.0} ms", sorted[count / 2], sorted[count * 99 / 100], sorted[count - 1])
}

pub fn live(workspace: &Workspace) {
    for (title, setup, sql) in [
        ("UPDATE of 5 million rows", table_sql(5_000_000), UPDATE),
        ("DELETE of half of 400,000 rows under two indexes", table_sql(400_000) + INDEXES, DELETE),
    ] {
        workspace.build("WAL", &(setup + APP_TABLE));
        let names = ["single", "keyset", "rowmill", "rowmill, hold 10ms"];
        let mut latencies = BTreeMap::<String, WriteLatencies>::new();
        compare(&format!("{title}, beside a live writer"), 3, &names, |name| {
            let db = workspace.fresh_copy("copy.db");
            let command = match name.strip_prefix("rowmill") {
                Some(pacing) => {
                    let pacing = pacing.trim_start_matches(',');
                    workspace.job(&format!("each chunk {{ {} }}\n{pacing}", without_range(sql)), &db)
                }
                None => baseline::command(name, &db, sql),
            };
            latencies.entry(name.to_owned()).or_default().during(&db, || measure(command)).with_result_of(&db, SUMS)
        });
        for name in names {
            latencies[name].print(name);
        }
    }
}

pub fn two_jobs(workspace: &Workspace) {
    workspace.build("WAL", &(table_sql(ROWS) + APP_TABLE));
    let mut latencies = BTreeMap::<String, WriteLatencies>::new();
    let names = ["one after the other", "at the same time"];
    compare("Two jobs that each update 2 million rows of one file, beside a live writer", 3, &names, |name| {
        let db = workspace.fresh_copy("copy.db");
        let [first, second] = ["first", "second"].map(|job| {
            let text = format!("job {job}\nstep s {{\nsource t\neach chunk {{ {} }}\n}}", without_range(UPDATE));
            std::fs::write(workspace.path(job), text).unwrap();
            format!("\"$0\" run {job} --db copy.db")
        });
        let script =
            if name == names[0] { format!("{first} && {second}") } else { format!("{first} & {second} && wait $!") };
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_rowmill")]).current_dir(workspace.path(""));
        latencies.entry(name.to_owned()).or_default().during(&db, || measure(shell)).with_result_of(&db, SUMS)
    });
    for name in names {
        latencies[name].print(name);
    }
}

pub fn deferred(workspace: &Workspace) {
    workspace.build("WAL", &(table_sql(ROWS) + APP_TABLE));
    let mut latencies = BTreeMap::<String, WriteLatencies>::new();
    let names = ["keyset", "rowmill", "rowmill, throttle 10%"];
    compare("UPDATE of 2 million rows, beside a writer that reads first", 3, &names, |name| {
        let db = workspace.fresh_copy("copy.db");
        let command = match name.strip_prefix("rowmill") {
            Some(pacing) => workspace
                .job(&format!("each chunk {{ {} }}\n{}", without_range(UPDATE), pacing.trim_start_matches(',')), &db),
            None => baseline::command(name, &db, UPDATE),
        };
        let latencies = latencies.entry(name.to_owned()).or_default();
        latencies.is_deferred = true;
        latencies.during(&db, || measure(command)).with_result_of(&db, SUMS)
    });
    for name in names {
        latencies[name].print(name);
    }
}
