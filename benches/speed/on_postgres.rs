//! PostgreSQL, on a throwaway server with its default durability.

use std::collections::BTreeMap;
use std::process::Command;

use postgres::{Client, NoTls};

use crate::compare::{Measurement, compare, measure};
use crate::server::{Server, program};
use crate::workspace::Workspace;

const UPDATE: &str = "UPDATE t SET n = n + 1";
const LOOP: &str = "DO $$ DECLARE lo bigint := 0; hi bigint; BEGIN LOOP
    SELECT max(id) INTO hi FROM (SELECT id FROM t WHERE id > lo ORDER BY id LIMIT 10000) AS batch; EXIT WHEN hi IS NULL;
    UPDATE t SET n = n + 1 WHERE id > lo AND id <= hi; COMMIT; lo := hi; END LOOP; END $$";

pub fn postgres(workspace: &Workspace) {
    const BATCHES: u64 = 5_000;
    let server = Server::start("shared_buffers = 2GB\nmax_wal_size = 10GB\nautovacuum = off");
    let bench = ServerBench { workspace, original: server.new_database(), server };

    bench.build(5_000_000);
    let variants = ["single", "PL/pgSQL keyset", "pg-batch", "rowmill --degree 1", "rowmill --degree 2"];
    compare("PostgreSQL: UPDATE of 5 million rows", 3, &variants, |variant| bench.run(variant, ""));

    bench.build(BATCHES);
    let variants = ["rowmill --degree 1", "rowmill --degree 8"];
    let seconds =
        compare("PostgreSQL: 5,000 batches of one row", 3, &variants, |variant| bench.run(variant, "batch 1 rows"));
    println!(
        "  a claim, a row and a checkpoint take {:.2} ms; eight workers make {:.0} a second",
        seconds[0] * 1e3 / BATCHES as f64,
        BATCHES as f64 / seconds[1]
    );
}

pub fn bloat(workspace: &Workspace) {
    let server = Server::start("shared_buffers = 2GB\nmax_wal_size = 10GB\nautovacuum = off");
    let bench = ServerBench { workspace, original: server.new_database(), server };
    bench.build(2_000_000);
    let size = |url: &str| connect(url).query_one("SELECT pg_table_size('t')::float8", &[]).unwrap().get::<_, f64>(0);
    let mut growth = BTreeMap::new();
    compare(
        "PostgreSQL: UPDATE of 2 million rows, with a VACUUM between ten waves",
        3,
        &["single", "rowmill"],
        |variant| {
            let measurement = bench.run(variant, "chunk 20 ways\nwaves 2 chunks\nbetween waves { VACUUM t }");
            growth.insert(variant.to_owned(), size(&bench.server.url("copy")) / size(&bench.original) - 1.0);
            measurement
        },
    );
    for (variant, growth) in growth {
        println!("  {variant:<22} the table grows by {:.0}%", growth * 100.0);
    }
}

struct ServerBench<'a> {
    workspace: &'a Workspace,
    server: Server,
    /// The URL of the database that each run gets a copy of.
    original: String,
}

impl ServerBench<'_> {
    fn build(&self, rows: u64) {
        let table = format!(
            "CREATE TABLE t AS SELECT i::bigint AS id, 0 AS n, repeat('x', 60) || i AS doc
            FROM generate_series(1, {rows}) AS i; ALTER TABLE t ADD PRIMARY KEY (id)"
        );
        for sql in ["DROP SCHEMA public CASCADE; CREATE SCHEMA public", &table, "VACUUM (FREEZE, ANALYZE)"] {
            connect(&self.original).batch_execute(sql).unwrap();
        }
    }

    fn run(&self, variant: &str, pacing: &str) -> Measurement {
        let name = self.original.rsplit('/').next().unwrap();
        for sql in ["DROP DATABASE IF EXISTS copy", &format!("CREATE DATABASE copy TEMPLATE {name}"), "CHECKPOINT"] {
            connect(&self.server.url("postgres")).batch_execute(sql).unwrap();
        }
        let copy = self.server.url("copy");
        let measurement = measure(self.command(variant, pacing, &copy));
        let result = connect(&copy).query_one("SELECT concat(min(n), max(n), count(*)) FROM t", &[]).unwrap().get(0);
        Measurement { result, ..measurement }
    }

    fn command(&self, variant: &str, pacing: &str, url: &str) -> Command {
        match variant {
            "single" => psql(url, UPDATE),
            "PL/pgSQL keyset" => psql(url, LOOP),
            "pg-batch" => {
                let mut command = Command::new("pg_batch");
                command.args(["-H", "127.0.0.1", "-P", &self.server.port.to_string()]);
                command.args("-U postgres -d copy -t t -a update -n -rbz 10000 -wbz 10000 -w n=0 -s n=n+1".split(' '));
                command
            }
            _ => {
                let mut command = self.workspace.job(&format!("each chunk {{ {UPDATE} }}\n{pacing}"), url);
                command.args(variant.split(' ').skip(1));
                command
            }
        }
    }
}

fn psql(url: &str, sql: &str) -> Command {
    let mut command = Command::new(program("psql"));
    command.args([url, "-Xc", sql]);
    command
}

fn connect(url: &str) -> Client {
    Client::connect(url, NoTls).unwrap()
}
