//! What rowmill is compared with, on the same build of SQLite. The benchmark runs itself again to be one of them.

use std::path::Path;
use std::process::Command;

use rusqlite::Connection;
use rusqlite::types::ValueRef;

pub const FLAG: &str = "--baseline";
const BATCH: i64 = 10_000;

/// `kind` is `single`, `cached` (with rowmill's cache size) or `keyset`. In `sql`, `@` stands for a range of `t`.
pub fn command(kind: &str, db: &Path, sql: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([FLAG, kind]).arg(db).arg(sql);
    command
}

pub fn whole(sql: &str) -> String {
    sql.replace("@ AND ", "").replace(" WHERE @", "")
}

pub fn run(arguments: &[String]) {
    let [kind, path, sql] = arguments else { panic!("{FLAG} KIND DB SQL") };
    let db = Connection::open(path).unwrap();
    // As rowmill has it, and the SQLite of most Linux distributions.
    db.execute_batch("PRAGMA secure_delete = on").unwrap();
    db.execute_batch(match kind.as_str() {
        "single" => "",
        "cached" => "PRAGMA cache_size = -65536",
        _ => return keyset(&db, sql),
    })
    .unwrap();
    let mut statement = db.prepare(&whole(sql)).unwrap();
    let (columns, mut out) = (statement.column_count(), Vec::from_iter(statement.column_names()).join(",") + "\n");
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().unwrap() {
        let cell = |column| {
            if let ValueRef::Integer(int) = row.get_ref_unwrap(column) {
                int.to_string()
            } else {
                row.get_unwrap(column)
            }
        };
        out += &((0..columns).map(cell).collect::<Vec<_>>().join(",") + "\n");
    }
    print!("{out}");
}

/// A careful hand-written loop: prepared statements, a seek for each batch's end, and rowmill's cache and durability.
fn keyset(db: &Connection, sql: &str) {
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
