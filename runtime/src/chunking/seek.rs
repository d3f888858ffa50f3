//! Finds places in a key's order, by asking the database. Nothing here compares two keys itself.

use rowmill_compiler::catalog::key::{Bound, Key, KeyRange, Segment};
use rowmill_compiler::generate::{BatchRows, KeyedSource, TempTable};

use crate::base::Fault;
use crate::db::{Access, Connection, params};

pub fn segments(connection: &mut dyn Connection, key: &Key, range: &KeyRange) -> Result<Vec<Segment>, Fault> {
    let shared = match (&range.lo, &range.hi) {
        (Some(lo), Some(hi)) if lo == hi => key.parts.len(),
        (Some(_), Some(_)) if key.parts.len() > 1 => {
            let equal_parts_query = connection.row(&key.equal_parts_query(), range)?.unwrap_or_default();
            equal_parts_query.iter().take_while(|same| same.int() == Some(1)).count()
        }
        _ => 0,
    };
    Ok(key.segments(range, shared))
}

/// The place of the `n`th row of a range that passes a filter, counted from 1.
pub fn nth(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    filter: Option<&str>,
    range: &KeyRange,
    mut n: u64,
) -> Result<Option<Bound>, Fault> {
    let mut segments = segments(connection, &keyed.key, range)?.into_iter().peekable();
    let query = keyed.in_order(&keyed.key.bound(""), filter);
    while let Some(segment) = segments.next() {
        let sql = keyed.fill(&query, BatchRows::Range(&segment)) + " LIMIT 1 OFFSET :offset";
        if let Some(bound) = connection.bound(&sql, &Offset(range, (n - 1).into()))? {
            return Ok(Some(bound));
        }
        if segments.peek().is_some() {
            let passed =
                connection.count(&keyed.fill(&keyed.select("count(*)", filter), BatchRows::Range(&segment)), range)?;
            n = n.saturating_sub(passed).max(1);
        }
    }
    Ok(None)
}

/// The part of a range that holds its first `rows` rows.
pub fn head(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    range: &KeyRange,
    rows: u64,
) -> Result<KeyRange, Fault> {
    let hi = nth(connection, keyed, None, range, rows)?.or_else(|| range.hi.clone());
    Ok(KeyRange { lo: range.lo.clone(), hi })
}

struct Offset<'a>(&'a KeyRange, rowmill_compiler::base::value::Value);

impl crate::db::Params for Offset<'_> {
    fn get(&self, name: &str) -> Option<&rowmill_compiler::base::value::Value> {
        if name == ":offset" { Some(&self.1) } else { self.0.parameter(name) }
    }
}

/// The place of the last row of a range.
pub fn last(connection: &mut dyn Connection, keyed: &KeyedSource, range: &KeyRange) -> Result<Option<Bound>, Fault> {
    for segment in segments(connection, &keyed.key, range)?.iter().rev() {
        let rows = keyed.fill(&keyed.select(&keyed.key.bound(""), None), BatchRows::Range(segment));
        let sql = format!("{rows} ORDER BY {} LIMIT 1", keyed.key.reverse_order_by(""));
        if let Some(bound) = connection.bound(&sql, range)? {
            return Ok(Some(bound));
        }
    }
    Ok(None)
}

pub fn count(
    connection: &mut dyn Connection,
    keyed: &KeyedSource,
    filter: Option<&str>,
    range: &KeyRange,
) -> Result<u64, Fault> {
    let query = keyed.select("count(*)", filter);
    segments(connection, &keyed.key, range)?
        .iter()
        .map(|segment| connection.count(&keyed.fill(&query, BatchRows::Range(segment)), range))
        .sum()
}

/// Those of some places that come before `top`, in order and without repeats.
pub fn sorted_below(
    connection: &mut dyn Connection,
    key: &Key,
    places: Vec<Bound>,
    top: &Bound,
) -> Result<Vec<Bound>, Fault> {
    const TABLE: &str = "rowmill_places";
    let key = key.numbered('k', None);
    let range = KeyRange { lo: None, hi: Some(top.clone()) };
    let rows: Vec<_> = places.into_iter().chain([top.clone()]).map(|bound| bound.0).collect();
    connection.within(Access::Read, |connection| {
        connection.scratch(&TempTable::new(key.dialect, TABLE, &key.definitions(), ""))?;
        connection.insert(TABLE, &rows)?;
        let mut sorted = Vec::new();
        for segment in key.segments(&range, 0) {
            let sql = format!(
                "SELECT {} FROM {TABLE} WHERE {} GROUP BY {} ORDER BY {}",
                key.bound(""),
                key.condition("", &segment),
                key.columns(""),
                key.order_by("")
            );
            sorted.extend(connection.exactly(|connection| connection.rows(&sql, &range))?.into_iter().map(Bound));
        }
        sorted.pop();
        connection.execute(&format!("DROP TABLE {TABLE}"), params![])?;
        Ok(sorted)
    })
}
