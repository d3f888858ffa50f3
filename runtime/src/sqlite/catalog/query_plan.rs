//! Finds the scans of whole tables in what `EXPLAIN QUERY PLAN` prints.

use rowmill_compiler::catalog::TableScan;
use rusqlite::{Connection, Result};

struct PlanLine {
    id: i64,
    parent: i64,
    /// Such as `SEARCH main.orders USING INDEX by_day (day>?)`.
    detail: String,
}

/// A statement that has no plan has no scans.
pub fn scans(db: &Connection, sql: &str) -> Vec<TableScan> {
    let plan = plan(db, sql).unwrap_or_default();
    plan.iter().filter_map(|line| scan(line, &plan)).collect()
}

fn plan(db: &Connection, sql: &str) -> Result<Vec<PlanLine>> {
    let mut statement = db.prepare(&format!("EXPLAIN QUERY PLAN {sql}"))?;
    // A raw query leaves the statement's parameters unbound.
    let mut rows = statement.raw_query();
    let mut lines = Vec::new();
    while let Some(row) = rows.next()? {
        lines.push(PlanLine { id: row.get("id")?, parent: row.get("parent")?, detail: row.get("detail")? });
    }
    Ok(lines)
}

fn scan(line: &PlanLine, plan: &[PlanLine]) -> Option<TableScan> {
    let (verb, rest) = line.detail.split_once(' ')?;
    let is_listed = plan.iter().any(|other| other.id == line.parent && other.detail.starts_with("LIST SUBQUERY"));
    let is_scan = match verb {
        "SCAN" => true,
        // An automatic index is built from every row, and the list of an `IN` from every row of its range.
        "SEARCH" => rest.contains("AUTOMATIC") || (is_listed && rest.contains(['<', '>'])),
        _ => false,
    };
    if !is_scan {
        return None;
    }
    let table = rest.split(" USING ").next()?.trim_end_matches(" LEFT-JOIN").trim_end_matches(" EXISTS");
    let without_schema = table.rsplit('.').next()?;
    Some(TableScan { label: without_schema.to_owned(), is_listed })
}
