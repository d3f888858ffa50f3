//! The benchmark: `cargo bench`, or `cargo bench -- NAME…` for some of its parts.
//!
//! Each comparison alternates its contestants on fresh copies of one database, each in a process of its own; checks
//! that their results agree; and prints medians with their spread. The parts that need them take `sqlite-utils`,
//! `pg_batch`, `python3` and PostgreSQL from the PATH, and fail without them.

mod baseline;
mod live;
mod pipes;
mod race;
mod scale;
#[path = "../../tests/e2e/support/server.rs"]
mod server;
mod server_side;
mod statements;

use race::Arena;

type Part = (&'static str, fn(&Arena));

const PARTS: [Part; 14] = [
    ("update", statements::update),
    ("scan", statements::scan),
    ("delete", statements::delete),
    ("join", statements::join),
    ("filter", statements::filter),
    ("group", statements::group),
    ("planning", statements::planning),
    ("growth", scale::growth),
    ("chunks", scale::chunks),
    ("tenants", scale::tenants),
    ("live", live::live),
    ("slow-pipe", pipes::slow),
    ("cheap-pipe", pipes::cheap),
    ("postgres", server_side::postgres),
];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [flag, rest @ ..] = arguments.as_slice()
        && flag == baseline::FLAG
    {
        return baseline::run(rest);
    }
    assert!(
        arguments.iter().all(|asked| PARTS.iter().any(|(name, _)| name == asked)),
        "the parts: {:?}",
        PARTS.map(|(name, _)| name)
    );
    println!(
        "SQLite {}, {} cores. Each line: median time (least to most), and that over the first line's.",
        rusqlite::version(),
        rowmill_runtime::cpus()
    );
    let arena = Arena::new();
    PARTS
        .iter()
        .filter(|(name, _)| arguments.is_empty() || arguments.iter().any(|asked| asked == name))
        .for_each(|(_, part)| part(&arena));
}
