//! One row in `rowmill_skip` for each row or chunk that `on error` has skipped, and for each saved row that has changed.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::KeyRange;

use super::StepId;
use super::encoding::{Record, read_all, to_json};
use crate::base::Fault;
use crate::db::{Connection, params};

#[derive(Clone, Debug)]
pub struct Skip {
    /// It is 0 until the skip is stored.
    pub id: i64,
    /// The number of the chunk that was skipped, or that the row is in.
    pub chunk: usize,
    pub is_chunk: bool,
    /// For a row, a range that held no other. It is stored without the partition of its chunk.
    pub range: KeyRange,
    /// As `rowmill_skipped` shows it.
    pub key: Value,
    pub error: String,
}

impl Skip {
    fn read(row: Record) -> Result<Self, Fault> {
        Ok(Self {
            id: row.get("id")?,
            chunk: row.get("chunk")?,
            is_chunk: row.get("is_chunk")?,
            range: KeyRange::new(row.json("lo")?, row.json("hi")?),
            key: row.get("shown")?,
            error: row.get("error")?,
        })
    }

    /// The key for a message: text as it is, and anything else as a literal.
    pub(crate) fn key_text(&self) -> String {
        self.key.text().unwrap_or_else(|| self.key.to_string())
    }
}

/// Stores the skip of something that has failed, and gives the number of those that the step then has.
pub fn add(connection: &mut dyn Connection, step: StepId, skip: &Skip) -> Result<u64, Fault> {
    store(connection, step, std::slice::from_ref(skip), false)?;
    connection.value("SELECT count(*) FROM rowmill_skip WHERE step = :1 AND has_changed = 0", params![step])
}

/// Stores those of saved rows that have changed.
pub fn add_changed_rows(connection: &mut dyn Connection, step: StepId, skips: &[Skip]) -> Result<(), Fault> {
    if skips.is_empty() { Ok(()) } else { store(connection, step, skips, true) }
}

fn store(connection: &mut dyn Connection, step: StepId, skips: &[Skip], has_changed: bool) -> Result<(), Fault> {
    let lock_step = format!("SELECT 1 FROM rowmill_step WHERE id = :1{}", connection.dialect().row_lock());
    connection.execute(&lock_step, params![step])?;
    // Ids only grow, so that a skip which is new can be told from those that were accepted.
    let last_id = "SELECT max(id) FROM (SELECT max(id) AS id FROM rowmill_skip WHERE step = :1 \
                   UNION ALL SELECT accepted FROM rowmill_step WHERE id = :1) AS ids";
    let first_id = connection.value::<i64>(last_id, params![step])? + 1;
    let row = |(id, skip): (i64, &Skip)| {
        vec![
            step.into(),
            id.into(),
            skip.chunk.into(),
            u64::from(skip.is_chunk).into(),
            u64::from(has_changed).into(),
            to_json(skip.range.lo.as_ref()),
            to_json(skip.range.hi.as_ref()),
            skip.key.clone(),
            skip.error.as_str().into(),
        ]
    };
    let rows: Vec<_> = (first_id..).zip(skips).map(row).collect();
    connection.insert("rowmill_skip (step, id, chunk, is_chunk, has_changed, lo, hi, shown, error)", &rows)
}

/// Whether a step waits for skips, and those are all of saved rows that have changed.
pub fn are_only_of_changed_rows(
    connection: &mut dyn Connection,
    step: StepId,
    last_accepted: i64,
) -> Result<bool, Fault> {
    let sql = "SELECT min(has_changed) FROM rowmill_skip WHERE step = :1 AND id > :2";
    Ok(connection.value::<Option<i64>>(sql, params![step, last_accepted])? == Some(1))
}

/// The number of skips after the one with some id.
pub fn count_after(connection: &mut dyn Connection, step: StepId, id: i64) -> Result<u64, Fault> {
    connection.value("SELECT count(*) FROM rowmill_skip WHERE step = :1 AND id > :2", params![step, id])
}

pub fn of_step(connection: &mut dyn Connection, step: StepId) -> Result<Vec<Skip>, Fault> {
    let sql = "SELECT id, chunk, is_chunk, lo, hi, shown, error FROM rowmill_skip WHERE step = :1 ORDER BY id";
    read_all(connection, sql, params![step], Skip::read)
}

/// Says whether it was still there.
pub fn remove(connection: &mut dyn Connection, step: StepId, id: i64) -> Result<bool, Fault> {
    Ok(connection.execute("DELETE FROM rowmill_skip WHERE step = :1 AND id = :2", params![step, id])? > 0)
}

pub fn remove_all(connection: &mut dyn Connection, step: StepId) -> Result<(), Fault> {
    connection.execute("DELETE FROM rowmill_skip WHERE step = :1", params![step])?;
    Ok(())
}

/// Removes the skips of chunks that are back in the queue.
pub fn remove_requeued(connection: &mut dyn Connection, step: StepId) -> Result<(), Fault> {
    let sql = "DELETE FROM rowmill_skip WHERE step = :1 AND is_chunk = 1 \
               AND chunk IN (SELECT chunk FROM rowmill_chunk WHERE step = :1 AND state = 'pending')";
    connection.execute(sql, params![step])?;
    Ok(())
}

pub fn set_error(connection: &mut dyn Connection, step: StepId, id: i64, error: &str) -> Result<(), Fault> {
    connection.execute("UPDATE rowmill_skip SET error = :3 WHERE step = :1 AND id = :2", params![step, id, error])?;
    Ok(())
}
