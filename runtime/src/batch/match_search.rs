//! Searches a chunk for its matching rows with no lock held, so that a single writer need only test those again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::ChunkedStep;

use super::ChunkCursor;
use super::prepared::{Batch, read_time};
use super::range::BatchRange;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::chunking::seek;
use crate::db::Connection;
use crate::pace::BatchSize;
use crate::records::chunks::ChunkRecord;
use crate::steps::{ReadStats, RowSelection, RowSource};

/// The most matches that a worker keeps waiting for the writer.
const MOST_MATCHES: usize = 50_000;
const MOST_ROWS_IN_A_READ: u64 = 200_000;
/// A search that finds few rows still moves the checkpoint this often.
const LONGEST_WITHOUT_CHECKPOINT: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
struct Match {
    /// In the step's key order.
    position: Bound,
    row_key: Bound,
}

#[derive(Default)]
pub struct MatchSearch {
    /// The checkpoint that the matches follow.
    checkpoint: Option<Bound>,
    matches: VecDeque<Match>,
    /// How far the search has come. It is absent before its first read.
    searched_to: Option<Bound>,
    has_reached_end: bool,
}

impl MatchSearch {
    /// A chunk with an open end is not searched, since its last read would be older than its last commit.
    pub fn is_used_for(&self, cursor: &ChunkCursor) -> bool {
        cursor.step.started.searches_ahead && !cursor.filter_has_failed && cursor.chunk.range.hi.is_some()
    }

    /// Searches on until there is a batch to commit, and further for as long as earlier chunks are being committed.
    pub fn advance(&mut self, cursor: &mut ChunkCursor, connection: &mut dyn Connection) -> Result<(), Fault> {
        let step = cursor.step;
        self.follow_checkpoint(cursor.checkpoint.as_ref());
        let began = Instant::now();
        let mut has_read = false;
        while !self.has_reached_end && self.matches.len() < MOST_MATCHES {
            let is_checkpoint_due = has_read && began.elapsed() > LONGEST_WITHOUT_CHECKPOINT;
            let has_batch = self.matches.len() as u64 >= cursor.next_size() || is_checkpoint_due;
            if has_batch && cursor.is_next_to_commit() {
                break;
            }
            step.run.wait_while_paused()?;
            match self.read_more(cursor, connection) {
                Ok(()) => has_read = true,
                // The plain statement will meet the same row, and can close in on it.
                Err(fault) if fault.kind == FaultKind::Data => {
                    cursor.filter_has_failed = true;
                    *self = Self::default();
                    break;
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    /// Drops the matches that the checkpoint has passed. If it is at no place that this search knows, that starts over.
    fn follow_checkpoint(&mut self, checkpoint: Option<&Bound>) {
        if checkpoint == self.checkpoint.as_ref() {
            return;
        }
        if checkpoint.is_some() && checkpoint == self.searched_to.as_ref() {
            self.matches.clear();
        } else if let Some(last_passed) = self.matches.iter().position(|found| Some(&found.position) == checkpoint) {
            self.matches.drain(..=last_passed);
        } else {
            *self = Self::default();
        }
        self.checkpoint = checkpoint.cloned();
    }

    fn read_more(&mut self, cursor: &ChunkCursor, connection: &mut dyn Connection) -> Result<(), Fault> {
        let step = cursor.step;
        let began = Instant::now();
        let rows = lock(&step.chunked.read_pacer).size().min(MOST_ROWS_IN_A_READ);
        let rest = cursor.chunk.range_after(self.searched_to.as_ref().or(cursor.checkpoint.as_ref()));
        let range = BatchRange::cut(step, connection, rest, rows, None)?;
        self.matches.extend(find_matches(connection, step.compiled(), &range.keys)?);
        lock(&step.chunked.read_pacer).observe(range.size, began.elapsed(), read_time(step, connection));
        self.searched_to = range.keys.hi;
        self.has_reached_end = range.ends_chunk;
        Ok(())
    }

    /// A batch of the first `rows` matches. With fewer, it goes as far as the search has come.
    pub fn prepare_batch<'a>(
        &self,
        cursor: &mut ChunkCursor<'a>,
        connection: &mut dyn Connection,
        rows: u64,
    ) -> Result<Batch<'a>, Fault> {
        let keys: Vec<_> = self.matches.iter().take(rows as usize).map(|found| found.row_key.clone()).collect();
        let is_full = keys.len() as u64 == rows;
        let hi = if is_full { Some(self.matches[keys.len() - 1].position.clone()) } else { self.searched_to.clone() };
        let rest = cursor.rest();
        let range =
            BatchRange { ends_chunk: hi == rest.hi, keys: KeyRange { hi, ..rest }, size: BatchSize { rows, is_full } };
        cursor.range = Some(range.clone());
        if keys.is_empty() {
            return Ok(Batch::empty(range));
        }
        let rows = RowSelection {
            chunked: cursor.step.compiled(),
            range: range.keys.clone(),
            source: RowSource::Keys(keys),
            can_shrink: false,
        };
        Batch::prepare(cursor.step, connection, range, rows, &mut ReadStats::default())
    }
}

/// The rows of a range that the step's action would act on, in key order.
fn find_matches(connection: &mut dyn Connection, chunked: &ChunkedStep, range: &KeyRange) -> Result<Vec<Match>, Fault> {
    let Some(query) = &chunked.match_query else {
        return Err(FaultKind::Fatal.fault("the step has no query for its matches"));
    };
    let keyed = &chunked.keyed;
    let mut matches = Vec::new();
    for sql in seek::statements(connection, keyed, query, range)? {
        connection.for_each_row(&sql, range, |row| {
            let position = Bound(row[..keyed.key.parts.len()].to_vec());
            let row_key = Bound(row[row.len() - keyed.row_key.parts.len()..].to_vec());
            matches.push(Match { position, row_key });
        })?;
    }
    // A join gives a row once for each of its matches.
    matches.dedup();
    Ok(matches)
}

/// Whether to search ahead of the writer, by a sample from across the source. The writer reads the matches again, so
/// they must be few; or less few, where reading is costly and there are workers to share it.
pub fn is_worthwhile(
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    chunks: &[ChunkRecord],
    degree: usize,
) -> Result<bool, Fault> {
    const SAMPLED_CHUNKS: usize = 16;
    const SAMPLED_ROWS: u64 = 200;
    const COSTLY_ROW: Duration = Duration::from_micros(1);
    if chunked.match_query.is_none() {
        return Ok(false);
    }
    let unfinished: Vec<_> = chunks.iter().filter(|chunk| !chunk.state.has_ended()).collect();
    let mut rows = 0;
    let mut matches = 0;
    let mut took = Duration::ZERO;
    for chunk in unfinished.iter().step_by(unfinished.len().div_ceil(SAMPLED_CHUNKS).max(1)) {
        let range = seek::head(connection, &chunked.keyed, &chunk.remaining_range(), SAMPLED_ROWS)?;
        rows += seek::count(connection, &chunked.keyed, None, &range)?;
        let began = Instant::now();
        matches += match find_matches(connection, chunked, &range) {
            Err(fault) if fault.kind == FaultKind::Data => return Ok(false),
            found => found?.len() as u64,
        };
        took += began.elapsed();
    }
    let is_costly = took > COSTLY_ROW * rows as u32 && degree > 1;
    let least_rows_per_match = if is_costly { 2 } else { 4 };
    Ok(matches * least_rows_per_match <= rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(id: i64) -> Bound {
        Bound(vec![id.into()])
    }

    /// What is left of a search that has found 3, 5 and 8 up to 10, once the checkpoint is at `checkpoint`.
    fn after(checkpoint: Option<i64>) -> (Vec<Bound>, Option<Bound>) {
        let matches = [3, 5, 8].map(|id| Match { position: key(id), row_key: key(id) }).into();
        let mut search = MatchSearch { matches, searched_to: Some(key(10)), ..MatchSearch::default() };
        search.follow_checkpoint(checkpoint.map(key).as_ref());
        (search.matches.into_iter().map(|found| found.position).collect(), search.searched_to)
    }

    #[test]
    fn matches_up_to_the_checkpoint_are_dropped() {
        assert_eq!(after(None), (vec![key(3), key(5), key(8)], Some(key(10))));
        assert_eq!(after(Some(5)), (vec![key(8)], Some(key(10))));
        assert_eq!(after(Some(10)), (vec![], Some(key(10))));
    }

    #[test]
    fn a_checkpoint_from_elsewhere_starts_the_search_over() {
        assert_eq!(after(Some(4)), (vec![], None));
    }
}
