//! An application that writes to `t` all the while. Each of its transactions is valid before a change and after it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowmill_compiler::dialect::Dialect;

use super::case::{Case, ID_STEP, ROWS};
use crate::support::{Database, pick};

/// What it has committed, in order.
#[derive(Default)]
pub struct Writes {
    pub before_swap: String,
    pub after_swap: String,
}

#[derive(Default)]
pub struct Controls {
    pub has_ended: AtomicBool,
    /// Whoever holds it keeps the application away from the database.
    pub turn: Mutex<()>,
}

/// Panics if a write fails.
pub fn write(controls: &Controls, db: &Database, case: &Case, seed: u64) -> Writes {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut commit = connect(db);
    let old_table = controls.turn.lock().map(|_turn| commit("")).unwrap();
    let mut writes = Writes::default();
    for number in (1..ID_STEP).take_while(|_| !controls.has_ended.load(Relaxed)) {
        let sql = transaction(&mut random, case, number) + ";\n";
        let turn = controls.turn.lock().unwrap();
        let table = commit(&sql);
        drop(turn);
        if table == old_table && writes.after_swap.is_empty() {
            writes.before_swap += &sql;
        } else {
            writes.after_swap += &sql;
        }
        std::thread::sleep(Duration::from_millis(4));
    }
    writes
}

/// Gives a function that commits some statements, and says which b-tree or relation `t` was at that moment.
fn connect(db: &Database) -> Box<dyn FnMut(&str) -> i64> {
    match db {
        Database::Sqlite(_) => {
            let db = db.clone();
            Box::new(move |sql| {
                let db = db.sqlite();
                db.execute_batch("PRAGMA synchronous = OFF").unwrap();
                db.execute_batch(&format!("BEGIN IMMEDIATE; {sql}")).unwrap_or_else(|error| panic!("{sql}: {error}"));
                let table = db.query_row("SELECT rootpage FROM sqlite_master WHERE name = 't'", [], |row| row.get(0));
                db.execute_batch("COMMIT").unwrap();
                table.unwrap()
            })
        }
        Database::Postgres(_) => {
            let mut client = db.postgres();
            Box::new(move |sql| {
                client.batch_execute(&format!("BEGIN; {sql}")).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
                let table = client.query_one("SELECT 't'::regclass::oid::bigint", &[]).unwrap().get(0);
                client.batch_execute("COMMIT").unwrap();
                table
            })
        }
    }
}

/// `number` makes its new values unique.
fn transaction(random: &mut fastrand::Rng, case: &Case, number: u32) -> String {
    let mut some_id = || format!("(SELECT min(id) FROM t WHERE id >= {})", random.u32(..ROWS * ID_STEP));
    let (one, other) = (some_id(), some_id());
    let id = random.u32(..ROWS) * ID_STEP + number;
    let u = ROWS + number;
    let g = pick(random, &["NULL", "0", "1", "3", "5", "6"]);
    let v = pick(random, &["NULL", "'row 1'", "'Row 1'", "'zebra'"]);
    let into = "INTO t (id, u, g, v)";
    match (random.usize(..8), case.dialect) {
        (0, _) => format!("UPDATE t SET id = {id} WHERE id = {one}"),
        (1, _) => format!("DELETE FROM t WHERE id = {one}"),
        (2, _) => format!("UPDATE t SET g = {g}, v = {v} WHERE id = {one}"),
        (3, _) => format!(
            "UPDATE t SET u = -u - 9 WHERE id = {one};
            UPDATE t SET u = (SELECT -u - 9 FROM t WHERE u < 0) WHERE id = {other} AND u > 0 AND {one} IS NOT NULL;
            UPDATE t SET u = {u} WHERE u < 0"
        ),
        (4, Dialect::Sqlite) if case.has_key => {
            format!("REPLACE {into} SELECT id, {u}, {g}, {v} FROM t WHERE id = {one}")
        }
        (5, Dialect::Sqlite) if case.has_unique => {
            format!("REPLACE {into} SELECT {id}, u, {g}, {v} FROM t WHERE id = {one}")
        }
        (6, Dialect::Sqlite) if case.has_key => {
            format!("UPDATE OR REPLACE t SET id = coalesce({other}, id) WHERE id = {one}")
        }
        (4..6, Dialect::Postgres) if case.has_key => {
            format!(
                "INSERT {into} SELECT id, {u}, 1, 'x' FROM t WHERE id = {one} ON CONFLICT (id) DO UPDATE SET u = {u}, g = {g}"
            )
        }
        _ => format!("INSERT {into} VALUES ({id}, {u}, {g}, {v})"),
    }
}
