//! Does what the reader of a page would do: saves its files, and types its commands into a shell.

use std::path::Path;
use std::process::Command;

use super::page::Block;
use crate::support::server::Server;
use crate::support::{Database, Output, ROOT, Running, Scene};

/// What the pages show in place of the folder that the commands run in.
const SHOWN_FOLDER: &str = "/srv/shop";

pub struct Reader {
    pub scene: Scene,
}

/// A command of a `console` block that has been run.
pub struct Typed {
    pub line: String,
    pub code: Option<i32>,
}

impl Reader {
    /// In a folder that has `examples/`, and no `shop.db` yet.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(Path::new(ROOT).join("examples"), folder.path().join("examples")).unwrap();
        let db = Database::Sqlite(folder.path().join("shop.db"));
        Self { scene: Scene { folder, db } }
    }

    /// With the example shop, in which each customer has ten orders.
    pub fn with_shop(customers: u32) -> Self {
        let reader = Self::new();
        reader.scene.rowmill(&format!("run examples/shop.mill --create --set customers={customers}")).exits(0);
        reader.scene.rowmill("forget shop").exits(0);
        reader
    }

    /// In a new folder, with a copy of this reader's shop.
    pub fn copy(&self) -> Self {
        let copy = Self::new();
        // With no connection open, everything is in the main file.
        std::fs::copy(self.scene.path("shop.db"), copy.scene.path("shop.db")).unwrap();
        copy
    }

    /// With the tables of the examples for PostgreSQL.
    pub fn on(server: &Server) -> Self {
        let schema = std::fs::read_to_string(Path::new(ROOT).join("examples/postgres/schema.sql")).unwrap();
        Self { scene: Scene::on(server, &schema) }
    }

    /// Runs a script up to its first failure. Both its streams go to standard output, in order, as on a terminal.
    pub fn shell(&self, script: &str) -> Output {
        let mut folders = vec![Path::new(env!("CARGO_BIN_EXE_rowmill")).parent().unwrap().to_owned()];
        folders.extend(std::env::var_os("ROWMILL_TEST_PG_BIN").map(Into::into));
        folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("exec 2>&1\n{script}")]).current_dir(self.scene.folder.path());
        command.env("PATH", std::env::join_paths(folders).unwrap()).env("ROWMILL_DB", self.scene.db.target());
        Running::start(command.env("NO_COLOR", "1").env_remove("CLICOLOR_FORCE")).wait()
    }

    /// Acts on each block in turn, and returns the commands of the `console` blocks.
    pub fn follow(&self, blocks: &[Block]) -> Vec<Typed> {
        let mut typed = Vec::new();
        for Block { language, text } in blocks {
            // A job starts with `job NAME`, and a program with `# NAME`.
            let name = || text.split_whitespace().nth(1).unwrap();
            match language.as_str() {
                "mill" => _ = self.scene.write(&format!("{}.mill", name()), text),
                "python" => _ = self.scene.write(name(), text),
                "sql" => _ = self.scene.sql(text),
                "sh" => _ = self.shell(text).exits(0),
                "console" => typed.extend(self.replay(text)),
                other => panic!("a reader would not know what to do with a block of {other}"),
            }
        }
        typed
    }

    /// Runs each `$ command`, and asserts that it prints the lines under it. A last line of `…` stands for the rest.
    pub fn replay(&self, transcript: &str) -> Vec<Typed> {
        let folder = self.scene.folder.path().canonicalize().unwrap();
        let mut typed = Vec::new();
        for entry in format!("\n{transcript}").split("\n$ ").skip(1) {
            let (line, shown) = entry.split_once('\n').unwrap_or((entry, ""));
            let output = self.shell(line);
            let mut printed = steady_lines(line, &output.stdout.replace(folder.to_str().unwrap(), SHOWN_FOLDER));
            let mut shown = steady_lines(line, shown);
            if shown.pop_if(|last| last == "…").is_some() {
                printed.truncate(shown.len());
            }
            assert_eq!(printed, shown, "$ {line}\n{}", output.stdout);
            typed.push(Typed { line: line.to_owned(), code: output.code });
        }
        typed
    }
}

/// The lines of some output, without what depends on the clock, or on the speed and the cores of the machine.
fn steady_lines(command: &str, output: &str) -> Vec<String> {
    let lines = output.trim_end().lines().filter(|line| !is_progress(line));
    let mut lines: Vec<_> = lines.map(without_times).map(without_chunks_and_workers).collect();
    // A slow machine takes a smaller sample.
    if command.starts_with("rowmill try ") {
        lines = lines.iter().map(|line| without_numbers(line)).collect();
        lines.dedup();
    }
    lines
}

/// Such as "purge: 3/16 chunks, 5,000 rows".
fn is_progress(line: &str) -> bool {
    line.split_once(" chunks, ").is_some_and(|(start, _)| start.contains('/'))
}

/// Hides durations such as `1.2s`, and moments such as `2025-01-02T14:15:30.306Z`.
fn without_times(line: &str) -> String {
    let is_time =
        |word: &str| word.starts_with(|c: char| c.is_ascii_digit()) && word.trim_end_matches(',').ends_with(['s', 'Z']);
    line.split(' ').map(|word| if is_time(word) { "TIME" } else { word }).collect::<Vec<_>>().join(" ")
}

/// Hides the numbers in "purge: 16 chunks, 1 worker".
fn without_chunks_and_workers(line: String) -> String {
    match line.split_once(": ") {
        Some((step, size)) if size.ends_with(" worker") || size.ends_with(" workers") => format!("{step}: SIZE"),
        _ => line,
    }
}

fn without_numbers(line: &str) -> String {
    let words = line.split_whitespace().filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
    words.collect::<Vec<_>>().join(" ")
}
