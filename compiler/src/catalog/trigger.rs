//! What runs by itself when a table is written: SQLite's triggers, and PostgreSQL's triggers and rules.

use std::sync::Arc;

use super::function::Function;
use crate::dialect::Dialect;

/// A trigger of SQLite's.
#[derive(Clone, Debug)]
pub struct Trigger {
    pub name: String,
    /// Its `CREATE TRIGGER`.
    pub sql: String,
}

impl Trigger {
    pub(crate) fn fires_on_delete(&self) -> bool {
        Dialect::Sqlite.tokens(&self.sql).take_while(|token| !token.is("ON")).any(|token| token.is("DELETE"))
    }
}

/// A trigger or a rule of PostgreSQL's.
#[derive(Clone, Debug)]
pub struct Routine {
    pub name: String,
    pub is_rule: bool,
    /// The function that a trigger runs, or a rule's actions as a function.
    pub function: Arc<Function>,
    pub arguments: Vec<String>,
    /// Its `WHEN`.
    pub condition: Option<String>,
    pub is_per_statement: bool,
    /// Whether it has `REFERENCING`, and so sees all the rows of its statement.
    pub has_transition_table: bool,
    /// Whether it runs before the row is written, and so can change it.
    pub is_before: bool,
    pub on_insert: bool,
    pub on_update: bool,
    /// The columns of `UPDATE OF`, if any.
    pub update_of: Vec<String>,
    pub on_delete: bool,
    pub on_truncate: bool,
}

impl Routine {
    /// Its name for a message, such as "trigger `audit`".
    pub(crate) fn describe(&self) -> String {
        format!("{} `{}`", if self.is_rule { "rule" } else { "trigger" }, self.name)
    }
}
