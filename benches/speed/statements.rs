//! One kind of work at a time, on an idle SQLite database.

use crate::baseline::{self, without_range};
use crate::compare::{Measurement, ROUNDS, compare, measure};
use crate::workspace::{ROWS, Workspace, table_sql};

pub const UPDATE: &str = "UPDATE t SET n = n + 1 WHERE @";
pub const DELETE: &str = "DELETE FROM t WHERE @ AND g < 50";
pub const INDEXES: &str = "CREATE INDEX by_x ON t (x); CREATE INDEX by_y ON t (y)";
pub const SUMS: &str = "SELECT count(*) || ' ' || sum(n) || ' ' || sum(x % 1000 * (n + 1)) FROM t";

/// Makes a change to a fresh copy in one of the ways that are compared. `check` is the query for its result.
pub fn measure_change(workspace: &Workspace, variant: &str, sql: &str, check: &str) -> Measurement {
    let db = workspace.fresh_copy("copy.db");
    let command = if variant == "rowmill" {
        workspace.job(&format!("each chunk {{ {} }}", without_range(sql)), &db)
    } else {
        baseline::command(variant, &db, sql)
    };
    measure(command).with_result_of(&db, check)
}

/// Also prints what `try` expects beside what the run took.
fn compare_change(workspace: &Workspace, title: &str, sql: &str, check: &str) {
    let rounds = if sql == DELETE { 3 } else { ROUNDS };
    compare(title, rounds, &["single", "cached", "keyset", "rowmill"], |name| {
        measure_change(workspace, name, sql, check)
    });
    let db = workspace.fresh_copy("copy.db");
    let [expected, done] =
        ["try job.mill", "run job.mill"].map(|command| measure(workspace.rowmill(command, &db)).result);
    println!(
        "  try: {}; run: {}",
        expected.lines().next().unwrap().split_once(": ").unwrap().1,
        done.trim().split_once(": ").unwrap().1
    );
}

fn compare_query(workspace: &Workspace, title: &str, flags: &str, sql: &str) {
    let db = workspace.fresh_copy("copy.db");
    compare(title, ROUNDS * 2 + 1, &["single", "cached", "rowmill"], |name| {
        measure(if name == "rowmill" {
            workspace.rowmill(&format!("query --format csv {flags} '{sql}'"), &db)
        } else {
            baseline::command(name, &db, sql)
        })
    });
}

pub fn update(workspace: &Workspace) {
    for mode in ["WAL", "DELETE"] {
        workspace.build(mode, &table_sql(ROWS));
        compare_change(workspace, &format!("UPDATE of every row, journal mode {mode}"), UPDATE, SUMS);
    }
}

pub fn delete(workspace: &Workspace) {
    workspace.build("WAL", &(table_sql(ROWS / 2) + INDEXES));
    compare_change(workspace, "DELETE of half of a million rows, under two indexes", DELETE, SUMS);
}

pub fn join(workspace: &Workspace) {
    let others = "CREATE TABLE u (id INTEGER PRIMARY KEY, v_id INTEGER, name TEXT); INSERT INTO u SELECT id - 1, y % 1000, doc FROM t WHERE id <= 200000;
        CREATE TABLE v (id INTEGER PRIMARY KEY, keeps INTEGER); INSERT INTO v SELECT id - 1, id % 5 < 2 FROM t WHERE id <= 1000;
        CREATE TABLE kept (id INTEGER PRIMARY KEY, x INTEGER, doc TEXT)";
    workspace.build("WAL", &(table_sql(ROWS) + others));
    let sql = "INSERT INTO kept SELECT t.id, t.x, t.doc FROM t JOIN u ON u.id = t.x % 200000 JOIN v ON v.id = u.v_id WHERE @ AND v.keeps";
    compare_change(
        workspace,
        "INSERT … SELECT through a three-table join",
        sql,
        "SELECT count(*) || ' ' || sum(x % 1000) FROM kept",
    );
}

pub fn filter(workspace: &Workspace) {
    workspace.build("WAL", &table_sql(ROWS));
    compare_change(
        workspace,
        "Purge with a costly filter, 2% match: one JSON field",
        "DELETE FROM t WHERE @ AND json_extract(doc, '$.plan.tier') = 7",
        SUMS,
    );
    let search = "DELETE FROM t WHERE @ AND EXISTS (SELECT 1 FROM json_each(doc, '$.plan') WHERE value = 7)";
    compare_change(workspace, "Purge with a costly filter, 2% match: a search in JSON", search, SUMS);
}

pub fn scan(workspace: &Workspace) {
    workspace.build("WAL", &table_sql(ROWS));
    compare_query(workspace, "Scan at degree 1", "--degree 1", "SELECT max(y) FROM t");
    compare_query(workspace, "Scan at degree 1, in 16 chunks", "--degree 1 --chunks 16", "SELECT max(y) FROM t");
}

pub fn group(workspace: &Workspace) {
    workspace.build("WAL", &(table_sql(ROWS) + "CREATE TABLE totals (k, c, s, m)"));
    for (groups, key) in [("100", "g"), ("500,000", "x % 500000")] {
        let sql = format!("SELECT {key} AS k, count(*) AS c, sum(x) AS s, max(y) AS m FROM t GROUP BY k");
        compare_query(workspace, &format!("GROUP BY, {groups} groups: query"), "", &sql);
        compare(
            &format!("GROUP BY, {groups} groups: a step that inserts them"),
            ROUNDS,
            &["single", "rowmill"],
            |name| {
                let check = "SELECT count(*) || ' ' || sum(c * k) || ' ' || sum(s) || ' ' || sum(m) FROM totals";
                measure_change(workspace, name, &format!("INSERT INTO totals {sql}"), check)
            },
        );
    }
}

/// The whole command is timed, start-up included, so the table is five times the usual size.
pub fn planning(workspace: &Workspace) {
    workspace.build("WAL", &table_sql(ROWS * 5));
    let db = workspace.fresh_copy("copy.db");
    compare(
        "Planning 10 million rows, over one scan",
        ROUNDS,
        &["one scan", "chunk 1000 blocks", "chunk 40000 rows"],
        |name| {
            workspace.job(&format!("each chunk {{ {} }}\n{name}", without_range(UPDATE)), &db);
            let command = if name == "one scan" {
                baseline::command("single", &db, "SELECT max(y) FROM t")
            } else {
                workspace.rowmill("plan job.mill", &db)
            };
            Measurement { result: String::new(), ..measure(command) }
        },
    );
}
