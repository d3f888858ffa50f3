//! Prepares a batch by several short reads, and goes on with it for as long as earlier chunks are being committed.

use std::time::Instant;

use rowmill_compiler::catalog::key::KeyRange;

use super::ChunkCursor;
use super::prepared::{Batch, read_time};
use super::range::BatchRange;
use crate::base::Fault;
use crate::base::mutex::lock;
use crate::context::RunningStep;
use crate::db::Connection;
use crate::steps::ReadStats;

/// The most prepared rows that a worker keeps waiting for the writer.
const MOST_ROWS_KEPT: u64 = 50_000;

pub fn prepare<'a>(cursor: &mut ChunkCursor<'a>, connection: &mut dyn Connection) -> Result<Batch<'a>, Fault> {
    let step = cursor.step;
    let began = Instant::now();
    let most_rows = cursor.next_size();
    let part_size = |rows_done: u64| lock(&step.chunked.read_pacer).size().min(most_rows - rows_done);
    let mut batch = cursor.cut_and_prepare(connection, part_size(0))?;
    loop {
        let size = batch.range.size;
        let is_complete = !size.is_full || batch.range.ends_chunk || size.rows == most_rows;
        let is_due = began.elapsed() > read_time(step, connection) && cursor.is_next_to_commit();
        if is_complete || is_due || batch.rows_kept >= MOST_ROWS_KEPT {
            break;
        }
        step.run.wait_while_paused()?;
        let rest = cursor.chunk.range_after(batch.range.keys.hi.as_ref());
        // The next batch starts with a part that fails, and deals with it.
        let Ok(part) = prepare_part(step, connection, rest, part_size(size.rows)) else { break };
        batch.extend(part);
    }
    cursor.range = Some(batch.range.clone());
    Ok(batch)
}

fn prepare_part<'a>(
    step: RunningStep<'a>,
    connection: &mut dyn Connection,
    rest: KeyRange,
    rows: u64,
) -> Result<Batch<'a>, Fault> {
    let range = BatchRange::cut(step, connection, rest, rows, None)?;
    let rows = step.rows_in(range.keys.clone());
    let began = Instant::now();
    let mut stats = ReadStats::default();
    let part = Batch::prepare(step, connection, range, rows, &mut stats)?;
    part.observe_preparation(step, connection, began, &stats);
    Ok(part)
}
