//! PostgreSQL, on a throwaway server with its default durability.

use std::collections::BTreeMap;
use std::process::Command;

use postgres::{Client, NoTls};

use crate::compare::{Measurement, compare, measure};
use crate::server::{Server, program};
use crate::workspace::Workspace;
use crate::{plain_sql, undo};

const SETTINGS: &str = "shared_buffers = 2GB\nmax_wal_size = 10GB\nautovacuum = off";
const UPDATE: Change =
    Change { sql: "UPDATE t SET n = n + 1", pg_batch: &["-a", "update", "-w", "n=0", "-s", "n=n+1"] };
const PURGE_OF_FEW: Change = Change { sql: "DELETE FROM t WHERE at <= 1000", pg_batch: &[] };
const PURGE_OF_HALF: Change =
    Change { sql: "DELETE FROM t WHERE at <= 1000000", pg_batch: &["-a", "delete", "-w", "at <= 1000000"] };
const WIDEN: Change = Change { sql: "ALTER TABLE t ALTER COLUMN id TYPE bigint", pg_batch: &[] };
const LOOP: &str = "DO $$ DECLARE lo bigint := 0; hi bigint; BEGIN LOOP
    SELECT max(id) INTO hi FROM (SELECT id FROM t WHERE id > lo ORDER BY id LIMIT 10000) AS batch; EXIT WHEN hi IS NULL;
    UPDATE t SET n = n + 1 WHERE id > lo AND id <= hi; COMMIT; lo := hi; END LOOP; END $$";

/// A statement, and the arguments with which `pg_batch` does the same.
struct Change {
    sql: &'static str,
    pg_batch: &'static [&'static str],
}

pub fn postgres(workspace: &Workspace) {
    const BATCHES: u64 = 5_000;
    let bench = ServerBench::start(workspace);

    bench.build(5_000_000);
    let variants = ["single", "PL/pgSQL keyset", "pg-batch", "rowmill --degree 1", "rowmill --degree 2"];
    compare("PostgreSQL: UPDATE of 5 million rows", 3, &variants, |variant| bench.run(variant, &UPDATE, ""));

    bench.build(BATCHES);
    let variants = ["rowmill --degree 1", "rowmill --degree 8"];
    let seconds = compare("PostgreSQL: 5,000 batches of one row", 3, &variants, |variant| {
        bench.run(variant, &UPDATE, "batch 1 rows")
    });
    println!(
        "  a claim, a row and a checkpoint take {:.2} ms; eight workers make {:.0} a second",
        seconds[0] * 1e3 / BATCHES as f64,
        BATCHES as f64 / seconds[1]
    );
}

pub fn purge(workspace: &Workspace) {
    let bench = ServerBench::start(workspace);
    let times = [1, 10].map(|millions| {
        bench.build_dated(millions * 1_000_000);
        let title = format!("PostgreSQL: purge of 1,000 rows by an index, from {millions} million");
        compare(&title, 3, &["single", "rowmill"], |variant| bench.run(variant, &PURGE_OF_FEW, ""))[1]
    });
    println!("  ten times the table took rowmill {:.2} times as long", times[1] / times[0]);

    bench.build_dated(2_000_000);
    let variants = ["single", "pg-batch", "rowmill --degree 1", "rowmill --degree 2"];
    compare("PostgreSQL: purge of half of 2 million rows", 3, &variants, |variant| {
        bench.run(variant, &PURGE_OF_HALF, "")
    });
}

/// `pg_repack` cannot change a type, so it only writes the same table anew.
pub fn widen(workspace: &Workspace) {
    let bench = ServerBench::start(workspace);
    let times = [1, 10].map(|millions| {
        bench.build_from(&format!(
            "CREATE EXTENSION pg_repack; CREATE TABLE t AS SELECT i AS id, 0 AS n, hashint4(i) AS x, repeat('x', 60) || i AS doc
            FROM generate_series(1, {millions}000000) AS i; ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (x)"
        ));
        let title = format!("PostgreSQL: int to bigint on {millions} million rows with two indexes");
        compare(&title, 3, &["single", "pg_repack", "rowmill"], |variant| bench.run(variant, &WIDEN, ""))[2]
    });
    println!("  ten times the rows took rowmill {:.1} times as long", times[1] / times[0]);
}

pub fn bloat(workspace: &Workspace) {
    let bench = ServerBench::start(workspace);
    bench.build(2_000_000);
    let size = |url: &str| connect(url).query_one("SELECT pg_table_size('t')::float8", &[]).unwrap().get::<_, f64>(0);
    let mut growth = BTreeMap::new();
    compare(
        "PostgreSQL: UPDATE of 2 million rows, with a VACUUM between ten waves",
        3,
        &["single", "rowmill"],
        |variant| {
            let measurement = bench.run(variant, &UPDATE, "chunk 20 ways\nwaves 2 chunks\nbetween waves { VACUUM t }");
            growth.insert(variant.to_owned(), size(&bench.server.url("copy")) / size(&bench.original) - 1.0);
            measurement
        },
    );
    for (variant, growth) in growth {
        println!("  {variant:<22} the table grows by {:.0}%", growth * 100.0);
    }
}

pub fn undo(workspace: &Workspace) {
    let bench = ServerBench::start(workspace);
    bench.build(2_000_000);
    undo::compare_with_undo("PostgreSQL: UPDATE of 2 million rows", &sums(&bench.original), |variant| {
        let copy = if variant == "undo" { bench.server.url("copy") } else { bench.fresh_copy() };
        let measurement = measure(undo::command(workspace, variant, UPDATE.sql, &copy));
        Measurement { result: sums(&copy), ..measurement }
    });
}

pub fn plain_sql(workspace: &Workspace) {
    let bench = ServerBench::start(workspace);
    let columns: String = (1..=20).map(|number| format!("ALTER TABLE t ADD c{number} int;\n")).collect();
    for (title, rows, script) in [
        ("PostgreSQL: UPDATE of 1,000 rows", 1_000, UPDATE.sql),
        ("PostgreSQL: 20 statements that add a column", 1_000, &columns),
        ("PostgreSQL: a new column, its backfill and its index", 2_000_000, plain_sql::BACKFILL),
    ] {
        bench.build(rows);
        std::fs::write(workspace.path("change.sql"), script).unwrap();
        compare(title, 3, &["psql", "rowmill"], |variant| {
            let copy = bench.fresh_copy();
            let mut psql = Command::new(program("psql"));
            psql.args(["-X", "-v", "ON_ERROR_STOP=1", &copy, "-f"]).arg(workspace.path("change.sql"));
            let measurement =
                measure(if variant == "psql" { psql } else { workspace.rowmill("run change.sql", &copy) });
            Measurement { result: sums(&copy), ..measurement }
        });
    }
}

struct ServerBench<'a> {
    workspace: &'a Workspace,
    server: Server,
    /// The URL of the database that each run gets a copy of.
    original: String,
}

impl<'a> ServerBench<'a> {
    fn start(workspace: &'a Workspace) -> Self {
        let server = Server::start(SETTINGS);
        Self { workspace, original: server.new_database(), server }
    }

    fn build(&self, rows: u64) {
        let table = format!(
            "CREATE TABLE t AS SELECT i::bigint AS id, 0 AS n, repeat('x', 60) || i AS doc
            FROM generate_series(1, {rows}) AS i; ALTER TABLE t ADD PRIMARY KEY (id)"
        );
        self.build_from(&table);
    }

    /// With an indexed column `at` that rises with the key.
    fn build_dated(&self, rows: u64) {
        self.build_from(&format!(
            "CREATE TABLE t AS SELECT i::bigint AS id, 0 AS n, i::bigint AS at, repeat('x', 60) || i AS doc
            FROM generate_series(1, {rows}) AS i; ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (at)"
        ));
    }

    fn build_from(&self, table: &str) {
        for sql in ["DROP SCHEMA public CASCADE; CREATE SCHEMA public", table, "VACUUM (FREEZE, ANALYZE)"] {
            connect(&self.original).batch_execute(sql).unwrap();
        }
    }

    /// Gives its URL.
    fn fresh_copy(&self) -> String {
        let name = self.original.rsplit('/').next().unwrap();
        for sql in ["DROP DATABASE IF EXISTS copy", &format!("CREATE DATABASE copy TEMPLATE {name}"), "CHECKPOINT"] {
            connect(&self.server.url("postgres")).batch_execute(sql).unwrap();
        }
        self.server.url("copy")
    }

    fn run(&self, variant: &str, change: &Change, pacing: &str) -> Measurement {
        let copy = self.fresh_copy();
        let measurement = measure(self.command(variant, change, pacing, &copy));
        Measurement { result: sums(&copy), ..measurement }
    }

    fn command(&self, variant: &str, change: &Change, pacing: &str, url: &str) -> Command {
        match variant {
            "single" => psql(url, change.sql),
            "PL/pgSQL keyset" => psql(url, LOOP),
            "pg-batch" => {
                let mut command = Command::new("pg_batch");
                command.args(["-H", "127.0.0.1", "-P", &self.server.port.to_string()]);
                command.args("-U postgres -d copy -t t -n -rbz 10000 -wbz 10000".split(' ')).args(change.pg_batch);
                command
            }
            "pg_repack" => {
                let mut command = Command::new(program("pg_repack"));
                command.args(["-h", "127.0.0.1", "-p", &self.server.port.to_string()]);
                command.args("-U postgres -d copy -t t".split(' '));
                command
            }
            _ if change.sql.starts_with("ALTER") => self.workspace.step(&format!("alter {{ {} }}", change.sql), url),
            _ => {
                let mut command = self.workspace.job(&format!("each chunk {{ {} }}\n{pacing}", change.sql), url);
                command.args(variant.split(' ').skip(1));
                command
            }
        }
    }
}

pub fn sums(url: &str) -> String {
    connect(url).query_one("SELECT concat(min(n), max(n), count(*)) FROM t", &[]).unwrap().get(0)
}

pub fn psql(url: &str, sql: &str) -> Command {
    let mut command = Command::new(program("psql"));
    command.args([url, "-Xc", sql]);
    command
}

pub fn connect(url: &str) -> Client {
    Client::connect(url, NoTls).unwrap()
}
