//! A value that one statement computes once would be computed anew by every batch.

use super::{Facts, Rule};
use crate::diagnostic::Diagnostic;
use crate::sql::Sql;
use crate::sql::ddl::{self, Kinded};
use crate::sql::lexer::Token;

pub fn check(facts: &Facts) -> Option<Diagnostic> {
    let refusal = Rule::Volatile.refuse(*facts.effects.volatile.first()?, "this has one value for a whole statement");
    let help =
        "to pick rows at random use `filter once { … }`; else save the value to a table in an earlier `once` step";
    Some(refusal.label("each batch would get another").help(help))
}

/// In a `once` step, a count or an id that none of its own statements has set would be that of rowmill's records.
pub fn in_one_go(statements: &[Sql]) -> Option<Diagnostic> {
    let mut has_written = false;
    statements.iter().filter(|sql| matches!(ddl::classify(sql), Kinded::Rows)).find_map(|sql| {
        let is_unset =
            |name: &Token| name.is("total_changes") || (!has_written && name.is_any(&["changes", "last_insert_rowid"]));
        let span = sql
            .tokens()
            .windows(2)
            .find(|call| is_unset(&call[0]) && call[1].is("("))
            .map(|call| sql.locate(call[0].span));
        has_written = true;
        let refusal = Rule::Volatile.refuse(span?, "this is about the connection, and each step has its own");
        Some(refusal.help("put it into one step with the statement that it is about"))
    })
}
