//! Cuts a range of a table's keys into chunks. It never reads for longer than one chunk's worth of keys at a time.
//!
//! A *cut* is the position of a chunk's last row. A range and its cuts make its chunks.

use rowmill_compiler::base::limits;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{KeyedSource, RowSearch};

use super::{seek, storage};
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};
use crate::engine::{Engine, FEW_PAGES, SizedPartition, Spacing};

/// Where the pages cannot be looked into, no more rows than this are counted before the first cut.
const MOST_COUNTED_ROWS: u64 = 500_000;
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

pub struct Splitter<'a> {
    pub engine: &'a dyn Engine,
    pub connection: &'a mut dyn Connection,
    /// The table whose rows are counted: the source, or the keys that were saved from it.
    pub keyed: &'a KeyedSource,
    /// What is to be cut. It has an end.
    pub range: KeyRange,
    /// Whether that is only a part of the table, whose size then says nothing of it.
    pub is_part: bool,
    /// The one that the range is confined to.
    pub partition: Option<&'a SizedPartition>,
}

impl<'a> Splitter<'a> {
    /// For all the rows that a table has now. Absent if it has none.
    pub fn of_table(
        engine: &'a dyn Engine,
        connection: &'a mut dyn Connection,
        keyed: &'a KeyedSource,
    ) -> Result<Option<Self>, Fault> {
        let Some(top) = seek::last(connection, keyed, &KeyRange::default())? else { return Ok(None) };
        let range = KeyRange::new(None, Some(top));
        Ok(Some(Self { engine, connection, keyed, range, is_part: false, partition: None }))
    }

    /// The cuts for about so many chunks, or for more if the table is huge.
    pub fn auto(&mut self, filter: Option<&str>, chunks: u64, shares: Shares) -> Result<Vec<Bound>, Fault> {
        let spacing = |pages: u64| pages.div_ceil(chunks).min(MOST_PAGES_IN_A_CHUNK);
        if !self.is_part
            && let Some(cuts) = self.cut_if_big(&spacing)?
        {
            return Ok(cuts);
        }
        if seek::nth(self.connection, self.keyed, None, &self.range, MOST_COUNTED_ROWS)?.is_some() {
            let by_pages = if self.is_part { self.cut_if_big(&spacing)? } else { None };
            let sizes = std::iter::repeat(MOST_COUNTED_ROWS / chunks.min(100));
            return by_pages.map_or_else(|| self.cut_after_rows(None, sizes), Ok);
        }
        // A filter that fails on some row is for the step's `on error` to deal with.
        match self.divide(filter, chunks, shares) {
            Err(fault) if fault.kind == FaultKind::Data && filter.is_some() => self.divide(None, chunks, shares),
            cuts => cuts,
        }
    }

    /// Counts the rows that pass a filter, and shares them out between so many chunks.
    pub fn divide(&mut self, filter: Option<&str>, chunks: u64, shares: Shares) -> Result<Vec<Bound>, Fault> {
        let rows = seek::count(self.connection, self.keyed, filter, &self.range)?;
        self.cut_after_rows(filter, shares.all_but_last(rows, chunks))
    }

    /// `sizes` has the number of rows that pass the filter, for each chunk in turn.
    pub fn cut_after_rows(
        &mut self,
        filter: Option<&str>,
        sizes: impl Iterator<Item = u64>,
    ) -> Result<Vec<Bound>, Fault> {
        let mut cuts = Vec::new();
        let mut rest = self.range.clone();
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

    /// Cuts after every so many of the rows that an index finds.
    pub fn cut_after_matches(&mut self, search: &RowSearch, matches: u64) -> Result<Vec<Bound>, Fault> {
        let sql = search.spaced_positions(self.keyed);
        let rows = self.connection.with_exact_output(|connection| connection.rows(&sql, params![matches]))?;
        self.sorted(rows.into_iter().map(Bound).collect())
    }

    /// Cuts so many pages apart, unless the table is small or its storage cannot tell.
    pub fn cut_if_big(&mut self, spacing: &dyn Fn(u64) -> u64) -> Result<Option<Vec<Bound>>, Fault> {
        self.cut_by_pages(&|pages| if pages >= FEW_PAGES { Some(spacing(pages)) } else { None })
    }

    pub fn cut_by_pages(&mut self, spacing: Spacing) -> Result<Option<Vec<Bound>>, Fault> {
        if self.keyed.key.is_by_storage() {
            let pages = storage::page_of(self.range.hi.as_ref());
            let cuts = |apart: u64| (apart..pages).step_by(apart as usize).map(Bound::before_page).collect();
            return Ok(spacing(pages).map(cuts));
        }
        let Self { engine, keyed, partition, .. } = *self;
        let points = self
            .connection
            .with_exact_output(|connection| engine.split_points(connection, keyed, partition, spacing))?;
        points.map(|points| self.sorted(points)).transpose()
    }

    /// Each value of the query starts a chunk, so the chunk before ends at the last row that comes before it.
    pub fn cut_at_values(&mut self, query: &str) -> Result<Vec<Bound>, Fault> {
        let values = self
            .connection
            .with_exact_output(|connection| connection.first_rows(query, params![], limits::CHUNKS + 1))?;
        let mut cuts = Vec::new();
        for row in values.into_iter().filter(|row| row[0] != Value::Null) {
            cuts.extend(seek::last_before(self.connection, self.keyed, &row[0])?);
        }
        self.sorted(cuts)
    }

    fn sorted(&mut self, cuts: Vec<Bound>) -> Result<Vec<Bound>, Fault> {
        seek::sorted_within(self.connection, &self.keyed.key, cuts, &self.range)
    }
}

/// The parts of a range between its cuts, which leave no gap and do not overlap.
pub fn ranges(cuts: Vec<Bound>, whole: &KeyRange) -> Vec<KeyRange> {
    let mut ranges = Vec::new();
    let mut rest = whole.clone();
    for cut in cuts {
        ranges.push(rest.up_to(Some(cut.clone())));
        rest.lo = Some(cut);
    }
    ranges.push(rest);
    ranges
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
