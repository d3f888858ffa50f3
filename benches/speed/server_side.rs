//! PostgreSQL, on a throwaway server with its default durability.

use std::process::Command;

use postgres::{Client, NoTls};

use crate::race::{Arena, Lap, race, time};
use crate::server::{Server, program};

const UPDATE: &str = "UPDATE t SET n = n + 1";
const LOOP: &str = "DO $$ DECLARE lo bigint := 0; hi bigint; BEGIN LOOP
    SELECT max(id) INTO hi FROM (SELECT id FROM t WHERE id > lo ORDER BY id LIMIT 10000) AS batch; EXIT WHEN hi IS NULL;
    UPDATE t SET n = n + 1 WHERE id > lo AND id <= hi; COMMIT; lo := hi; END LOOP; END $$";

pub fn postgres(arena: &Arena) {
    let server = Server::start("shared_buffers = 2GB\nmax_wal_size = 10GB\nautovacuum = off");
    let url = server.new_database();
    let name = url.rsplit('/').next().unwrap();
    let connect = |url: &str| Client::connect(url, NoTls).unwrap();
    let build = |rows: u64| {
        let table = format!(
            "CREATE TABLE t AS SELECT i::bigint AS id, 0 AS n, repeat('x', 60) || i AS doc FROM generate_series(1, {rows}) AS i; ALTER TABLE t ADD PRIMARY KEY (id)"
        );
        for sql in ["DROP SCHEMA public CASCADE; CREATE SCHEMA public", &table, "VACUUM (FREEZE, ANALYZE)"] {
            connect(&url).batch_execute(sql).unwrap();
        }
    };
    let lap = |contestant: &str, pacing: &str| {
        for sql in ["DROP DATABASE IF EXISTS copy", &format!("CREATE DATABASE copy TEMPLATE {name}"), "CHECKPOINT"] {
            connect(&server.url("postgres")).batch_execute(sql).unwrap();
        }
        let copy = server.url("copy");
        let mut command = match contestant {
            "pg-batch" => Command::new("pg_batch"),
            "single" | "PL/pgSQL keyset" => Command::new(program("psql")),
            _ => arena.job(&format!("each chunk {{ {UPDATE} }}\n{pacing}"), &copy),
        };
        match contestant {
            "pg-batch" => command.args(
                format!(
                    "-H 127.0.0.1 -P {} -U postgres -d copy -t t -a update -n -rbz 10000 -wbz 10000 -w n=0 -s n=n+1",
                    server.port
                )
                .split(' '),
            ),
            "single" | "PL/pgSQL keyset" => {
                command.args([copy.as_str(), "-Xc", if contestant == "single" { UPDATE } else { LOOP }])
            }
            _ => command.args(contestant.split(' ').skip(1)),
        };
        let lap = time(command);
        Lap {
            result: connect(&copy).query_one("SELECT concat(min(n), max(n), count(*)) FROM t", &[]).unwrap().get(0),
            ..lap
        }
    };
    build(5_000_000);
    race(
        "PostgreSQL: UPDATE of 5 million rows",
        3,
        &["single", "PL/pgSQL keyset", "pg-batch", "rowmill --degree 1", "rowmill --degree 2"],
        |name| lap(name, ""),
    );
    const BATCHES: u64 = 5_000;
    build(BATCHES);
    let seconds =
        race("PostgreSQL: 5,000 batches of one row", 3, &["rowmill --degree 1", "rowmill --degree 8"], |name| {
            lap(name, "batch 1 rows")
        });
    println!(
        "  a claim, a row and a checkpoint take {:.2} ms; eight workers make {:.0} a second",
        seconds[0] * 1e3 / BATCHES as f64,
        BATCHES as f64 / seconds[1]
    );
}
