//! What the rule refuses, and what it lets through.

use super::*;
use crate::catalog::memory::MemoryCatalog;
use crate::dialect::Dialect;

/// `label` is virtual, and `by_price` is the only index that depends on the version.
const SCHEMA: &str = "
    CREATE TABLE t (
        id INTEGER PRIMARY KEY, n INT, price REAL, email TEXT, at DATETIME, amount DECIMAL, loose, bytes BLOB,
        label TEXT AS (price * 2)
    );
    CREATE INDEX by_email ON t (lower(email) DESC);
    CREATE INDEX by_price ON t (round(price, 2) DESC)";

fn catalog() -> MemoryCatalog {
    MemoryCatalog::new(Dialect::Sqlite, SCHEMA)
}

fn tokens(sql: &str) -> Vec<Token<'_>> {
    Dialect::Sqlite.significant_tokens(sql)
}

fn stability(expression: &str) -> Option<Instability> {
    let catalog = catalog();
    let table = catalog.table(&TableName::bare("t")).unwrap();
    let definition = TableDefinition::of(&table.definition);
    StabilityCheck::new(&catalog, &table, &definition).tokens(&tokens(expression)).err()
}

#[test]
fn what_is_the_same_in_every_version_passes() {
    for expression in [
        "lower(t.email) COLLATE NOCASE",
        "n * 2 + id % 7",
        "price * 1.055 - -amount / 1e3",
        "price BETWEEN 0.01 AND '99.99' AND n NOT IN (1, 2) OR email IS NOT NULL",
        "id || '-' || substr(email, n, 3)",
        "email NOT LIKE '%@%' ESCAPE '!'",
        "CASE WHEN price > 0 THEN email ELSE 'none' END || ''",
        "CAST(price * 100 AS INTEGER) || CAST(email AS VARCHAR(10))",
        "date(n, 'unixepoch', 'start of month') || substr(at, 1, 7) || strftime('%H', n, 'unixepoch', '+1 day')",
        "printf('%05d%% %s', price, email)",
        "email IS NULL OR json_valid(email)",
        "loose > 0.5 AND length(bytes) = 16",
    ] {
        assert_eq!(stability(expression), None, "{expression}");
    }
}

#[test]
fn a_conversion_between_floats_and_text_does_not() {
    for expression in [
        "price || ''",
        "CAST(amount AS TEXT)",
        "length(n)",
        "lower(loose)",
        "email = id / 2.0",
        "label",
        "1 + price || ''",
    ] {
        assert_eq!(stability(expression), Some(Instability::FloatToText), "{expression}");
    }
    for expression in
        ["CAST(email AS REAL)", "email + 0", "abs(substr(email, 2))", "price < email", "price = '0.002877'"]
    {
        assert_eq!(stability(expression), Some(Instability::TextToFloat), "{expression}");
    }
    assert_eq!(stability("price * 0.002877"), Some(Instability::Number("0.002877".to_owned())));
}

#[test]
fn nor_does_a_function_that_has_changed_or_is_not_known() {
    for (expression, name) in [
        ("round(price, 2)", "round"),
        ("printf('%.2f', n)", "printf"),
        ("printf('%d %s', n, price)", "printf"),
        ("email ->> '$.price'", "->>"),
        ("json_valid(email)", "json_valid"),
        ("email IS NOT NULL OR json_valid(email)", "json_valid"),
        ("date(price)", "date"),
        ("date(at)", "date"),
        ("strftime('%Y-%m', at)", "strftime"),
        ("unixepoch(at)", "unixepoch"),
        ("datetime(at, 'subsec')", "datetime"),
        ("strftime('%f', at)", "strftime"),
        ("email REGEXP 'a'", "regexp"),
        ("bytes LIKE 'a%'", "like"),
        ("log10(price)", "log10"),
        ("concat(email, email)", "concat"),
    ] {
        assert_eq!(stability(expression), Some(Instability::Function(name.to_owned())), "{expression}");
    }
    assert_eq!(stability(&format!("{}n{}", "(".repeat(500), ")".repeat(500))), Some(Instability::Unreadable));
}

#[test]
fn ddl_is_judged_by_what_it_computes() {
    let object = |sql: &str| find_in_schema_change(&catalog(), &tokens(sql)).map(|unstable| unstable.name);
    for sql in
        ["CREATE UNIQUE INDEX main.\"by_price\" ON t (round(price, 2))", "REINDEX", "REINDEX main.t", "REINDEX binary"]
    {
        assert_eq!(object(sql).unwrap(), "index `by_price`", "{sql}");
    }
    assert_eq!(object("ALTER TABLE main.t ADD x CHECK (round(price) > 0)").unwrap(), "its CHECK");
    for sql in [
        "CREATE INDEX by_email ON t (lower(email))",
        "REINDEX by_email",
        "ALTER TABLE t ADD x CHECK (price > 0)",
        "DROP INDEX by_price",
        "VACUUM",
    ] {
        assert_eq!(object(sql), None, "{sql}");
    }
}
