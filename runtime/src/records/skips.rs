//! One row for each row or chunk that `on error` has set aside.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::KeyRange;

use super::{Fields, to_json};
use crate::base::Fault;
use crate::db::{Connection, params};

#[derive(Clone, Debug)]
pub struct Skip {
    pub id: i64,
    pub chunk: usize,
    pub is_chunk: bool,
    /// For a row, a range that held no other.
    pub range: KeyRange,
    pub key: Value,
    pub error: String,
}

/// Adds a skip, whatever its `id`, and gives the number that the step then has.
pub fn add(connection: &mut dyn Connection, step: i64, skip: &Skip) -> Result<u64, Fault> {
    connection.execute(
        &format!("SELECT 1 FROM rowmill_step WHERE id = :1{}", connection.dialect().row_lock()),
        params![step],
    )?;
    // Ids only grow, so that a skip which is new can be told from those that were accepted.
    let id = connection.count("SELECT max(id) FROM (SELECT max(id) AS id FROM rowmill_skip WHERE step = :1 UNION ALL SELECT accepted FROM rowmill_step WHERE id = :1) AS ids", params![step])? + 1;
    let (lo, hi) = (to_json(skip.range.lo.as_ref()), to_json(skip.range.hi.as_ref()));
    connection.insert(
        "rowmill_skip",
        &[params![step, id, skip.chunk, u64::from(skip.is_chunk), lo, hi, skip.key.clone(), &*skip.error].clone()],
    )?;
    count(connection, step, 0)
}

/// Those after the one with some id.
pub fn count(connection: &mut dyn Connection, step: i64, after: i64) -> Result<u64, Fault> {
    connection.count("SELECT count(*) FROM rowmill_skip WHERE step = :1 AND id > :2", params![step, after])
}

pub fn of_step(connection: &mut dyn Connection, step: i64) -> Result<Vec<Skip>, Fault> {
    let read = |mut row: Fields| {
        let (id, chunk, is_chunk) = (row.int(), row.int() as usize, row.int() != 0);
        Ok(Skip {
            id,
            chunk,
            is_chunk,
            range: KeyRange { lo: row.json()?, hi: row.json()? },
            key: row.value(),
            error: row.text(),
        })
    };
    let rows = connection.rows(
        "SELECT id, chunk, is_chunk, lo, hi, shown, error FROM rowmill_skip WHERE step = :1 ORDER BY id",
        params![step],
    )?;
    rows.into_iter().map(Fields::of).map(read).collect()
}

/// Says whether it was still there.
pub fn remove(connection: &mut dyn Connection, step: i64, id: i64) -> Result<bool, Fault> {
    Ok(connection.execute("DELETE FROM rowmill_skip WHERE step = :1 AND id = :2", params![step, id])? > 0)
}

/// Removes the skips of chunks that are back in the queue.
pub fn remove_requeued(connection: &mut dyn Connection, step: i64) -> Result<(), Fault> {
    let sql = "DELETE FROM rowmill_skip WHERE step = :1 AND is_chunk = 1 AND chunk IN (SELECT chunk FROM rowmill_chunk WHERE step = :1 AND state = 'pending')";
    connection.execute(sql, params![step]).map(drop)
}

pub fn set_error(connection: &mut dyn Connection, step: i64, id: i64, error: &str) -> Result<(), Fault> {
    connection
        .execute("UPDATE rowmill_skip SET error = :3 WHERE step = :1 AND id = :2", params![step, id, error])
        .map(drop)
}
