//! Finds the rows of one shard of Citus's.
//!
//! Through the coordinator that would take a read of every shard, so it is done on the shard's own node where it can be. Such a
//! read only gives keys, which say where to look. All changes go through the coordinator.

use std::collections::HashMap;
use std::time::Instant;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::distribution::Shard;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{BatchRows, KeyedSource, RowSearch};

use super::matches::{Found, MOST_IN_A_CHUNK, Match, within_time_limit};
use super::seek;
use crate::base::Fault;
use crate::db::{Connection, Params, PlacedShard, params};
use crate::records::chunks::ChunkRecord;

/// The shard that has all the rows of one that was stored. Absent if that has been split since.
pub fn containing<'p>(placed: &'p [PlacedShard], stored: &Shard) -> Option<&'p PlacedShard> {
    placed.iter().find(|placed| placed.shard.min_hash <= stored.min_hash && placed.shard.max_hash >= stored.max_hash)
}

/// The rows of a query with so many `columns`, which is about one segment of a range and reads no other table.
pub(super) fn query(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    range: &KeyRange,
    sql: impl Fn(&KeyedSource) -> String,
    params: &dyn Params,
    columns: usize,
) -> Result<Vec<Vec<Value>>, Fault> {
    if let Some(shard) = &range.shard
        && let Some(placed) = containing(&connection.shards(&keyed.table)?, shard)
        && let Some(own_table) = keyed.as_shard(&placed.name)
        && let Some(cluster) = connection.cluster()?
        && let Some(rows) = cluster.query_node(placed, &sql(&own_table), params, columns)?
    {
        return Ok(rows);
    }
    connection.with_exact_output(|connection| connection.rows(&sql(keyed), params))
}

/// The positions of the first rows of a range.
pub fn first_positions(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    range: &KeyRange,
    most: usize,
) -> Result<Vec<Bound>, Fault> {
    let mut positions = Vec::new();
    for segment in seek::segments(connection, &keyed.key, range)? {
        let left = most - positions.len();
        if left == 0 {
            break;
        }
        let sql = |keyed: &KeyedSource| {
            let query = keyed.fill(&keyed.in_order(&keyed.key.bound(""), None), BatchRows::Range(&segment));
            format!("{query} LIMIT {left}")
        };
        positions.extend(query(connection, keyed, range, sql, range, keyed.key.parts.len())?.into_iter().map(Bound));
    }
    Ok(positions)
}

/// The distribution values of the rows in a range.
pub fn distribution_values(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    range: &KeyRange,
) -> Result<Vec<Value>, Fault> {
    let Some(part) = keyed.key.distribution_part() else { return Ok(Vec::new()) };
    let results = format!("DISTINCT {}", keyed.key.parts[part].bound_value(""));
    let mut values = Vec::new();
    for segment in seek::segments(connection, &keyed.key, range)? {
        let sql = |keyed: &KeyedSource| keyed.fill(&keyed.select(&results, None), BatchRows::Range(&segment));
        values.extend(query(connection, keyed, range, sql, range, 1)?.concat());
    }
    Ok(values)
}

/// If few rows match, finds those of every chunk by one search of all the shards, so that the others need not be read. They are
/// given by the chunks' numbers. That takes one chunk for each shard, since only the engine compares keys.
pub fn matches_of_chunks(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    search: &RowSearch,
    chunks: &[ChunkRecord],
) -> Result<HashMap<usize, Found>, Fault> {
    let began = Instant::now();
    let (Some(first), Some(query)) = (chunks.first(), search.by_index_with_hashes(keyed)) else {
        return Ok(HashMap::new());
    };
    let range = KeyRange::new(first.range.lo.clone(), first.range.hi.clone());
    if chunks.iter().any(|chunk| chunk.range.lo != range.lo || chunk.range.hi != range.hi) {
        return Ok(HashMap::new());
    }
    let count =
        within_time_limit(connection, |connection| connection.value::<u64>(&search.count_all(keyed), params![]))?;
    if count.is_none_or(|count| count > MOST_IN_A_CHUNK) {
        return Ok(HashMap::new());
    }
    let read = |connection: &mut dyn Connection| {
        let mut rows = Vec::new();
        for sql in seek::statements(connection, keyed, &query, &range)? {
            rows.extend(connection.with_exact_output(|connection| connection.rows(&sql, &range))?);
        }
        Ok(rows)
    };
    let Some(rows) = within_time_limit(connection, read)? else { return Ok(HashMap::new()) };
    let mut all = HashMap::new();
    for chunk in chunks {
        let Some(shard) = &chunk.range.shard else { continue };
        let hashes = shard.min_hash..=shard.max_hash;
        let own = rows.iter().filter(|row| row[0].int().is_some_and(|hash| hashes.contains(&hash)));
        let matches = own.map(|row| Match::of_row(keyed, &row[1..])).collect();
        all.insert(chunk.number, Found { matches, began, took: began.elapsed() });
    }
    Ok(all)
}
