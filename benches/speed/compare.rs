//! Times several ways of doing the same work, and checks that their results agree.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rusqlite::Connection;

/// How often a comparison is usually repeated.
pub const ROUNDS: usize = 5;

/// One timed process.
pub struct Measurement {
    pub seconds: f64,
    /// The largest heap that was seen, where `/proc` shows it.
    pub heap_mb: f64,
    /// What must agree between the variants of a comparison.
    pub result: String,
}

impl Measurement {
    /// Takes the answer to a query as the result.
    pub fn with_result_of(self, db: &Path, query: &str) -> Self {
        Self { result: query_text(db, query), ..self }
    }
}

/// The one text value that a query returns.
pub fn query_text(db: &Path, query: &str) -> String {
    Connection::open(db).unwrap().query_row(query, [], |row| row.get(0)).unwrap()
}

/// Runs a command. The result is what it printed.
pub fn measure(mut command: Command) -> Measurement {
    let began = Instant::now();
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let process = child.id();
    let has_ended = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let sampler = scope.spawn(|| peak_heap_kb(process, &has_ended));
        let output = child.wait_with_output().unwrap();
        let seconds = began.elapsed().as_secs_f64();
        has_ended.store(true, Relaxed);
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        Measurement {
            seconds,
            heap_mb: sampler.join().unwrap() / 1024.0,
            result: String::from_utf8_lossy(&output.stdout).into_owned(),
        }
    })
}

fn peak_heap_kb(process: u32, has_ended: &AtomicBool) -> f64 {
    let mut peak = 0.0_f64;
    while !has_ended.load(Relaxed) {
        std::thread::sleep(Duration::from_millis(20));
        peak = peak.max(heap_kb(process).unwrap_or(0.0));
    }
    peak
}

fn heap_kb(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let (_, rest) = status.split_once("RssAnon:")?;
    rest.split_whitespace().next()?.parse().ok()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs the variants in turn, so many times. Prints a line for each variant, and gives each one's median in seconds.
pub fn compare(title: &str, rounds: usize, variants: &[&str], mut run: impl FnMut(&str) -> Measurement) -> Vec<f64> {
    let mut measured: Vec<Vec<Measurement>> = variants.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for (variant, measurements) in variants.iter().zip(&mut measured) {
            measurements.push(run(variant));
        }
    }
    let first_result = &measured[0][0].result;
    assert!(measured.iter().flatten().all(|other| other.result == *first_result), "{title}: the results differ");

    println!("\n{title}");
    let mut medians = Vec::new();
    for (variant, measurements) in variants.iter().zip(&measured) {
        let times = measurements.iter().map(|measurement| measurement.seconds);
        let seconds = median(times.clone());
        let least = times.clone().fold(f64::MAX, f64::min);
        let most = times.fold(0.0, f64::max);
        let heap = measurements.iter().map(|measurement| measurement.heap_mb).fold(0.0, f64::max);
        medians.push(seconds);
        let ratio = seconds / medians[0];
        println!("  {variant:<22} {seconds:7.3} s ({least:.3} to {most:.3})  {ratio:6.3}  heap {heap:.0} MB");
    }
    medians
}
