//! Cuts a source into chunks. It only reads, and never for longer than one chunk's worth of keys at a time.

use rowmill_compiler::base::limits;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{BatchRows, ChunkedStep, KeyedSource};
use rowmill_compiler::job::pacing::{Chunking, Pacing};
use rowmill_compiler::program::plan::Chunk;

use crate::base::{Fault, FaultKind};
use crate::chunking::seek;
use crate::db::{Connection, params};
use crate::engine::Spacing;

/// Up to this size, counting the rows is quick and gives evener chunks than going by pages.
const FEW_PAGES: u64 = 1_000;
const SMALL: u64 = 500_000;
/// A guess, for storage that cannot be looked into.
const ROWS_IN_A_PAGE: u64 = 40;
const CHUNKS_PER_WORKER: u64 = 8;
/// Each chunk of a pipe starts the program at least once.
const PIPE_CHUNKS_PER_WORKER: u64 = 4;
const LEAST_ROWS: u64 = 100;
const MOST_PAGES: u64 = 8_192;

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
    fn all_but_last(self, rows: u64, ways: u64) -> impl Iterator<Item = u64> {
        let (least_rows, taper) = match self {
            Self::Even { least_rows } => (least_rows, 0.0),
            Self::Tapering => (1, 0.2),
        };
        let ways = ways.min(rows / least_rows).max(1);
        (1..ways).map(move |way| {
            let lead = ((ways + 1) as f64 - 2.0 * way as f64) / (ways - 1) as f64;
            let even = rows / ways + u64::from(way <= rows % ways);
            even.saturating_add_signed(((rows / ways) as f64 * taper * lead) as i64)
        })
    }
}

pub struct Planner<'a> {
    pub connection: &'a mut dyn Connection,
    /// The table whose rows are counted: the source, or the keys that were saved from it.
    pub keyed: &'a KeyedSource,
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
            Chunking::Rows(rows) => self.every(&top, None, std::iter::repeat(rows))?,
            Chunking::Matches(matches) => self.every(&top, filter, std::iter::repeat(matches))?,
            Chunking::Ways(ways) => self.divide(&top, None, ways, Shares::Even { least_rows: 1 })?,
            Chunking::Blocks(blocks) => match self.by_pages(&top, &|_| Some(blocks))? {
                Some(cuts) => cuts,
                None => self.every(&top, None, std::iter::repeat(blocks.saturating_mul(ROWS_IN_A_PAGE)))?,
            },
            Chunking::By => self.at_values(&top, chunked.chunk_by.as_deref().unwrap_or_default())?,
            Chunking::Auto if chunked.pipe().is_some() => {
                self.auto(&top, filter, degree as u64 * PIPE_CHUNKS_PER_WORKER, Shares::Tapering)?
            }
            Chunking::Auto => {
                self.auto(&top, None, degree as u64 * CHUNKS_PER_WORKER, Shares::Even { least_rows: LEAST_ROWS })?
            }
        };
        let ranges = ranges(cuts, Some(top).filter(|_| !pacing.catch_up))?.into_iter().zip(pacing.waves.numbers());
        Ok((1..)
            .zip(ranges)
            .map(|(number, (range, wave))| Chunk { number, wave, range, segments: Vec::new() })
            .collect())
    }

    /// The ends of about so many chunks, but for the last; of more if the table is huge.
    pub fn auto(
        &mut self,
        top: &Bound,
        filter: Option<&str>,
        chunks: u64,
        shares: Shares,
    ) -> Result<Vec<Bound>, Fault> {
        if let Some(cuts) = self.if_big(top, &|pages| pages.div_ceil(chunks).min(MOST_PAGES))? {
            return Ok(cuts);
        }
        if seek::nth(self.connection, self.keyed, None, &KeyRange::default(), SMALL)?.is_some() {
            return self.every(top, None, std::iter::repeat(SMALL / chunks.min(LEAST_ROWS)));
        }
        // A filter that fails on some row is for the step's `on error` to deal with.
        match self.divide(top, filter, chunks, shares) {
            Err(fault) if fault.kind == FaultKind::Data && filter.is_some() => self.divide(top, None, chunks, shares),
            cuts => cuts,
        }
    }

    pub fn divide(
        &mut self,
        top: &Bound,
        filter: Option<&str>,
        ways: u64,
        shares: Shares,
    ) -> Result<Vec<Bound>, Fault> {
        let rows = seek::count(self.connection, self.keyed, filter, &KeyRange::default())?;
        self.every(top, filter, shares.all_but_last(rows, ways))
    }

    fn every(
        &mut self,
        top: &Bound,
        filter: Option<&str>,
        sizes: impl Iterator<Item = u64>,
    ) -> Result<Vec<Bound>, Fault> {
        let mut cuts: Vec<Bound> = Vec::new();
        let mut range = KeyRange { lo: None, hi: Some(top.clone()) };
        for size in sizes.take(limits::CHUNKS + 1) {
            let Some(cut) = seek::nth(self.connection, self.keyed, filter, &range, size)? else { break };
            range.lo = Some(cut.clone());
            cuts.push(cut);
        }
        // What is left after the last cut is a chunk only if it has something to do.
        if !cuts.is_empty() && seek::nth(self.connection, self.keyed, filter, &range, 1)?.is_none() {
            cuts.pop();
        }
        Ok(cuts)
    }

    /// Cuts so many pages apart, unless the table is small or its storage cannot tell.
    pub fn if_big(&mut self, top: &Bound, spacing: &dyn Fn(u64) -> u64) -> Result<Option<Vec<Bound>>, Fault> {
        self.by_pages(top, &|pages| (pages >= FEW_PAGES).then(|| spacing(pages)))
    }

    fn by_pages(&mut self, top: &Bound, spacing: Spacing) -> Result<Option<Vec<Bound>>, Fault> {
        let places = self.connection.exactly(|connection| connection.split_points(self.keyed, spacing))?;
        places.map(|places| seek::sorted_below(self.connection, &self.keyed.key, places, top)).transpose()
    }

    /// Each value starts a chunk, so the chunk before ends at the last row that comes before it.
    fn at_values(&mut self, top: &Bound, query: &str) -> Result<Vec<Bound>, Fault> {
        let (key, first) = (&self.keyed.key, &self.keyed.key.parts[0]);
        let source = self.keyed.fill(&self.keyed.select(&key.bound(""), None), BatchRows::Range(&Default::default()));
        let sql = format!(
            "{source} AND {} {} :1{} ORDER BY {} LIMIT 1",
            first.sql(),
            if first.descending { ">" } else { "<" },
            first.collate(),
            key.reverse_order_by("")
        );
        let mut cuts = Vec::new();
        let values =
            self.connection.exactly(|connection| connection.first_rows(query, params![], limits::CHUNKS + 1))?;
        for row in values.into_iter().filter(|row| row[0] != Value::Null) {
            cuts.extend(self.connection.bound(&sql, &row)?);
        }
        seek::sorted_below(self.connection, key, cuts, top)
    }
}

/// Ranges that leave no gap and do not overlap.
pub fn ranges(cuts: Vec<Bound>, top: Option<Bound>) -> Result<Vec<KeyRange>, Fault> {
    if cuts.len() >= limits::CHUNKS {
        return Err(FaultKind::Fatal.fault(format!(
            "this makes more than {} chunks; ask for bigger ones, and use `batch N rows` for small commits",
            limits::CHUNKS
        )));
    }
    let los = std::iter::once(None).chain(cuts.clone().into_iter().map(Some));
    Ok(los.zip(cuts.into_iter().map(Some).chain([top])).map(|(lo, hi)| KeyRange { lo, hi }).collect())
}

/// Both of a step's filters, for a look at its source before anything has changed.
pub fn matches(chunked: &ChunkedStep) -> Option<String> {
    let once = chunked.saved_keys.as_ref().and_then(|saved_keys| saved_keys.filter_once.clone());
    once.into_iter().chain(chunked.filter.clone()).reduce(|once, filter| format!("{once} AND {filter}"))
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
