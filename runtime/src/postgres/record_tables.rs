//! Recognises the tables of the records in a statement. They are in a schema of their own, and belong to the role that
//! logged in, whatever the job's search path and role.

use std::borrow::Cow;

use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::job::undo::BATCHES_PREFIX;
use rowmill_compiler::sql::lexer::TokenKind;

use crate::records::format::{TABLES, VIEWS};
use crate::records::objects::StepTable;

const DIALECT: Dialect = Dialect::Postgres;

/// A statement with `schema` before each table and view of the records, so that no search path can hide them.
pub fn qualified<'a>(sql: &'a str, schema: &str) -> Cow<'a, str> {
    if !sql.contains("rowmill_") {
        return Cow::Borrowed(sql);
    }
    let mut text = String::new();
    let mut follows_dot = false;
    for token in DIALECT.tokens(sql) {
        let name = token.text;
        if !follows_dot && (TABLES.contains(&name) || VIEWS.contains(&name) || StepTable::is_name(name)) {
            text += &format!("{}.", DIALECT.ident(schema));
        }
        text += name;
        if !token.is_blank() {
            follows_dot = token.is(".");
        }
    }
    Cow::Owned(text)
}

/// Whether a statement is about the records, and not about the job's tables. Steps read and write their own tables
/// along with the job's, so the job's role is granted those.
pub fn is_about_records(sql: &str) -> bool {
    let mut words = DIALECT.tokens(sql).filter(|token| token.kind == TokenKind::Word).peekable();
    let is_ddl = words.peek().is_some_and(|first| first.is_any(&["CREATE", "DROP", "ANALYZE"]));
    words.any(|word| {
        TABLES.contains(&word.text)
            || word.text.starts_with(BATCHES_PREFIX)
            || (is_ddl && StepTable::is_name(word.text))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_names_of_the_records_get_their_schema() {
        assert_eq!(
            qualified("CREATE INDEX rowmill_picks_1f_order ON rowmill_picks_1f (k1)", "Own"),
            r#"CREATE INDEX rowmill_picks_1f_order ON "Own".rowmill_picks_1f (k1)"#
        );
        let others = "SELECT 'rowmill_step' FROM rowmill_batch, other . rowmill_step";
        assert_eq!(qualified(others, "own"), others);
    }
}
