//! Cuts a source into chunks. It never reads for longer than one chunk's worth of keys at a time.
//!
//! A *cut* is the position of a chunk's last row. The cuts of a source, and its `top` position, make its chunks.

use rowmill_compiler::base::limits;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange, Segment};
use rowmill_compiler::generate::{BatchRows, ChunkedStep, KeyedSource};
use rowmill_compiler::job::pacing::{Chunking, Pacing};
use rowmill_compiler::program::plan::Chunk;

use super::seek;
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};
use crate::engine::{Engine, Spacing};

/// Up to this many pages, counting the rows is quick and gives evener chunks than going by pages.
const FEW_PAGES: u64 = 1_000;
/// Where the pages cannot be looked into, no more rows than this are counted before the first cut.
const MOST_COUNTED_ROWS: u64 = 500_000;
/// A guess, for storage that cannot be looked into.
const ROWS_IN_A_PAGE: u64 = 40;
const CHUNKS_PER_WORKER: u64 = 8;
/// Each chunk of a pipe starts the program at least once.
const PIPE_CHUNKS_PER_WORKER: u64 = 4;
const LEAST_ROWS_IN_A_CHUNK: u64 = 100;
const MOST_PAGES_IN_A_CHUNK: u64 = 8_192;

/// How counted rows are shared out between chunks.
#[derive(Clone, Copy)]
pub enum Shares {
    Even {
        least_rows: u64,
    },
    /// From a fifth over the mean to a fifth under it. Programs start one after another, and this leaves less for the
    /// workers that come late, so that all end together.
    Tapering,
}

impl Shares {
    /// The number of rows in each chunk but the last.
    fn all_but_last(self, rows: u64, chunks: u64) -> impl Iterator<Item = u64> {
        let (least_rows, taper) = match self {
            Self::Even { least_rows } => (least_rows, 0.0),
            Self::Tapering => (1, 0.2),
        };
        let chunks = chunks.min(rows / least_rows).max(1);
        let mean = rows / chunks;
        (1..chunks).map(move |number| {
            // From 1 for the first chunk to -1 for the last.
            let earliness = ((chunks + 1) as f64 - 2.0 * number as f64) / (chunks - 1) as f64;
            let even = if number <= rows % chunks { mean + 1 } else { mean };
            even.saturating_add_signed((mean as f64 * taper * earliness) as i64)
        })
    }
}

pub struct Planner<'a> {
    pub engine: &'a dyn Engine,
    pub connection: &'a mut dyn Connection,
    /// The table whose rows are counted: the source, or the keys that were saved from it.
    pub keyed: &'a KeyedSource,
}

/// The chunks that a step would have, from its source as it is now.
pub fn chunks_of_source(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    chunked: &ChunkedStep,
    pacing: &Pacing,
    degree: usize,
) -> Result<Vec<Chunk>, Fault> {
    let keyed = KeyedSource { key: chunked.order().clone(), ..chunked.keyed.clone() };
    Planner { engine, connection, keyed: &keyed }.chunks(chunked, chunked.both_filters().as_deref(), pacing, degree)
}

impl Planner<'_> {
    /// `filter` is that of the rows which count as matches.
    pub fn chunks(
        &mut self,
        chunked: &ChunkedStep,
        filter: Option<&str>,
        pacing: &Pacing,
        degree: usize,
    ) -> Result<Vec<Chunk>, Fault> {
        let Some(top) = seek::last(self.connection, self.keyed, &KeyRange::default())? else {
            return Ok(if pacing.catch_up { vec![Chunk::whole()] } else { Vec::new() });
        };
        let cuts = match pacing.chunking {
            Chunking::Rows(rows) => self.cut_after_rows(&top, None, std::iter::repeat(rows))?,
            Chunking::Matches(matches) => self.cut_after_rows(&top, filter, std::iter::repeat(matches))?,
            Chunking::Ways(ways) => self.divide(&top, None, ways, Shares::Even { least_rows: 1 })?,
            Chunking::Blocks(pages) => match self.cut_by_pages(&top, &|_| Some(pages))? {
                Some(cuts) => cuts,
                None => self.cut_after_rows(&top, None, std::iter::repeat(pages.saturating_mul(ROWS_IN_A_PAGE)))?,
            },
            Chunking::By => self.cut_at_values(&top, chunked.chunk_by.as_deref().unwrap_or_default())?,
            Chunking::Auto if chunked.pipe().is_some() => {
                self.auto(&top, filter, degree as u64 * PIPE_CHUNKS_PER_WORKER, Shares::Tapering)?
            }
            Chunking::Auto => self.auto(
                &top,
                None,
                degree as u64 * CHUNKS_PER_WORKER,
                Shares::Even { least_rows: LEAST_ROWS_IN_A_CHUNK },
            )?,
        };
        // With `catch up` the last chunk has no end, so that it takes in the rows that are added meanwhile.
        let end = if pacing.catch_up { None } else { Some(top) };
        let mut chunks = Vec::new();
        for (range, wave) in ranges(cuts, end)?.into_iter().zip(pacing.waves.numbers()) {
            chunks.push(Chunk { number: chunks.len() + 1, wave, range, segments: Vec::new() });
        }
        Ok(chunks)
    }

    /// The cuts for about so many chunks, or for more if the table is huge.
    pub fn auto(
        &mut self,
        top: &Bound,
        filter: Option<&str>,
        chunks: u64,
        shares: Shares,
    ) -> Result<Vec<Bound>, Fault> {
        if let Some(cuts) = self.cut_if_big(top, &|pages| pages.div_ceil(chunks).min(MOST_PAGES_IN_A_CHUNK))? {
            return Ok(cuts);
        }
        if seek::nth(self.connection, self.keyed, None, &KeyRange::default(), MOST_COUNTED_ROWS)?.is_some() {
            return self.cut_after_rows(top, None, std::iter::repeat(MOST_COUNTED_ROWS / chunks.min(100)));
        }
        // A filter that fails on some row is for the step's `on error` to deal with.
        match self.divide(top, filter, chunks, shares) {
            Err(fault) if fault.kind == FaultKind::Data && filter.is_some() => self.divide(top, None, chunks, shares),
            cuts => cuts,
        }
    }

    /// Counts the rows that pass a filter, and shares them out between so many chunks.
    pub fn divide(
        &mut self,
        top: &Bound,
        filter: Option<&str>,
        chunks: u64,
        shares: Shares,
    ) -> Result<Vec<Bound>, Fault> {
        let rows = seek::count(self.connection, self.keyed, filter, &KeyRange::default())?;
        self.cut_after_rows(top, filter, shares.all_but_last(rows, chunks))
    }

    /// `sizes` has the number of rows that pass the filter, for each chunk in turn.
    fn cut_after_rows(
        &mut self,
        top: &Bound,
        filter: Option<&str>,
        sizes: impl Iterator<Item = u64>,
    ) -> Result<Vec<Bound>, Fault> {
        let mut cuts = Vec::new();
        let mut rest = KeyRange { lo: None, hi: Some(top.clone()) };
        for size in sizes.take(limits::CHUNKS + 1) {
            let Some(cut) = seek::nth(self.connection, self.keyed, filter, &rest, size)? else { break };
            rest.lo = Some(cut.clone());
            cuts.push(cut);
        }
        // What is left after the last cut is a chunk only if it has something to do.
        if !cuts.is_empty() && seek::nth(self.connection, self.keyed, filter, &rest, 1)?.is_none() {
            cuts.pop();
        }
        Ok(cuts)
    }

    /// Cuts so many pages apart, unless the table is small or its storage cannot tell.
    pub fn cut_if_big(&mut self, top: &Bound, spacing: &dyn Fn(u64) -> u64) -> Result<Option<Vec<Bound>>, Fault> {
        self.cut_by_pages(top, &|pages| if pages >= FEW_PAGES { Some(spacing(pages)) } else { None })
    }

    fn cut_by_pages(&mut self, top: &Bound, spacing: Spacing) -> Result<Option<Vec<Bound>>, Fault> {
        let points = self
            .connection
            .with_exact_output(|connection| self.engine.split_points(connection, self.keyed, spacing))?;
        let Some(points) = points else { return Ok(None) };
        seek::sorted_below(self.connection, &self.keyed.key, points, top).map(Some)
    }

    /// Each value of the query starts a chunk, so the chunk before ends at the last row that comes before it.
    fn cut_at_values(&mut self, top: &Bound, query: &str) -> Result<Vec<Bound>, Fault> {
        let key = &self.keyed.key;
        let first = &key.parts[0];
        let all_rows = self.keyed.fill(&self.keyed.select(&key.bound(""), None), BatchRows::Range(&Segment::default()));
        let last_row_before = format!(
            "{all_rows} AND {} {} :1{} ORDER BY {} LIMIT 1",
            first.sql(),
            if first.descending { ">" } else { "<" },
            first.collate(),
            key.reverse_order_by("")
        );
        let values = self
            .connection
            .with_exact_output(|connection| connection.first_rows(query, params![], limits::CHUNKS + 1))?;
        let mut cuts = Vec::new();
        for row in values.into_iter().filter(|row| row[0] != Value::Null) {
            if let Some(cut) = self.connection.bound(&last_row_before, &row)? {
                cuts.push(cut);
            }
        }
        seek::sorted_below(self.connection, key, cuts, top)
    }
}

/// Ranges that leave no gap and do not overlap. With no `end`, the last is open.
pub fn ranges(cuts: Vec<Bound>, end: Option<Bound>) -> Result<Vec<KeyRange>, Fault> {
    if cuts.len() >= limits::CHUNKS {
        return Err(FaultKind::Fatal.fault(format!(
            "this makes more than {} chunks; ask for bigger ones, and use `batch N rows` for small commits",
            limits::CHUNKS
        )));
    }
    let mut ranges = Vec::new();
    let mut lo = None;
    for cut in cuts {
        ranges.push(KeyRange { lo, hi: Some(cut.clone()) });
        lo = Some(cut);
    }
    ranges.push(KeyRange { lo, hi: end });
    Ok(ranges)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tapering_chunks_shrink_and_leave_rows_for_the_last() {
        assert_eq!(Vec::from_iter(Shares::Tapering.all_but_last(500, 5)), [120, 110, 100, 90]);
        for rows in 1..2_000 {
            let mut sizes = Vec::from_iter(Shares::Tapering.all_but_last(rows, 160));
            sizes.push(rows - sizes.iter().sum::<u64>());
            assert!(sizes.is_sorted_by(|a, b| a >= b) && !sizes.contains(&0), "{rows}: {sizes:?}");
        }
    }
}
