//! Searches a chunk for its matching rows with no lock held, so that a batch need only test those again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{ChunkedStep, KeyedSource, RowSearch};

use super::prepared::read_time;
use super::range::BatchRange;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::chunking::matches::{self, Found, MOST_IN_A_CHUNK, Match};
use crate::chunking::{seek, shards};
use crate::context::{RunningStep, SearchMethod};
use crate::db::Connection;
use crate::pace::BatchSize;
use crate::records::chunks::ChunkRecord;
use crate::steps::{RowSelection, RowSource};

/// The most matches that a walk keeps waiting for the writer.
const MOST_MATCHES: usize = 50_000;
/// The most that one search by an index gives. It leaves room for rows that have come to match since the plan.
const MOST_FROM_AN_INDEX: usize = MOST_IN_A_CHUNK as usize * 3 / 2;
const MOST_ROWS_IN_A_READ: u64 = 200_000;
/// A search that finds few rows still moves the checkpoint this often.
const LONGEST_WITHOUT_CHECKPOINT: Duration = Duration::from_secs(1);
/// A search by an index is repeated once it is this old, and so many times as old as it took.
const STALE_AGE: Duration = Duration::from_millis(250);
const STALE_AGE_PER_TIME_TAKEN: u32 = 25;
/// A batch of a shard can only end where a stretch does.
const LEAST_STRETCHES_IN_A_BATCH: u64 = 8;

/// The first matches of a search, as many as one batch takes.
struct FirstMatches {
    count: usize,
    rows: u64,
    is_full: bool,
}

#[derive(Default)]
pub struct MatchSearch {
    /// Absent if the chunk's batches read all its rows.
    method: Option<SearchMethod>,
    /// The checkpoint that the matches follow.
    checkpoint: Option<Bound>,
    matches: VecDeque<Match>,
    /// How far the search has come. It is absent before its first read.
    searched_to: Option<Bound>,
    has_reached_end: bool,
    /// Whether the matches are all the rows that it has passed, which then need no row keys.
    has_whole_range: bool,
    /// When rows may have come to match that an index has not given.
    stale_at: Option<Instant>,
}

impl MatchSearch {
    /// A chunk with an open end is not searched, since its last read would be older than its last commit.
    pub fn new(step: RunningStep, chunk: &ChunkRecord) -> Self {
        let method = chunk.range.hi.as_ref().and(step.started.search_method);
        let mut search = Self { method, ..Self::default() };
        if let Some(found) = lock(&step.started.first_matches).remove(&chunk.number) {
            search.add_found(found, chunk);
        }
        search
    }

    pub fn is_used(&self) -> bool {
        self.method.is_some()
    }

    /// Searches on until there is a batch of `rows` to commit after the checkpoint. A walk goes further for as long as
    /// earlier chunks are being committed.
    pub fn advance(
        &mut self,
        step: RunningStep,
        connection: &mut dyn Connection,
        chunk: &ChunkRecord,
        checkpoint: Option<&Bound>,
        rows: u64,
    ) -> Result<(), Fault> {
        self.follow_checkpoint(checkpoint);
        match (self.method, step.compiled().narrowing_search()) {
            (Some(SearchMethod::Walking), Some(search)) => self.walk(step, connection, chunk, search, rows),
            (Some(SearchMethod::Index), Some(search)) => self.use_index(step, connection, chunk, search),
            (Some(SearchMethod::Shard), _) => self.read_shard(step, connection, chunk, rows),
            _ => Ok(()),
        }
    }

    /// Every row of the shard counts as a match, and the batch's statements test it.
    fn read_shard(
        &mut self,
        step: RunningStep,
        connection: &mut dyn Connection,
        chunk: &ChunkRecord,
        rows: u64,
    ) -> Result<(), Fault> {
        if self.matches.front().is_some_and(|first| first.rows > rows) {
            self.start_over();
        }
        if self.has_reached_end || self.matches.len() >= MOST_MATCHES || self.fit_into_batch(rows).is_full {
            return Ok(());
        }
        let longest = rows.div_ceil(LEAST_STRETCHES_IN_A_BATCH);
        let most = MOST_MATCHES as u64;
        let stretches = shards::first_stretches(connection, &step.compiled().keyed, &self.rest(chunk), most, longest)?;
        self.has_reached_end = stretches.iter().map(|stretch| stretch.rows).sum::<u64>() < most;
        self.searched_to = match stretches.last() {
            Some(last) if !self.has_reached_end => Some(last.position.clone()),
            _ => chunk.range.hi.clone(),
        };
        self.has_whole_range = true;
        self.matches.extend(stretches);
        Ok(())
    }

    /// The most that fit into a batch of so many rows.
    fn fit_into_batch(&self, most_rows: u64) -> FirstMatches {
        let mut first = FirstMatches { count: 0, rows: 0, is_full: false };
        for found in &self.matches {
            if first.count > 0 && first.rows + found.rows > most_rows {
                return FirstMatches { is_full: true, ..first };
            }
            first.count += 1;
            first.rows += found.rows;
        }
        FirstMatches { is_full: first.rows >= most_rows, ..first }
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
            // In a table with no key, more rows may have that position.
            while self.matches.front().is_some_and(|next| Some(&next.position) == checkpoint) {
                self.matches.pop_front();
            }
        } else {
            self.start_over();
        }
        self.checkpoint = checkpoint.cloned();
    }

    fn start_over(&mut self) {
        *self = Self { method: self.method, checkpoint: self.checkpoint.take(), ..Self::default() };
    }

    /// What it has yet to read of its chunk.
    fn rest(&self, chunk: &ChunkRecord) -> KeyRange {
        chunk.range_after(self.searched_to.as_ref().or(self.checkpoint.as_ref()))
    }

    fn walk(
        &mut self,
        step: RunningStep,
        connection: &mut dyn Connection,
        chunk: &ChunkRecord,
        search: &RowSearch,
        rows: u64,
    ) -> Result<(), Fault> {
        let began = Instant::now();
        let mut has_read = false;
        while !self.has_reached_end && self.matches.len() < MOST_MATCHES {
            let is_checkpoint_due = has_read && began.elapsed() > LONGEST_WITHOUT_CHECKPOINT;
            let has_batch = self.matches.len() as u64 >= rows || is_checkpoint_due;
            if has_batch && step.chunked.commit_queue.is_first(chunk.index()) {
                break;
            }
            step.run.wait_while_paused()?;
            match self.read_more(step, connection, chunk, search) {
                Ok(()) => has_read = true,
                // The plain statement will meet the same row, and can close in on it.
                Err(fault) if fault.kind == FaultKind::Data => {
                    *self = Self::default();
                    break;
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    fn read_more(
        &mut self,
        step: RunningStep,
        connection: &mut dyn Connection,
        chunk: &ChunkRecord,
        search: &RowSearch,
    ) -> Result<(), Fault> {
        let began = Instant::now();
        let rows = lock(&step.chunked.read_pacer).size().min(MOST_ROWS_IN_A_READ);
        let range = BatchRange::cut(step, connection, self.rest(chunk), rows, None)?;
        self.matches.extend(matches::by_walking(connection, &step.compiled().keyed, search, &range.keys)?);
        lock(&step.chunked.read_pacer).observe(range.size, began.elapsed(), read_time(step, connection));
        self.searched_to = range.keys.hi;
        self.has_reached_end = range.ends_chunk;
        Ok(())
    }

    /// If the index turns out to be slow, the rest of the chunk is read whole.
    fn use_index(
        &mut self,
        step: RunningStep,
        connection: &mut dyn Connection,
        chunk: &ChunkRecord,
        search: &RowSearch,
    ) -> Result<(), Fault> {
        if self.stale_at.is_some_and(|time| Instant::now() > time) {
            self.start_over();
        }
        if self.has_reached_end || !self.matches.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        let read = |connection: &mut dyn Connection| {
            matches::by_index(connection, &step.compiled().keyed, search, &self.rest(chunk), MOST_FROM_AN_INDEX)
        };
        match matches::within_time_limit(connection, read)? {
            Some(matches) => self.add_found(Found { matches, began, took: began.elapsed() }, chunk),
            None => *self = Self::default(),
        }
        Ok(())
    }

    fn add_found(&mut self, mut found: Found, chunk: &ChunkRecord) {
        self.has_reached_end = found.matches.len() < MOST_FROM_AN_INDEX || self.method == Some(SearchMethod::Shard);
        let last = found.matches.last().map(|last| last.position.clone());
        self.searched_to = if self.has_reached_end { chunk.range.hi.clone() } else { last };
        self.stale_at = Some(found.began + STALE_AGE.max(found.took * STALE_AGE_PER_TIME_TAKEN));
        // A join gives a row once for each of its matches.
        found.matches.dedup();
        self.matches.extend(found.matches);
    }

    /// The batch of the first `rows` matches in the `rest` of the chunk. With fewer, it goes as far as the search has
    /// come. Its rows are absent if it has none.
    pub fn next_batch<'a>(
        &self,
        chunked: &'a ChunkedStep,
        rest: &KeyRange,
        rows: u64,
    ) -> (BatchRange, Option<RowSelection<'a>>) {
        let FirstMatches { count, rows, is_full } = self.fit_into_batch(rows);
        // A single row ends its batch, so that it can be told by that.
        let is_full = is_full || rows == 1;
        let hi = if is_full { Some(self.matches[count - 1].position.clone()) } else { self.searched_to.clone() };
        let size = BatchSize { rows: rows.max(1), is_full };
        let range = BatchRange { ends_chunk: hi == rest.hi, keys: rest.up_to(hi), size };
        if count == 0 {
            return (range, None);
        }
        let keyed = &chunked.keyed;
        if let Some(part) = keyed.key.distribution_part().filter(|_| self.method == Some(SearchMethod::Shard))
            && (self.has_whole_range || keyed.key.is_simple())
        {
            let values = self.matches.iter().take(count).map(|found| found.position.0[part].clone());
            let source = RowSource::Routed(values.collect());
            return (range.clone(), Some(RowSelection { chunked, range: range.keys, source, can_shrink: rows > 1 }));
        }
        let (keys, source) = match close_together(keyed, &self.matches[0], &self.matches[count - 1], count) {
            Some(keys) => (keys, RowSource::Range),
            // A row with no key may have moved since it was found.
            None if keyed.row_key.is_by_storage() => (range.keys.clone(), RowSource::Range),
            None => {
                let keys = self.matches.iter().take(count).map(|found| found.row_key.clone());
                (range.keys.clone(), RowSource::Keys(keys.collect()))
            }
        };
        (range, Some(RowSelection { chunked, range: keys, source, can_shrink: rows > 1 }))
    }
}

/// The range from one match to another, if an integer key shows that most of its rows are among the `count` matches.
/// That is quicker to read than their list.
fn close_together(keyed: &KeyedSource, first: &Match, last: &Match, count: usize) -> Option<KeyRange> {
    let key = &keyed.key;
    if count < 2 || !key.is_simple() || !key.is_integer() || key.parts[0].descending || keyed.row_key.is_by_storage() {
        return None;
    }
    let lo = first.position.0[0].int()?.checked_sub(1)?;
    let width = last.position.0[0].int()?.checked_sub(lo)?;
    if width / 2 > count as i64 {
        None
    } else {
        Some(KeyRange::new(Some(Bound(vec![lo.into()])), Some(last.position.clone())))
    }
}

/// Whether to walk ahead of the writer, by a sample from across the source. The writer reads the matches again, so
/// they must be few; or less few, where reading is costly and there are workers to share it.
pub fn is_walk_worthwhile(
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    chunks: &[ChunkRecord],
    degree: usize,
) -> Result<bool, Fault> {
    const SAMPLED_CHUNKS: usize = 16;
    const SAMPLED_ROWS: u64 = 200;
    const COSTLY_ROW: Duration = Duration::from_micros(1);
    let Some(search) = chunked.search_ahead() else { return Ok(false) };
    let unfinished: Vec<_> = chunks.iter().filter(|chunk| !chunk.state.has_ended()).collect();
    let mut rows = 0;
    let mut matches = 0;
    let mut took = Duration::ZERO;
    for chunk in unfinished.iter().step_by(unfinished.len().div_ceil(SAMPLED_CHUNKS).max(1)) {
        let range = seek::head(connection, &chunked.keyed, &chunk.remaining_range(), SAMPLED_ROWS)?;
        rows += seek::count(connection, &chunked.keyed, None, &range)?;
        let began = Instant::now();
        matches += match matches::by_walking(connection, &chunked.keyed, search, &range) {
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
        let matches = [3, 5, 8].map(|id| Match { position: key(id), row_key: key(id), rows: 1 }).into();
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
    fn a_batch_takes_the_stretches_that_fit_and_at_least_one() {
        let stretch = |(id, rows)| Match { position: key(id), row_key: key(id), rows };
        let search = MatchSearch { matches: [(1, 4), (2, 4), (3, 1)].map(stretch).into(), ..MatchSearch::default() };
        let taken = [2, 7, 9, 10].map(|most| search.fit_into_batch(most)).map(|it| (it.count, it.rows, it.is_full));
        assert_eq!(taken, [(1, 4, true), (1, 4, true), (3, 9, true), (3, 9, false)]);
    }

    #[test]
    fn a_checkpoint_from_elsewhere_starts_the_search_over() {
        assert_eq!(after(Some(4)), (vec![], None));
    }
}
