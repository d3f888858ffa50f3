//! Finds the rows of a table of Citus's, shard by shard.

use std::collections::HashMap;
use std::time::Instant;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, Key, KeyRange};
use rowmill_compiler::generate::{BatchRows, KeyedSource, RowSearch};

use super::matches::{Found, MOST_IN_A_CHUNK, Match, within_time_limit};
use super::{seek, shard_query};
use crate::base::Fault;
use crate::db::{Connection, params};
use crate::records::chunks::ChunkRecord;

/// The first `most` rows of a range, as stretches of at most `longest` rows that have one distribution value. Each is given by its
/// last position, and has no row key.
pub fn first_stretches(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    range: &KeyRange,
    most: u64,
    longest: u64,
) -> Result<Vec<Match>, Fault> {
    let is_numbered = longest > 1 && keyed.key.parts.len() > 1;
    let mut stretches = Vec::new();
    let mut left = most;
    for segment in seek::segments(connection, &keyed.key, range)? {
        if left == 0 {
            break;
        }
        let sql = |keyed: &KeyedSource| {
            let query = keyed.fill(&keyed.in_order(&keyed.key.bound(""), None), BatchRows::Range(&segment));
            let first = format!("{query} LIMIT {left}");
            if is_numbered { ends_of_stretches(&keyed.key, &first, longest) } else { first }
        };
        let mut passed = 0;
        for mut row in
            shard_query::rows(connection, keyed, range, sql, range, keyed.key.parts.len() + usize::from(is_numbered))?
        {
            let number = if is_numbered { row.pop().and_then(|number| number.int()) } else { None };
            let rows = number.map_or(1, |number| number as u64 - passed);
            passed += rows;
            stretches.push(Match { position: Bound(row), row_key: Bound(Vec::new()), rows });
        }
        left -= passed;
    }
    Ok(stretches)
}

/// Those of some `positions` that end a stretch, each with its number among them all.
fn ends_of_stretches(key: &Key, positions: &str, longest: u64) -> String {
    let columns = (0..key.parts.len()).map(|part| format!("p{part}")).collect::<Vec<_>>().join(", ");
    let value = format!("p{}", key.distribution_part().unwrap_or(0));
    format!(
        "SELECT {columns}, number FROM (\
         SELECT *, row_number() OVER () AS number, lead({value}) OVER () AS next FROM ({positions}) AS positions ({columns})\
         ) AS numbered WHERE number % {longest} = 0 OR next IS DISTINCT FROM {value}"
    )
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
        values.extend(shard_query::rows(connection, keyed, range, sql, range, 1)?.concat());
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
