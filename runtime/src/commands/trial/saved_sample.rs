//! The start of the result that a step would save. It is worked out in a temporary table, with no lock held.

use std::time::{Duration, Instant};

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::ChunkedStep;

use crate::base::Fault;
use crate::db::{Connection, Transaction};
use crate::records::StepId;
use crate::steps::SavedRows;

const MOST_ROWS: usize = 5_000;

pub struct SavedSample {
    /// The number of rows in the whole result.
    pub count: u64,
    /// Its first rows, as a batch lists them.
    pub rows: Vec<Vec<Value>>,
    pub took: Duration,
}

impl SavedSample {
    /// Absent if the step saves no result.
    pub fn read(connection: &mut dyn Connection, chunked: &ChunkedStep) -> Result<Option<Self>, Fault> {
        let Some(saved) = SavedRows::to_save(chunked, StepId::default()).filter(|_| chunked.saved_result().is_some())
        else {
            return Ok(None);
        };
        let began = Instant::now();
        let read = |connection: &mut dyn Connection| {
            saved.take_snapshot(connection, "")?;
            saved.read_snapshot(connection, MOST_ROWS)
        };
        // A server's temporary table may end with its transaction, and SQLite's transaction would take the write lock.
        let (count, mut rows) = match connection.server_session() {
            Some(_) => read(Transaction::begin(connection)?.connection())?,
            None => read(connection)?,
        };
        let key_length = key_length(chunked);
        rows.dedup_by(|next, first| key_length > 0 && next[..key_length] == first[..key_length]);
        Ok(Some(Self { count, rows, took: began.elapsed() }))
    }

    /// Those of its first so many rows. Rows that are to be inserted have none.
    pub fn row_keys(&self, chunked: &ChunkedStep, rows: usize) -> Vec<Bound> {
        let key_length = key_length(chunked);
        self.rows[..rows].iter().filter(|_| key_length > 0).map(|row| Bound(row[..key_length].to_vec())).collect()
    }
}

fn key_length(chunked: &ChunkedStep) -> usize {
    if chunked.inserts_saved_rows() { 0 } else { chunked.keyed.row_key.parts.len() }
}
