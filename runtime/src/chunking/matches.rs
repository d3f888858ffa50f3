//! Reads the rows that a step's search finds, with no lock held.

use std::time::{Duration, Instant};

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{KeyedSource, RowSearch};

use super::seek;
use crate::base::{Fault, FaultKind};
use crate::db::{Access, Connection, Params, params};

/// How many of an index's matches a chunk has at most under `chunk auto`. A worker keeps them in memory.
pub const MOST_IN_A_CHUNK: u64 = 100_000;
/// So many are read at the first look, which then need not be repeated.
const MOST_AT_FIRST_LOOK: u64 = 5_000;
/// Reading this many rows costs about as much as finding a match by an index, and passing its key to a statement.
const ROWS_READ_FOR_A_MATCH: u64 = 12;
/// A guess, since storage does not tell.
pub(super) const ROWS_IN_A_PAGE: u64 = 40;
/// About what a walk takes for one page.
const TIME_FOR_A_PAGE: Duration = Duration::from_micros(5);

#[derive(Clone, PartialEq)]
pub struct Match {
    /// In the step's key order.
    pub position: Bound,
    pub row_key: Bound,
    /// It is 1, unless this stands for a [stretch](super::shards::first_stretches) of a shard.
    pub rows: u64,
}

impl Match {
    /// From the results of [`KeyedSource::position_and_key`].
    pub(super) fn of_row(keyed: &KeyedSource, row: &[Value]) -> Self {
        let position = Bound(row[..keyed.key.parts.len()].to_vec());
        let row_key = Bound(row[row.len() - keyed.row_key.parts.len()..].to_vec());
        Self { position, row_key, rows: 1 }
    }
}

/// What one search by an index has found.
pub struct Found {
    pub matches: Vec<Match>,
    pub began: Instant,
    pub took: Duration,
}

/// A search by an index that has turned out to be quick.
pub struct IndexSearch {
    pub matches: u64,
    /// All of them, if they are few.
    pub found: Option<Found>,
    took: Duration,
    /// Those of the table.
    pages: u64,
}

impl IndexSearch {
    /// Tries the search. Absent if it finds too many rows or takes too long to beat a walk through so many pages.
    pub fn probe(
        connection: &mut dyn Connection,
        keyed: &KeyedSource,
        search: &RowSearch,
        pages: u64,
    ) -> Result<Option<Self>, Fault> {
        let began = Instant::now();
        let rows = pages.saturating_mul(ROWS_IN_A_PAGE);
        let most_matches = rows / ROWS_READ_FOR_A_MATCH;
        let probed = within_time_limit(connection, |connection| {
            let mut matches = Vec::new();
            read(connection, keyed, &search.first_by_index(keyed), params![MOST_AT_FIRST_LOOK + 1], &mut matches)?;
            if matches.len() as u64 <= MOST_AT_FIRST_LOOK {
                matches.dedup();
                let took = began.elapsed();
                return Ok(Self {
                    matches: matches.len() as u64,
                    found: Some(Found { matches, began, took }),
                    took,
                    pages,
                });
            }
            let matches = connection.value(&search.count(keyed), params![most_matches + 1])?;
            Ok(Self { matches, found: None, took: began.elapsed(), pages })
        })?;
        Ok(probed.filter(|probed| probed.serves(probed.matches.div_ceil(MOST_IN_A_CHUNK))))
    }

    pub fn without_rows(self) -> Self {
        Self { found: None, ..self }
    }

    /// Whether it still beats a walk if each of so many chunks repeats it.
    pub fn serves(&self, chunks: u64) -> bool {
        const FEW_CHUNKS: u64 = 32;
        let is_quick = self.took.mul_f64(chunks as f64) < TIME_FOR_A_PAGE.mul_f64(self.pages as f64);
        let cost = self.matches.saturating_mul(ROWS_READ_FOR_A_MATCH + chunks.saturating_sub(1));
        cost <= self.pages.saturating_mul(ROWS_IN_A_PAGE) && (chunks <= FEW_CHUNKS || is_quick)
    }
}

/// Runs a read that an index should make short. Absent if it is not, or if it fails on some row, which the step's own
/// statement will meet too, and can close in on.
pub fn within_time_limit<T>(
    connection: &mut dyn Connection,
    read: impl FnOnce(&mut dyn Connection) -> Result<T, Fault>,
) -> Result<Option<T>, Fault> {
    let limit = Duration::from_millis(if connection.readers_block_writers() { 100 } else { 2_000 });
    let result = connection.in_transaction(Access::Read, |connection| connection.with_time_limit(Some(limit), read));
    match result {
        Err(fault) if matches!(fault.kind, FaultKind::TooLong | FaultKind::Data) => Ok(None),
        result => result.map(Some),
    }
}

/// The matches of a range, in order, from a read of all its rows.
pub fn by_walking(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    search: &RowSearch,
    range: &KeyRange,
) -> Result<Vec<Match>, Fault> {
    let mut matches = Vec::new();
    for sql in seek::statements(connection, keyed, &search.by_walking(keyed), range)? {
        read(connection, keyed, &sql, range, &mut matches)?;
    }
    // A join gives a row once for each of its matches.
    matches.dedup();
    Ok(matches)
}

/// The first matches of a range, in order, as the engine's own plan finds them. If they are `most`, there may be more,
/// and a join may have given some of them twice.
pub fn by_index(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    search: &RowSearch,
    range: &KeyRange,
    most: usize,
) -> Result<Vec<Match>, Fault> {
    let mut matches = Vec::new();
    for sql in seek::statements(connection, keyed, &search.by_index(keyed), range)? {
        if matches.len() < most {
            read(connection, keyed, &format!("{sql}\nLIMIT {}", most - matches.len()), range, &mut matches)?;
        }
    }
    Ok(matches)
}

fn read(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    sql: &str,
    params: &dyn Params,
    matches: &mut Vec<Match>,
) -> Result<(), Fault> {
    let add = |row: &[Value]| matches.push(Match::of_row(keyed, row));
    connection.with_exact_output(|connection| connection.for_each_row(sql, params, add))
}
