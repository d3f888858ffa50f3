//! Compares two texts of SQL by their tokens, so that a change of layout alone does not count as a change to a job.

use super::lexer::{Token, TokenKind};
use crate::base::quote::unquote;
use crate::dialect::Dialect;

impl Dialect {
    /// Whether two texts differ only in comments, layout, letter case, quoting of names and closing semicolons.
    pub fn same_tokens(self, one: &str, other: &str) -> bool {
        self.normal_tokens(one) == self.normal_tokens(other)
    }

    fn normal_tokens(self, text: &str) -> Vec<String> {
        let mut spellings: Vec<String> = Vec::new();
        for token in self.tokens(text).filter(|token| !token.is_blank()) {
            let follows_semicolon = spellings.last().is_some_and(|last| last == ";");
            if follows_semicolon && token.is_any(&[";", "}"]) {
                spellings.pop();
            }
            spellings.push(self.normal_spelling(token));
        }
        spellings
    }

    /// A name keeps its quotes if it needs them: `"null"` is a column and `null` is not.
    fn normal_spelling(self, token: Token) -> String {
        match token.kind {
            TokenKind::String => token.text.to_owned(),
            TokenKind::Quoted if self.has_case_sensitive_names() => self.ident(&unquote(token.text)),
            TokenKind::Quoted => self.ident(&unquote(token.text)).to_ascii_lowercase(),
            _ => token.text.to_ascii_lowercase(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same_tokens(one: &str, other: &str) -> bool {
        Dialect::Sqlite.same_tokens(one, other)
    }

    #[test]
    fn layout_is_not_a_change_but_the_inside_of_a_string_is() {
        assert!(same_tokens("once { UPDATE t SET a='x' }", "once {\n update \"T\" -- all\n set a = 'x';\n}"));
        assert!(!same_tokens("SELECT 'x'", "SELECT 'X'"));
        assert!(!same_tokens("SELECT null", "SELECT \"null\""));
    }

    #[test]
    fn the_case_of_a_quoted_name_counts_on_postgres() {
        assert!(Dialect::Postgres.same_tokens("TABLE Orders", "TABLE \"orders\""));
        assert!(!Dialect::Postgres.same_tokens("TABLE Orders", "TABLE \"Orders\""));
        assert!(!Dialect::Postgres.same_tokens("TABLE \"ORDERS\"", "TABLE \"Orders\""));
    }
}
