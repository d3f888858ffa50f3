//! One kind of work at a time, on an idle SQLite database.

use crate::baseline::{self, whole};
use crate::race::{Arena, Lap, ROUNDS, ROWS, race, table, time};

pub const UPDATE: &str = "UPDATE t SET n = n + 1 WHERE @";
pub const DELETE: &str = "DELETE FROM t WHERE @ AND g < 50";
pub const INDEXES: &str = "CREATE INDEX by_x ON t (x); CREATE INDEX by_y ON t (y)";
pub const SUMS: &str = "SELECT count(*) || ' ' || sum(n) || ' ' || sum(x % 1000 * (n + 1)) FROM t";

pub fn change(arena: &Arena, name: &str, sql: &str, check: &str) -> Lap {
    let db = arena.fresh("copy.db");
    time(if name == "rowmill" {
        arena.job(&format!("each chunk {{ {} }}", whole(sql)), &db)
    } else {
        baseline::command(name, &db, sql)
    })
    .checked(&db, check)
}

/// Also holds what `try` expects against what the run took.
fn changes(arena: &Arena, title: &str, sql: &str, check: &str) {
    race(title, if sql == DELETE { 3 } else { ROUNDS }, &["single", "cached", "keyset", "rowmill"], |name| {
        change(arena, name, sql, check)
    });
    let db = arena.fresh("copy.db");
    let [expected, done] = ["try job.mill", "run job.mill"].map(|command| time(arena.rowmill(command, &db)).result);
    println!(
        "  try: {}; run: {}",
        expected.lines().next().unwrap().split_once(": ").unwrap().1,
        done.trim().split_once(": ").unwrap().1
    );
}

fn query(arena: &Arena, title: &str, flags: &str, sql: &str) {
    let db = arena.fresh("copy.db");
    race(title, ROUNDS * 2 + 1, &["single", "cached", "rowmill"], |name| {
        time(if name == "rowmill" {
            arena.rowmill(&format!("query --format csv {flags} '{sql}'"), &db)
        } else {
            baseline::command(name, &db, sql)
        })
    });
}

pub fn update(arena: &Arena) {
    for mode in ["WAL", "DELETE"] {
        arena.build(mode, &table(ROWS));
        changes(arena, &format!("UPDATE of every row, journal mode {mode}"), UPDATE, SUMS);
    }
}

pub fn delete(arena: &Arena) {
    arena.build("WAL", &(table(ROWS / 2) + INDEXES));
    changes(arena, "DELETE of half of a million rows, under two indexes", DELETE, SUMS);
}

pub fn join(arena: &Arena) {
    let others = "CREATE TABLE u (id INTEGER PRIMARY KEY, v_id INTEGER, name TEXT); INSERT INTO u SELECT id - 1, y % 1000, doc FROM t WHERE id <= 200000;
        CREATE TABLE v (id INTEGER PRIMARY KEY, keeps INTEGER); INSERT INTO v SELECT id - 1, id % 5 < 2 FROM t WHERE id <= 1000;
        CREATE TABLE kept (id INTEGER PRIMARY KEY, x INTEGER, doc TEXT)";
    arena.build("WAL", &(table(ROWS) + others));
    let sql = "INSERT INTO kept SELECT t.id, t.x, t.doc FROM t JOIN u ON u.id = t.x % 200000 JOIN v ON v.id = u.v_id WHERE @ AND v.keeps";
    changes(
        arena,
        "INSERT … SELECT through a three-table join",
        sql,
        "SELECT count(*) || ' ' || sum(x % 1000) FROM kept",
    );
}

pub fn filter(arena: &Arena) {
    arena.build("WAL", &table(ROWS));
    changes(
        arena,
        "Purge with a costly filter, 2% match: one JSON field",
        "DELETE FROM t WHERE @ AND json_extract(doc, '$.plan.tier') = 7",
        SUMS,
    );
    let search = "DELETE FROM t WHERE @ AND EXISTS (SELECT 1 FROM json_each(doc, '$.plan') WHERE value = 7)";
    changes(arena, "Purge with a costly filter, 2% match: a search in JSON", search, SUMS);
}

pub fn scan(arena: &Arena) {
    arena.build("WAL", &table(ROWS));
    query(arena, "Scan at degree 1", "--degree 1", "SELECT max(y) FROM t");
    query(arena, "Scan at degree 1, in 16 chunks", "--degree 1 --chunks 16", "SELECT max(y) FROM t");
}

pub fn group(arena: &Arena) {
    arena.build("WAL", &(table(ROWS) + "CREATE TABLE totals (k, c, s, m)"));
    for (groups, key) in [("100", "g"), ("500,000", "x % 500000")] {
        let sql = format!("SELECT {key} AS k, count(*) AS c, sum(x) AS s, max(y) AS m FROM t GROUP BY k");
        query(arena, &format!("GROUP BY, {groups} groups: query"), "", &sql);
        race(&format!("GROUP BY, {groups} groups: a step that inserts them"), ROUNDS, &["single", "rowmill"], |name| {
            let check = "SELECT count(*) || ' ' || sum(c * k) || ' ' || sum(s) || ' ' || sum(m) FROM totals";
            change(arena, name, &format!("INSERT INTO totals {sql}"), check)
        });
    }
}

/// The whole command is timed, start-up included, so the table is five times the usual size.
pub fn planning(arena: &Arena) {
    arena.build("WAL", &table(ROWS * 5));
    let db = arena.fresh("copy.db");
    race(
        "Planning 10 million rows, over one scan",
        ROUNDS,
        &["one scan", "chunk 1000 blocks", "chunk 40000 rows"],
        |name| {
            arena.job(&format!("each chunk {{ {} }}\n{name}", whole(UPDATE)), &db);
            let command = if name == "one scan" {
                baseline::command("single", &db, "SELECT max(y) FROM t")
            } else {
                arena.rowmill("plan job.mill", &db)
            };
            Lap { result: String::new(), ..time(command) }
        },
    );
}
