//! Cuts a block into statements.

use super::lexer::{Kind, Token};
use crate::base::span::Span;
use crate::dialect::Dialect;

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
    /// That of a PostgreSQL rule has them inside parentheses.
    fn inside_body(self, words: &[Token]) -> bool {
        if self.is_postgres() && creates_rule(words) {
            let count = |symbol: &str| words.iter().filter(|word| word.is(symbol)).count();
            return count("(") > count(")");
        }
        let has_body = words.first().is_some_and(|first| first.is("CREATE"))
            && match self {
                Self::Sqlite => words[1..]
                    .iter()
                    .find(|word| !word.is_any(&["TEMP", "TEMPORARY"]))
                    .is_some_and(|word| word.is("TRIGGER")),
                Self::Postgres => words.windows(2).any(|pair| pair[0].is("BEGIN") && pair[1].is("ATOMIC")),
            };
        has_body && !matches!(words, [.., last, end] if last.is_any(&[";", "ATOMIC"]) && end.is("END"))
    }
}

fn creates_rule(words: &[Token]) -> bool {
    let mut words = words.iter().filter(|word| !word.is_any(&["OR", "REPLACE"]));
    words.next().is_some_and(|word| word.is("CREATE")) && words.next().is_some_and(|word| word.is("RULE"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_trigger_is_one_statement() {
        let trigger = "CREATE TRIGGER t AFTER DELETE ON a BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; DELETE FROM b; END";
        let text = format!("SELECT ';'; -- first\n{trigger};;\n-- third\nVACUUM -- done");
        let found: Vec<_> =
            crate::dialect::Dialect::Sqlite.statements(&text).iter().map(|span| span.of(&text)).collect();
        assert_eq!(found, ["SELECT ';'", trigger, "-- third\nVACUUM"]);
    }

    #[test]
    fn a_rule_or_an_empty_function_is_one_statement() {
        let rule = "CREATE OR REPLACE RULE r AS ON DELETE TO a DO ALSO (DELETE FROM b; DELETE FROM c)";
        let function = "CREATE PROCEDURE p() BEGIN ATOMIC END";
        let text = format!("{rule}; {function}; CALL p()");
        let found: Vec<_> =
            crate::dialect::Dialect::Postgres.statements(&text).iter().map(|span| span.of(&text)).collect();
        assert_eq!(found, [rule, function, "CALL p()"]);
    }
}
