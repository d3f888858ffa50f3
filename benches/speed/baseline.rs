//! What rowmill is compared with, on the same build of SQLite. The benchmark runs itself again to be one of them.

use std::path::Path;
use std::process::Command;

use rusqlite::Connection;
use rusqlite::types::ValueRef;

pub const FLAG: &str = "--baseline";
const BATCH: i64 = 10_000;

/// `kind` is `single`, `script`, `cached` (with rowmill's cache size) or `keyset`. In `sql`, `@` stands for a range of `t`.
pub fn command(kind: &str, db: &Path, sql: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([FLAG, kind]).arg(db).arg(sql);
    command
}

/// The single statement that `sql` stands for.
pub fn without_range(sql: &str) -> String {
    sql.replace("@ AND ", "").replace(" WHERE @", "")
}

pub fn run(arguments: &[String]) {
    let [kind, path, sql] = arguments else { panic!("{FLAG} KIND DB SQL") };
    let db = Connection::open(path).unwrap();
    // As rowmill has it, and the SQLite of most Linux distributions.
    db.execute_batch("PRAGMA secure_delete = on").unwrap();
    match kind.as_str() {
        "single" => single_statement(&db, sql),
        "script" => db.execute_batch(sql).unwrap(),
        "cached" => {
            db.execute_batch("PRAGMA cache_size = -65536").unwrap();
            single_statement(&db, sql);
        }
        _ => keyset_loop(&db, sql),
    }
}

/// Prints the rows that the statement returns as `rowmill query --format csv` does.
fn single_statement(db: &Connection, sql: &str) {
    let mut statement = db.prepare(&without_range(sql)).unwrap();
    let columns = statement.column_count();
    let mut csv = Vec::from_iter(statement.column_names()).join(",") + "\n";
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().unwrap() {
        let cell = |column| match row.get_ref_unwrap(column) {
            ValueRef::Integer(int) => int.to_string(),
            _ => row.get_unwrap(column),
        };
        csv += &(0..columns).map(cell).collect::<Vec<_>>().join(",");
        csv.push('\n');
    }
    print!("{csv}");
}

/// A careful hand-written loop: prepared statements, a seek for each batch's end, and rowmill's cache and durability.
fn keyset_loop(db: &Connection, sql: &str) {
    db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536").unwrap();
    let mut seek = db.prepare("SELECT id FROM t WHERE id > ? ORDER BY id LIMIT 1 OFFSET ?").unwrap();
    let mut work = db.prepare(&sql.replace('@', "t.id > ?1 AND t.id <= ?2")).unwrap();
    let mut lo = i64::MIN;
    while lo < i64::MAX {
        let hi = seek.query_row([lo, BATCH - 1], |row| row.get(0)).unwrap_or(i64::MAX);
        work.execute([lo, hi]).unwrap();
        lo = hi;
    }
}
