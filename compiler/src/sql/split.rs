//! Cuts a block into statements.

use super::Dialect;
use super::lexer::{Kind, Token};
use crate::diagnostic::Span;

impl Dialect {
    /// The span of each statement, with the comments above it and without its semicolon.
    pub fn statements(self, text: &str) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut start = None;
        let mut words: Vec<Token> = Vec::new();
        // A comment after a semicolon, on the same line, is about the statement before it.
        let mut trailing = false;
        for token in self.tokens(text) {
            match token.kind {
                Kind::Space => trailing &= !token.text.contains('\n'),
                Kind::Comment if trailing => {}
                Kind::Comment => start = start.or(Some(token.span.start)),
                _ if token.is(";") && !self.inside_body(&words) => {
                    spans.extend(start.zip(words.last()).map(|(start, last)| Span::new(start, last.span.end)));
                    (start, trailing) = (None, true);
                    words.clear();
                }
                _ => {
                    (start, trailing) = (start.or(Some(token.span.start)), false);
                    words.push(token);
                }
            }
        }
        spans.extend(start.zip(words.last()).map(|(start, last)| Span::new(start, last.span.end)));
        spans
    }

    /// The body of a SQLite trigger, or of a PostgreSQL function, holds semicolons of its own and ends at `; END`.
    fn inside_body(self, words: &[Token]) -> bool {
        let has_body = words.first().is_some_and(|first| first.is("CREATE"))
            && match self {
                Self::Sqlite => words[1..]
                    .iter()
                    .find(|word| !word.is_any(&["TEMP", "TEMPORARY"]))
                    .is_some_and(|word| word.is("TRIGGER")),
                Self::Postgres => words.windows(2).any(|pair| pair[0].is("BEGIN") && pair[1].is("ATOMIC")),
            };
        has_body && !matches!(words, [.., semicolon, end] if semicolon.is(";") && end.is("END"))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_trigger_is_one_statement() {
        let trigger = "CREATE TRIGGER t AFTER DELETE ON a BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; DELETE FROM b; END";
        let text = format!("SELECT ';'; -- first\n{trigger};;\n-- third\nVACUUM -- done");
        let found: Vec<_> = super::Dialect::Sqlite.statements(&text).iter().map(|span| span.of(&text)).collect();
        assert_eq!(found, ["SELECT ';'", trigger, "-- third\nVACUUM"]);
    }
}
