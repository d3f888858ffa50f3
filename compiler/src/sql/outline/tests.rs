//! The outlines of statements in both dialects.

use super::*;
use crate::dialect::Dialect;
use crate::sql::tables::Tables;
use crate::sql::tree::{Join, OnConflict, span_of};

const DIALECTS: [Dialect; 2] = [Dialect::Sqlite, Dialect::Postgres];

fn outline(dialect: Dialect, text: &str) -> Outlined<Statement> {
    let sql = Sql::generated(dialect, text, Span::default());
    statement(&sql, sql.whole())
}

/// The tables that a statement reads, with spaces between them.
fn tables(dialect: Dialect, text: &str) -> String {
    let statement = outline(dialect, text).unwrap();
    let names: Vec<_> = Tables::of_statement(&statement).items.iter().map(|item| item.span.of(text)).collect();
    names.join(" ")
}

#[test]
fn a_table_is_found_in_any_clause() {
    let text = "WITH w AS (SELECT 1 FROM a) UPDATE t SET n = (SELECT max(n) FROM b) FROM c LEFT JOIN d USING (k)
        WHERE CASE WHEN EXISTS (SELECT 1 FROM e) THEN 1 END = 1";
    for dialect in DIALECTS {
        assert_eq!(tables(dialect, text), "a c d e b");
    }
}

#[test]
fn each_dialect_has_syntax_of_its_own() {
    assert_eq!(tables(Dialect::Sqlite, "SELECT 1 FROM only WHERE k IN lateral"), "only lateral");
    let text = "SELECT ARRAY(TABLE c), x::numeric(5, 2) FROM a, LATERAL (SELECT FROM b) s FETCH FIRST ROW ONLY";
    assert_eq!(tables(Dialect::Postgres, text), "a b c");
    assert!(outline(Dialect::Sqlite, text).is_err());
}

#[test]
fn the_clauses_of_a_change_are_kept_apart() {
    let text = "UPDATE OR IGNORE t SET n = 1 FROM a NATURAL RIGHT JOIN b RETURNING n ORDER BY n LIMIT 1";
    let Ok(Statement::Change(change)) = outline(Dialect::Sqlite, text) else { panic!("not a change") };
    assert_eq!(change.head.of(text), "UPDATE OR IGNORE t");
    assert_eq!(change.on_conflict, Some(OnConflict::Ignore));
    let rows = change.rows().unwrap();
    assert_eq!((rows.order_by.len(), rows.limit.len()), (1, 1));
    assert_eq!(rows.cores[0].from[2].join, Join::Right);
    assert!(text[rows.cores[0].condition_at..].starts_with(" RETURNING"));
}

#[test]
fn a_condition_is_cut_at_each_and_that_must_hold() {
    let text = "a BETWEEN 1 AND 2 AND (b IS NOT DISTINCT FROM c AND d) AND (e OR f AND g)";
    for dialect in DIALECTS {
        let condition = expression(&Sql::generated(dialect, text, Span::default())).unwrap();
        let terms: Vec<_> = condition.conjuncts().into_iter().map(|term| span_of(term).of(text)).collect();
        assert_eq!(terms, ["a BETWEEN 1 AND 2", "b IS NOT DISTINCT FROM c", "d", "e OR f AND g"]);
    }
}

#[test]
fn what_cannot_be_read_is_an_error() {
    let deep = format!("SELECT {}1{}", "(".repeat(200), ")".repeat(200));
    for dialect in DIALECTS {
        assert!(matches!(outline(dialect, "DELETE FROM t WHERE a b"), Err(Unreadable::At(_))));
        assert!(matches!(outline(dialect, &deep), Err(Unreadable::TooDeep(_))));
    }
}
