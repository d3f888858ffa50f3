//! Refuses a setting of PostgreSQL's that a script only makes as it runs. A shell would keep it for the later statements, but each
//! step has connections of its own, and is compiled for the settings that the text shows.

use std::collections::BTreeSet;

use super::forms;
use super::parts::Part;
use crate::analyse::called_code;
use crate::base::diagnostic::Diagnostic;
use crate::base::span::Span;
use crate::catalog::Catalog;
use crate::dialect::Dialect;
use crate::sql::lexer::Token;
use crate::sql::parentheses::Parentheses;
use crate::sql::set_statement::SetStatement;
use crate::sql::{Sql, mentions, plpgsql};

/// Checks a part that others follow.
pub(super) fn check(catalog: &dyn Catalog, part: &Part) -> Result<(), Diagnostic> {
    for statement in part.statements.iter().filter(|statement| statement.sql.dialect.has_set_statement()) {
        let sql = &statement.sql;
        let tokens = sql.tokens();
        if mentions::starts_with(&tokens, &["ALTER", "DATABASE"]) && tokens.iter().any(|token| token.is("SET")) {
            let error =
                Diagnostic::error("this would change the settings of the connections that run the later statements");
            return Err(error
                .at(statement.first_line())
                .help("move it to the end of the script, or to a script of its own"));
        }
        let sets_something = !forms::is_ddl(sql)
            && (calls_set_config(&tokens) || called_code::bodies(catalog, sql).iter().any(|body| leaves_setting(body)));
        if sets_something {
            let error =
                Diagnostic::error("this changes a setting as it runs, which the later statements would not have");
            return Err(error.at(statement.first_line()).help(
                "if they need it, write a `SET` of its own with the value spelt out, or put BEGIN and COMMIT around the rest of the script\n\
                 if they do not, use `SET LOCAL`, or give `set_config` the last argument `true`",
            ));
        }
    }
    Ok(())
}

/// Whether a body changes a setting beyond its transaction, and does not put it back.
fn leaves_setting(body: &str) -> bool {
    let mut changed = BTreeSet::new();
    for piece in plpgsql::pieces(body) {
        let text = piece.statement().unwrap_or_else(|| piece.string_values().join(" unknown ") + " unknown");
        let sql = Sql::generated(Dialect::Postgres, &text, Span::default());
        match SetStatement::of(&sql) {
            Some(set) if set.is_local => {}
            Some(set) if set.values.is_empty() || set.values == ["origin"] => {
                changed.remove(&set.name);
            }
            Some(set) => {
                changed.insert(set.name);
            }
            None if calls_set_config(&sql.tokens()) => return true,
            None => {}
        }
    }
    !changed.is_empty()
}

/// Whether there is a call whose last argument is not plainly `true`, which would make it local.
fn calls_set_config(tokens: &[Token]) -> bool {
    let is_call = |at: &usize| tokens[*at].is("(") && mentions::follows(tokens, *at, &["set_config"]);
    let is_local = |at: usize| Parentheses::first(&tokens[at..]).inside.last().is_some_and(|last| last.is("true"));
    !(0..tokens.len()).filter(is_call).all(is_local)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_setting_that_outlasts_its_block_counts() {
        for (statements, lasts) in [
            ("SET TIME ZONE 'UTC'", true),
            ("EXECUTE 'SET search_path TO ' || name", true),
            ("PERFORM set_config('a.b', lower(name), false)", true),
            ("PERFORM set_config('a.b', lower(name), true)", false),
            ("EXECUTE format('SET LOCAL ROLE %I', name)", false),
            ("SET a.b = 1; UPDATE t SET n = 1; RESET a.b", false),
        ] {
            assert_eq!(leaves_setting(&format!("BEGIN {statements}; END")), lasts, "{statements}");
        }
    }
}
