//! The benchmark: `cargo bench`, or `cargo bench -- NAME…` for some of its parts.
//!
//! Each comparison alternates its variants on fresh copies of one database, each in a process of its own; checks
//! that their results agree; and prints medians with their spread. The parts that need them take `sqlite-utils`,
//! `pg_batch`, `pg_repack`, `python3` and PostgreSQL from the PATH, and fail without them. The part `citus`
//! only runs when it is named, and takes its installation from `ROWMILL_TEST_CITUS_BIN`.

mod baseline;
#[path = "../../tests/e2e/support/cluster.rs"]
mod cluster;
mod compare;
mod live;
mod on_citus;
mod on_postgres;
mod online;
mod pipes;
mod plain_sql;
mod scale;
#[path = "../../tests/e2e/support/server.rs"]
mod server;
mod statements;
mod undo;
mod workspace;

use self::workspace::Workspace;

type Part = (&'static str, fn(&Workspace));

const PARTS: [Part; 28] = [
    ("update", statements::update),
    ("scan", statements::scan),
    ("delete", statements::delete),
    ("join", statements::join),
    ("filter", statements::filter),
    ("group", statements::group),
    ("planning", statements::planning),
    ("growth", scale::growth),
    ("few-rows", scale::few_rows),
    ("chunks", scale::chunks),
    ("start-up", scale::start_up),
    ("tenants", scale::tenants),
    ("live", live::live),
    ("two-jobs", live::two_jobs),
    ("deferred", live::deferred),
    ("online", online::online),
    ("undo", undo::undo),
    ("plain-sql", plain_sql::plain_sql),
    ("slow-start", pipes::slow_start),
    ("slow-pipe", pipes::slow),
    ("cheap-pipe", pipes::cheap),
    ("postgres", on_postgres::postgres),
    ("purge", on_postgres::purge),
    ("widen", on_postgres::widen),
    ("postgres-undo", on_postgres::undo),
    ("postgres-sql", on_postgres::plain_sql),
    ("bloat", on_postgres::bloat),
    ("citus", on_citus::citus),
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
    let workspace = Workspace::new();
    for (name, part) in PARTS {
        if (arguments.is_empty() && name != "citus") || arguments.iter().any(|asked| asked == name) {
            part(&workspace);
        }
    }
}
