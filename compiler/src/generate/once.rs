//! The SQL of a `once` step.

use crate::base::quote::{string, unquote};
use crate::dialect::Dialect;

/// The pragmas whose only effect is their answer.
const CHECKING_PRAGMAS: [&str; 3] = ["foreign_key_check", "integrity_check", "quick_check"];

#[derive(Default)]
pub struct Once {
    pub statements: Vec<String>,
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

impl Once {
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
