//! Reads the clauses of a statement into a [`tree`](super::tree). What it cannot read is an error, never a guess.
//!
//! This is a parser by recursive descent. `outliner` is its cursor, and each other file has one part of the grammar.

mod change;
mod expression;
mod from;
mod merge;
mod outliner;
mod postgres;
mod select;
#[cfg(test)]
mod tests;
mod writing_with;

pub use self::outliner::Unreadable;
pub(crate) use self::outliner::{Outlined, Outliner};
use super::Sql;
use super::tree::{Expr, Merge, Statement, WithPart};
use crate::base::span::Span;

/// The outline of the statement that fills a part of some SQL.
pub fn statement(sql: &Sql, part: Span) -> Outlined<Statement> {
    let mut outliner = Outliner::of_part(sql.dialect, &sql.text, part);
    let statement = outliner.statement()?;
    outliner.expect_end()?;
    Ok(statement)
}

/// The outline of a `MERGE`. Absent for any other statement.
pub fn merge(sql: &Sql) -> Option<Outlined<Merge>> {
    let mut outliner = Outliner::new(sql.dialect, &sql.text);
    let ctes = outliner.ctes().ok()?;
    if outliner.next_is(&["MERGE"]) { Some(outliner.merge(&ctes)) } else { None }
}

/// The parts of a statement whose `WITH` changes rows. There are none for any other statement.
pub fn writing_with(sql: &Sql, part: Span) -> Outlined<Vec<WithPart>> {
    Outliner::of_part(sql.dialect, &sql.text, part).writing_with()
}

/// The outline of SQL that is one expression.
pub fn expression(sql: &Sql) -> Outlined<Expr> {
    let mut outliner = Outliner::new(sql.dialect, &sql.text);
    let expr = outliner.expr()?;
    outliner.expect_end()?;
    Ok(expr)
}
