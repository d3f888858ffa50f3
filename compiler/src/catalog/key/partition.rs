//! One partition of a PostgreSQL table, to which a key range can be confined.

use serde::{Deserialize, Serialize};

use crate::catalog::Table;
use crate::dialect::Dialect;
use crate::sql::lexer::{Token, TokenKind};

/// The words with which the server prints the bounds of a range or a list.
const KEYWORDS: [&str; 10] = ["AND", "OR", "NOT", "IS", "NULL", "ANY", "ALL", "ARRAY", "TRUE", "FALSE"];
/// The words that go on the name of a type, as in `timestamp with time zone`.
const TYPE_WORDS: [&str; 6] = ["WITH", "WITHOUT", "TIME", "ZONE", "VARYING", "PRECISION"];

/// It is stored with a chunk as JSON, so it is part of the state format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// For people. Rows are found by the condition, so partitions may be attached, split or dropped under a run.
    pub name: String,
    /// True of its rows, as the server prints that.
    pub condition: String,
}

impl Partition {
    /// Several as one. There must be at least one.
    pub fn together(partitions: &[&Self]) -> Self {
        let [first, .., last] = partitions else { return partitions[0].clone() };
        let conditions: Vec<_> = partitions.iter().map(|partition| format!("({})", partition.condition)).collect();
        Self { name: format!("{} to {}", first.name, last.name), condition: conditions.join(" OR ") }
    }

    /// The condition, with a prefix before each column.
    pub(super) fn condition_with(&self, prefix: &str) -> String {
        let mut text = self.condition.clone();
        for column in self.columns().iter().rev() {
            text.insert_str(column.span.start, prefix);
        }
        format!("({text})")
    }

    /// Whether the condition only compares the table's partitioning columns with constants. The server leaves other
    /// partitions out only for such a one, and no other is taken from the records into a statement.
    pub fn is_plain(&self, table: &Table) -> bool {
        let mut depth = 0;
        for token in Dialect::Postgres.tokens(&self.condition) {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            if depth < 0 || token.is(";") || matches!(token.kind, TokenKind::Comment | TokenKind::Parameter) {
                return false;
            }
        }
        let is_partitioning_column = |token: &Token| {
            let name = Dialect::Postgres.name(*token);
            let is_called = self.condition[token.span.end..].trim_start().starts_with(['(', '.']);
            !is_called && table.partitioned_by.contains(&name) && table.column(&name).is_some()
        };
        depth == 0 && self.columns().iter().all(is_partitioning_column)
    }

    /// The names that are neither keywords nor those of types.
    fn columns(&self) -> Vec<Token<'_>> {
        let mut columns = Vec::new();
        let mut expects_type = false;
        let mut follows_type = false;
        for token in Dialect::Postgres.tokens(&self.condition).filter(|token| !token.is_blank()) {
            let is_name = matches!(token.kind, TokenKind::Word | TokenKind::Quoted) && !token.is_any(&KEYWORDS);
            let is_type = is_name && (expects_type || (follows_type && token.is_any(&TYPE_WORDS)));
            if is_name && !is_type {
                columns.push(token);
            }
            expects_type = token.is("::") || (follows_type && token.is("."));
            follows_type = is_type || token.is(")");
        }
        columns
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Column;

    fn partition(condition: &str) -> Partition {
        Partition { name: String::new(), condition: condition.to_owned() }
    }

    #[test]
    fn only_columns_get_the_prefix() {
        let condition =
            r#"(date IS NOT NULL) AND (date < 'date'::timestamp(3) with time zone) OR ("A" = 'x'::my.date)"#;
        assert_eq!(
            partition(condition).condition_with("t."),
            r#"((t.date IS NOT NULL) AND (t.date < 'date'::timestamp(3) with time zone) OR (t."A" = 'x'::my.date))"#
        );
    }

    #[test]
    fn anything_but_comparisons_of_the_partitioning_columns_is_not_plain() {
        let columns = ["day", "other"].map(|name| Column { name: name.to_owned(), ..Column::default() }).into();
        let table = Table { columns, partitioned_by: vec!["day".to_owned()], ..Table::default() };
        assert!(partition("(day = ANY (ARRAY['a'::text, 'b'::text]))").is_plain(&table));
        for condition in
            ["other = 1", "day(1)", "day = 1) OR (true", "day = 1; DROP TABLE day", "day = 1::int UNION SELECT 1"]
        {
            assert!(!partition(condition).is_plain(&table), "{condition}");
        }
    }
}
