//! Beside an application that inserts a row every 10 ms, with SQLite's stock settings and a busy timeout of 5 s.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::baseline::{self, whole};
use crate::race::{Arena, median, race, table, time};
use crate::statements::{DELETE, INDEXES, SUMS, UPDATE};

pub const APP_TABLE: &str = "; CREATE TABLE app (id INTEGER PRIMARY KEY, note TEXT)";

/// What the application met with.
#[derive(Default)]
pub struct Waits {
    /// For each write, the milliseconds until it had the lock, and until it had committed.
    writes: Vec<(f64, f64)>,
    errors: usize,
    wal_bytes: u64,
}

impl Waits {
    pub fn during<T>(&mut self, db: &Path, work: impl FnOnce() -> T) -> T {
        let (app, has_ended) = (rusqlite::Connection::open(db).unwrap(), AtomicBool::new(false));
        app.busy_timeout(Duration::from_secs(5))
            .and_then(|()| app.execute_batch("INSERT INTO app (note) VALUES ('first')"))
            .unwrap();
        let is_over = &has_ended;
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    let began = Instant::now();
                    let locked = app.execute_batch("BEGIN IMMEDIATE").map(|()| began.elapsed());
                    self.errors += usize::from(
                        locked.is_err()
                            || app.execute_batch("INSERT INTO app (note) VALUES ('hello'); COMMIT").is_err(),
                    );
                    self.writes.push((
                        locked.unwrap_or(began.elapsed()).as_secs_f64() * 1e3,
                        began.elapsed().as_secs_f64() * 1e3,
                    ));
                    self.wal_bytes =
                        self.wal_bytes.max(db.with_extension("db-wal").metadata().map_or(0, |wal| wal.len()));
                    std::thread::sleep(Duration::from_millis(10));
                }
            });
            let result = work();
            has_ended.store(true, Relaxed);
            result
        })
    }

    pub fn print(&self, name: &str) {
        let spread = |part: fn(&(f64, f64)) -> f64| {
            let mut times: Vec<_> = self.writes.iter().map(part).collect();
            times.sort_by(f64::total_cmp);
            format!(
                "{:.0} / {:.0} / {:.0} ms",
                median(times.clone()),
                times[times.len() * 99 / 100],
                times[times.len() - 1]
            )
        };
        let (lock, write) = (spread(|write| write.0), spread(|write| write.1));
        println!(
            "  {name:<22} median / p99 / worst: lock {lock}, whole write {write}; {} errors; WAL {} MB",
            self.errors,
            self.wal_bytes >> 20
        );
    }
}

pub fn live(arena: &Arena) {
    for (title, setup, sql) in [
        ("UPDATE of 5 million rows", table(5_000_000), UPDATE),
        ("DELETE of half of 400,000 rows under two indexes", table(400_000) + INDEXES, DELETE),
    ] {
        arena.build("WAL", &(setup + APP_TABLE));
        let names = ["single", "keyset", "rowmill", "rowmill, hold 10ms"];
        let mut waits = BTreeMap::<String, Waits>::new();
        race(&format!("{title}, beside a live writer"), 3, &names, |name| {
            let db = arena.fresh("copy.db");
            let job = |pacing: &str| {
                arena.job(&format!("each chunk {{ {} }}\n{}", whole(sql), pacing.trim_start_matches(',')), &db)
            };
            let command = name.strip_prefix("rowmill").map_or_else(|| baseline::command(name, &db, sql), job);
            waits.entry(name.to_owned()).or_default().during(&db, || time(command)).checked(&db, SUMS)
        });
        names.iter().for_each(|name| waits[*name].print(name));
    }
}
