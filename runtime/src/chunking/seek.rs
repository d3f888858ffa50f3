//! Finds positions in a key's order, by asking the database. Nothing here compares two keys itself.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, Key, KeyRange, Segment};
use rowmill_compiler::generate::{BatchRows, BoundedSql, KeyedSource, RangeEnd, TempTable};

use super::{shard_query, storage};
use crate::base::Fault;
use crate::db::{Access, Connection, Params, RangeAndKeys, params};

/// A range as index seeks.
pub fn segments(connection: &mut dyn Connection, key: &Key, range: &KeyRange) -> Result<Vec<Segment>, Fault> {
    let equal_parts = match (&range.lo, &range.hi) {
        (Some(lo), Some(hi)) if lo == hi => key.parts.len(),
        (Some(_), Some(_)) if key.parts.len() > 1 => {
            let is_equal = connection.row(&key.equal_parts_query(), range)?.unwrap_or_default();
            is_equal.iter().take_while(|is_equal| is_equal.int() == Some(1)).count()
        }
        _ => 0,
    };
    Ok(key.segments(range, equal_parts))
}

/// A statement for each segment of a range, in order. The range holds their parameters.
pub fn statements(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    sql: &BoundedSql,
    range: &KeyRange,
) -> Result<Vec<String>, Fault> {
    let segments = segments(connection, &keyed.key, range)?;
    Ok(segments.iter().map(|segment| keyed.fill(sql, BatchRows::Range(segment))).collect())
}

/// The position of the `n`th row of a range that passes a filter, counted from 1.
pub fn nth(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    filter: Option<&str>,
    range: &KeyRange,
    n: u64,
) -> Result<Option<Bound>, Fault> {
    if keyed.key.is_by_storage() {
        storage::nth(connection, keyed, filter, range, n)
    } else {
        nth_by_sorting(connection, keyed, filter, range, n)
    }
}

/// The same, where an index has the key's order, or the range is small.
pub(super) fn nth_by_sorting(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    filter: Option<&str>,
    range: &KeyRange,
    mut n: u64,
) -> Result<Option<Bound>, Fault> {
    let segments = segments(connection, &keyed.key, range)?;
    for (index, segment) in segments.iter().enumerate() {
        let sql = |keyed: &KeyedSource| {
            keyed.fill(&keyed.in_order(&keyed.key.bound(""), filter), BatchRows::Range(segment))
                + " LIMIT 1 OFFSET :offset"
        };
        let params = RangeAndOffset { range, offset: (n - 1).into() };
        let bound = match filter {
            None => shard_query::rows(connection, keyed, range, sql, &params, keyed.key.parts.len())?.pop().map(Bound),
            Some(_) => connection.bound(&sql(keyed), &params)?,
        };
        if bound.is_some() {
            return Ok(bound);
        }
        if index + 1 < segments.len() {
            let passed = count_segment(connection, keyed, filter, range, segment)?;
            // Rows may have been added since the look above.
            n = n.saturating_sub(passed).max(1);
        }
    }
    Ok(None)
}

struct RangeAndOffset<'a> {
    range: &'a KeyRange,
    offset: Value,
}

impl Params for RangeAndOffset<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        if name == ":offset" { Some(&self.offset) } else { self.range.parameter(name) }
    }
}

/// The part of a range that holds its first `rows` rows.
pub fn head(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    range: &KeyRange,
    rows: u64,
) -> Result<KeyRange, Fault> {
    let hi = nth(connection, keyed, None, range, rows)?.or_else(|| range.hi.clone());
    Ok(range.up_to(hi))
}

/// The position of the last row of a range. In the order of storage, it is one that no row comes after.
pub fn last(connection: &mut dyn Connection, keyed: &KeyedSource, range: &KeyRange) -> Result<Option<Bound>, Fault> {
    if keyed.key.is_by_storage() {
        let end = range.hi.clone().map_or_else(|| storage::end(connection, keyed), |hi| Ok(Some(hi)))?;
        return Ok(end.filter(|end| range.lo.as_ref().is_none_or(|lo| lo.page() < end.page())));
    }
    let positions = keyed.select(&keyed.key.bound(""), None);
    for query in statements(connection, keyed, &positions, range)?.iter().rev() {
        let sql = format!("{query} ORDER BY {} LIMIT 1", keyed.key.reverse_order_by(""));
        if let Some(bound) = connection.bound(&sql, range)? {
            return Ok(Some(bound));
        }
    }
    Ok(None)
}

/// The position of the last row whose first column comes before a value.
pub fn last_before(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    value: &Value,
) -> Result<Option<Bound>, Fault> {
    let condition = keyed.key.is_before(":1");
    connection.bound(&keyed.outermost_row(&condition, RangeEnd::Last), params![value.clone()])
}

/// The number of rows in a range that pass a filter.
pub fn count(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    filter: Option<&str>,
    range: &KeyRange,
) -> Result<u64, Fault> {
    let mut rows = 0;
    for segment in segments(connection, &keyed.key, range)? {
        rows += count_segment(connection, keyed, filter, range, &segment)?;
    }
    Ok(rows)
}

fn count_segment(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    filter: Option<&str>,
    range: &KeyRange,
    segment: &Segment,
) -> Result<u64, Fault> {
    let sql = |keyed: &KeyedSource| keyed.fill(&keyed.select("count(*)", filter), BatchRows::Range(segment));
    if filter.is_some() || range.shard.is_none() {
        return connection.value(&sql(keyed), range);
    }
    let count = shard_query::rows(connection, keyed, range, sql, range, 1)?.concat().pop();
    Ok(count.and_then(|count| count.int()).unwrap_or(0) as u64)
}

/// Those of some positions that lie in a range and before its end, in order and without repeats.
pub fn sorted_within(
    connection: &mut dyn Connection,
    key: &Key,
    positions: Vec<Bound>,
    range: &KeyRange,
) -> Result<Vec<Bound>, Fault> {
    const TABLE: &str = "rowmill_positions";
    let key = key.numbered('k', None);
    let range = KeyRange::new(range.lo.clone(), range.hi.clone());
    // With the end among them, the last one is known to be equal to it.
    let positions: Vec<_> = positions.into_iter().chain(range.hi.clone()).collect();
    let sort = |connection: &mut dyn Connection, from: &str, params: &dyn Params| {
        let mut sorted = Vec::new();
        for segment in segments(connection, &key, &range)? {
            let sql = format!(
                "SELECT {} FROM {from} WHERE {} GROUP BY {} ORDER BY {}",
                key.bound(""),
                key.condition("", &segment),
                key.columns(""),
                key.order_by("")
            );
            let rows = connection.with_exact_output(|connection| connection.rows(&sql, params))?;
            sorted.extend(rows.into_iter().map(Bound));
        }
        sorted.pop();
        Ok(sorted)
    };
    if key.dialect.has_arrays() {
        return sort(connection, &format!("({}) AS {TABLE}", key.unnested()), &RangeAndKeys::new(&range, &positions));
    }
    connection.in_transaction(Access::Read, |connection| {
        connection.reset_temp_table(&TempTable::new(key.dialect, TABLE, &key.definitions(), ""))?;
        connection.insert(TABLE, &positions.into_iter().map(|bound| bound.0).collect::<Vec<_>>())?;
        let sorted = sort(connection, TABLE, &range)?;
        connection.execute(&format!("DROP TABLE {TABLE}"), params![])?;
        Ok(sorted)
    })
}
