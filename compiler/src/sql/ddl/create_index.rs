//! The parts of a `CREATE INDEX`.

use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::TableName;
use crate::sql::outline::{Outlined, Outliner};
use crate::sql::parentheses::{Parentheses, find_outside_parentheses, span_of};

pub(crate) struct CreateIndex {
    pub is_unique: bool,
    pub is_optional: bool,
    pub name: Option<TableName>,
    /// Whether it has PostgreSQL's `ON ONLY`.
    pub is_only: bool,
    pub table: TableName,
    /// All that follows the table's name.
    pub body: Span,
    /// What it sorts by, each without its direction.
    pub terms: Vec<Span>,
    /// That after `WHERE`.
    pub condition: Option<Span>,
}

impl CreateIndex {
    /// Absent for any other statement.
    pub fn of(dialect: Dialect, sql: &str) -> Option<Self> {
        Self::read(&mut Outliner::new(dialect, sql)).ok()
    }

    fn read(cursor: &mut Outliner) -> Outlined<Self> {
        cursor.expect("CREATE")?;
        let is_unique = cursor.eat("UNIQUE");
        cursor.expect("INDEX")?;
        if cursor.dialect.has_concurrent_ddl() {
            cursor.eat("CONCURRENTLY");
        }
        let is_optional = cursor.eat("IF NOT EXISTS");
        let name = if cursor.next_is(&["ON"]) { None } else { Some(cursor.table_name()?) };
        cursor.expect("ON")?;
        let is_only = cursor.dialect.has_only_before_table() && cursor.eat("ONLY");
        let table = cursor.table_name()?;
        let list = Parentheses::first(cursor.rest());
        let terms = list.entries().into_iter().map(|term| match term {
            [value @ .., direction] if !value.is_empty() && direction.is_any(&["ASC", "DESC"]) => span_of(value),
            _ => span_of(term),
        });
        let condition = find_outside_parentheses(list.after, "WHERE").map(|at| span_of(&list.after[at + 1..]));
        Ok(Self {
            is_unique,
            is_optional,
            name,
            is_only,
            table,
            body: span_of(cursor.rest()),
            terms: terms.collect(),
            condition,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_lose_their_directions() {
        let sql = "CREATE UNIQUE INDEX IF NOT EXISTS i ON t (max(a, b) DESC, c COLLATE NOCASE) WHERE d -- why";
        let index = CreateIndex::of(Dialect::Sqlite, sql).unwrap();
        let terms: Vec<_> = index.terms.iter().map(|term| term.of(sql)).collect();
        assert_eq!(terms, ["max(a, b)", "c COLLATE NOCASE"]);
        assert_eq!(index.condition.unwrap().of(sql), "d");
    }

    #[test]
    fn an_index_need_have_no_name() {
        let sql = "CREATE INDEX CONCURRENTLY ON ONLY s.t USING gin (a)";
        let index = CreateIndex::of(Dialect::Postgres, sql).unwrap();
        assert!(index.name.is_none() && index.is_only);
        assert_eq!(index.body.of(sql), "USING gin (a)");
    }
}
