//! Keys, and the segments of their ranges.

use super::*;
use crate::base::value::Value;
use crate::catalog::Catalog;
use crate::catalog::memory::MemoryCatalog;

const DIALECTS: [Dialect; 2] = [Dialect::Sqlite, Dialect::Postgres];

/// The order of the only index of a table, by its declared columns.
fn key(dialect: Dialect, columns: &str, indexed: &str) -> Key {
    let catalog = MemoryCatalog::new(dialect, &format!("CREATE TABLE t ({columns}); CREATE INDEX i ON t ({indexed})"));
    let table = &catalog.tables()[0];
    Key::of_index(table, &table.indexes[0], table.indexes[0].declared).unwrap()
}

/// An empty list is an open end.
fn range(lo: &[Option<i64>], hi: &[Option<i64>]) -> KeyRange {
    let bound = |values: &[Option<i64>]| match values {
        [] => None,
        _ => Some(Bound(values.iter().copied().map(Value::from).collect())),
    };
    KeyRange::new(bound(lo), bound(hi))
}

fn seeks(key: &Key, range: &KeyRange, shared: usize) -> Vec<String> {
    key.segments(range, shared).iter().map(|segment| key.condition("", segment)).collect()
}

#[test]
fn a_range_of_several_columns_is_one_seek_for_each_prefix() {
    for dialect in DIALECTS {
        let key = key(dialect, "a int NOT NULL, b int NOT NULL", "a, b DESC");
        let wide = range(&[Some(1), Some(5)], &[Some(3), Some(2)]);
        assert_eq!(seeks(&key, &wide, 0), ["a = :lo1 AND b < :lo2", "a > :lo1 AND a < :hi1", "a = :hi1 AND b >= :hi2"]);
        assert_eq!(wide.parameter(":hi2"), Some(&Value::Int(2)));
        let narrow = range(&[Some(1), Some(5)], &[Some(1), Some(2)]);
        assert_eq!(seeks(&key, &narrow, 1), ["a = :lo1 AND b < :lo2 AND b >= :hi2"]);
        assert_eq!(seeks(&key, &KeyRange::default(), 0), ["1 = 1"]);
    }
}

#[test]
fn nulls_are_at_the_end_where_the_engine_sorts_them() {
    let sqlite = key(Dialect::Sqlite, "a int", "a");
    assert_eq!(seeks(&sqlite, &range(&[], &[Some(5)]), 0), ["a IS NULL", "a <= :hi"]);
    assert_eq!(seeks(&sqlite, &range(&[None], &[]), 0), ["a IS NOT NULL"]);
    let postgres = key(Dialect::Postgres, "a int", "a");
    assert_eq!(seeks(&postgres, &range(&[Some(5)], &[None]), 0), ["a > :lo", "a IS NULL"]);
    assert!(seeks(&postgres, &range(&[None], &[]), 0).is_empty());
}

#[test]
fn a_row_is_identified_only_by_a_key_without_nulls() {
    let row_key = |dialect, columns: &str| {
        let catalog = MemoryCatalog::new(dialect, &format!("CREATE TABLE t ({columns})"));
        Key::of_rows(&catalog.tables()[0]).map(|key| key.to_string())
    };
    assert_eq!(row_key(Dialect::Sqlite, "a text PRIMARY KEY").unwrap(), "rowid");
    assert_eq!(row_key(Dialect::Postgres, "a int NOT NULL UNIQUE, b int PRIMARY KEY").unwrap(), "b");
    assert_eq!(row_key(Dialect::Postgres, "a int UNIQUE"), None);
}
