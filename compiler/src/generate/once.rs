//! The SQL of a `once` step.

use crate::base::quote::{string, unquote};
use crate::dialect::Dialect;

/// The pragmas whose only effect is their answer.
const CHECKING_PRAGMAS: [&str; 3] = ["foreign_key_check", "integrity_check", "quick_check"];

#[derive(Default)]
pub struct Once {
    pub statements: Vec<String>,
    /// Whether it is a statement of `alter` that keeps no writer waiting while it reads rows.
    pub is_quick: bool,
    /// A lone statement that no transaction can hold.
    pub outside_transaction: bool,
    pub builds_index: Option<BuiltIndex>,
    /// It drops a table that others refer to, so foreign keys are off while it runs. Those of these tables are
    /// checked before it commits.
    pub checked_keys: Option<Vec<String>>,
}

/// The index of a `CREATE INDEX CONCURRENTLY`.
pub struct BuiltIndex {
    pub name: String,
    /// Its table, as the statement spells it.
    pub table: String,
}

/// `PRAGMA incremental_vacuum`, which can be done in parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IncrementalVacuum {
    /// The most pages that it frees.
    pub pages: u64,
}

impl IncrementalVacuum {
    /// Absent for any other statement, and for one that is about an attached file.
    pub fn of(sql: &str) -> Option<Self> {
        let tokens = Dialect::Sqlite.tokens(sql).filter(|token| !token.is_blank());
        let words: Vec<_> = tokens.map(|token| unquote(token.text).to_ascii_lowercase()).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let (["pragma", "incremental_vacuum", argument @ ..]
        | ["pragma", "main", ".", "incremental_vacuum", argument @ ..]) = words.as_slice()
        else {
            return None;
        };
        match argument {
            [] | ["(" | "=", "0", ..] => Some(Self { pages: u64::MAX }),
            ["(", pages, ")"] | ["=", pages] => Some(Self { pages: pages.parse().ok()? }),
            _ => None,
        }
    }

    pub fn statement(self) -> String {
        format!("PRAGMA incremental_vacuum({})", self.pages.min(i32::MAX as u64))
    }
}

impl Once {
    pub fn incremental_vacuum(&self) -> Option<IncrementalVacuum> {
        IncrementalVacuum::of(self.statements.first()?)
    }

    /// The query for the rows of a table in [`checked_keys`](Self::checked_keys) that refer to a row which is gone.
    pub fn broken_references(table: &str) -> String {
        format!("SELECT * FROM pragma_foreign_key_check({})", string(table))
    }

    /// Whether a statement is a pragma such as `integrity_check`, whose findings must fail the step.
    pub fn is_checking_pragma(dialect: Dialect, sql: &str) -> bool {
        let mut words = dialect.tokens(sql).filter(|token| !token.is_blank());
        let is_check = |name: &str| CHECKING_PRAGMAS.iter().any(|pragma| pragma.eq_ignore_ascii_case(name));
        words.next().is_some_and(|first| first.is("PRAGMA")) && words.take(3).any(|word| is_check(&unquote(word.text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_incremental_vacuum_keeps_its_number_of_pages() {
        let pages = |sql| IncrementalVacuum::of(sql).map(|vacuum| vacuum.pages);
        assert_eq!(pages("pragma main.Incremental_Vacuum (20)"), Some(20));
        assert_eq!(pages("PRAGMA incremental_vacuum = 0"), Some(u64::MAX));
        assert_eq!(pages("PRAGMA other.incremental_vacuum"), None);
    }
}
