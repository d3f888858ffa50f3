//! The half of a batch that holds no lock: finding matches, partial aggregates, and the user's program.

use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{BatchRows, BoundedSql, ChunkAction, ChunkedStep};

use super::{Cursor, Cut, Load, Shift};
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::chunking::seek;
use crate::db::Connection;
use crate::records::chunks::ChunkRecord;

/// The most matches or partial rows that a worker keeps waiting for the writer.
const MOST_FOUND: usize = 50_000;
/// Many small sorts beat one large one, as long as each has this many rows to a group.
const SMALL_SORT: (Duration, u64) = (Duration::from_millis(8), 20);
/// About the most that goes to and comes from one process.
const PIPE_BYTES: f64 = (16 << 20) as f64;

/// The place and key of each row in a range that a scout finds.
pub fn match_query(
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    match_query: &BoundedSql,
    range: &KeyRange,
) -> Result<Vec<(Bound, Bound)>, Fault> {
    let (keyed, mut found) = (&chunked.keyed, Vec::new());
    for segment in seek::segments(connection, &keyed.key, range)? {
        connection.each(&keyed.fill(match_query, BatchRows::Range(&segment)), range, &mut |row| {
            found.push((
                Bound(row[..keyed.key.parts.len()].to_vec()),
                Bound(row[row.len() - keyed.row_key.parts.len()..].to_vec()),
            ));
            true
        })?;
    }
    // A join gives a row once for each of its matches.
    found.dedup();
    Ok(found)
}

impl<'a> Shift<'a> {
    /// How long one read may take.
    fn read_time(&self) -> Duration {
        if self.connection.readers_block() { self.hold() } else { Duration::from_millis(100) }
    }

    fn scout_of(&self, chunked: &'a ChunkedStep, chunk: &ChunkRecord, cursor: &Cursor) -> Option<&'a BoundedSql> {
        chunked.match_query.as_ref().filter(|_| {
            self.site.plan.get().is_some_and(|plan| plan.scouts) && !cursor.is_blind && chunk.range.hi.is_some()
        })
    }

    /// Does what can be done before it is this chunk's turn.
    pub(super) fn read_ahead(
        &mut self,
        chunked: &'a ChunkedStep,
        index: usize,
        cursor: &mut Cursor,
    ) -> Result<(), Fault> {
        const LONGEST_UNRECORDED: Duration = Duration::from_secs(1);
        let chunk = &self.plan()?.chunks[index];
        if cursor.advance.started_at.is_empty() && self.site.line.is_first(index, Duration::ZERO) {
            self.wait_for_throttles(0)?;
            cursor.advance.started_at = crate::records::now();
        }
        if matches!(chunked.action, ChunkAction::Aggregate(_)) && !self.crew.engine.is_shared() {
            self.wait_for_throttles(0)?;
            return self.gather(chunked, index, cursor);
        }
        let Some(query) = self.scout_of(chunked, chunk, cursor) else { return Ok(()) };
        let (began, mut has_news) = (Instant::now(), false);
        while !cursor.scouted.1 && cursor.found.len() < MOST_FOUND {
            let has_enough = cursor.found.len() as u64 >= self.size(chunked, cursor)
                || (has_news && began.elapsed() > LONGEST_UNRECORDED);
            if has_enough && self.site.line.is_first(index, Duration::ZERO) {
                break;
            }
            self.wait_while_paused()?;
            let (since, size) = (Instant::now(), lock(&self.site.reads).size().min(MOST_FOUND as u64 * 4));
            let rest = KeyRange { lo: cursor.scouted.0.clone().or(cursor.rest(chunk).lo), hi: chunk.range.hi.clone() };
            let cut = self.cut(chunked, rest, size, None)?;
            match match_query(self.connection, chunked, query, &cut.range) {
                Ok(found) => cursor.found.extend(found),
                // The plain statement will meet the same row, and can close in on it.
                Err(fault) if fault.kind == FaultKind::Data => {
                    cursor.is_blind = true;
                    cursor.found.clear();
                    break;
                }
                Err(fault) => return Err(fault),
            }
            lock(&self.site.reads).observe(size, cut.is_full, since.elapsed(), self.read_time());
            (cursor.scouted, has_news) = ((cut.range.hi, cut.ends_chunk), true);
        }
        Ok(())
    }

    /// Aggregates a batch piece by piece, and goes on with it for as long as another chunk has the turn.
    fn gather(&mut self, chunked: &'a ChunkedStep, index: usize, cursor: &mut Cursor) -> Result<(), Fault> {
        let (chunk, most, began) = (&self.plan()?.chunks[index], self.size(chunked, cursor), Instant::now());
        let reads = &self.site.reads;
        let piece = |done: u64| lock(reads).size().min(most - done);
        self.prepare(chunked, chunk, piece(0), cursor)?;
        while let (Some(cut), Some(Load::Partials(rows, unchanged))) = (&mut cursor.cut, &mut cursor.load) {
            let is_due = began.elapsed() > self.read_time() && self.site.line.is_first(index, Duration::ZERO);
            if is_due || !cut.is_full || cut.ends_chunk || cut.size == most || rows.len() >= MOST_FOUND {
                break;
            }
            self.wait_while_paused()?;
            let mut next = Cursor { reached: cut.range.hi.clone(), ..Cursor::default() };
            let prepared = self.prepare(chunked, chunk, piece(cut.size), &mut next);
            // The next batch starts with a piece that fails, and deals with it.
            let (Ok(()), Some(more), Some(Load::Partials(more_rows, more_unchanged))) = (prepared, next.cut, next.load)
            else {
                break;
            };
            *cut =
                Cut { range: KeyRange { lo: cut.range.lo.take(), ..more.range }, size: cut.size + more.size, ..more };
            rows.extend(more_rows);
            *unchanged += more_unchanged;
        }
        Ok(())
    }

    /// Cuts the next batch, and works out what its commit needs.
    pub(super) fn prepare(
        &mut self,
        chunked: &'a ChunkedStep,
        chunk: &ChunkRecord,
        size: u64,
        cursor: &mut Cursor,
    ) -> Result<(), Fault> {
        let rest = cursor.rest(chunk);
        if self.scout_of(chunked, chunk, cursor).is_some() {
            let keys: Vec<_> = cursor.found.iter().take(size as usize).map(|(_, key)| key.clone()).collect();
            let is_full = keys.len() as u64 == size;
            let hi = if is_full { Some(cursor.found[keys.len() - 1].0.clone()) } else { cursor.scouted.0.clone() };
            cursor.cut = Some(Cut { ends_chunk: hi == rest.hi, range: KeyRange { hi, ..rest }, size, is_full });
            cursor.load = Some(Load::Keys(keys));
            return Ok(());
        }
        // A pipe's time goes into the rows that match, and any other batch's into all that it reads.
        let filter = chunked
            .filter
            .as_deref()
            .filter(|_| chunked.pipe().is_some() && chunked.saved_keys.is_none() && !cursor.is_blind);
        let cut = match self.cut(chunked, rest, size, filter) {
            Err(fault) if fault.kind == FaultKind::Data && filter.is_some() => {
                cursor.is_blind = true;
                return Err(FaultKind::Stale.fault(fault.message));
            }
            cut => cut?,
        };
        let (since, is_shared) = (Instant::now(), self.crew.engine.is_shared());
        let cut = cursor.cut.insert(cut);
        let mut lines = 0;
        let load = self.labourer(chunked).prepare(&cut.range, is_shared, &mut lines);
        if !cut.is_full && lines > 1 && chunked.saved_keys.is_none() && !cursor.is_blind {
            cut.size = cut.size.min(lines);
        }
        let load = cursor.load.insert(load?);
        let (took, target) = match (load, chunked.pipe()) {
            (Load::Piped(_, output), Some(pipe)) => {
                let target = pipe.timeout.map_or(Duration::MAX, |timeout| timeout / 3).min(Duration::from_secs(5));
                (since.elapsed().max(target.mul_f64(output.bytes as f64 / PIPE_BYTES)), target)
            }
            (Load::Partials(rows, _), _) if rows.len() as u64 * SMALL_SORT.1 < cut.size => {
                (since.elapsed(), SMALL_SORT.0)
            }
            _ => (since.elapsed(), self.read_time()),
        };
        lock(&self.site.reads).observe(cut.size, cut.is_full, took, target);
        Ok(())
    }
}
