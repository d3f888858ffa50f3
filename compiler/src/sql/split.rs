//! Cuts a block into statements. A semicolon inside the body of a trigger, a function or a rule does not end one.

use super::lexer::{Token, TokenKind};
use crate::base::span::Span;
use crate::dialect::Dialect;

impl Dialect {
    /// The span of each statement, with the comments above it and without its semicolon.
    pub fn statements(self, text: &str) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut statement = OpenStatement::default();
        let mut is_on_line_of_semicolon = false;
        for token in self.tokens(text) {
            match token.kind {
                TokenKind::Space if token.text.contains('\n') => is_on_line_of_semicolon = false,
                TokenKind::Space => {}
                // Such a comment is about the statement before it.
                TokenKind::Comment if is_on_line_of_semicolon => {}
                TokenKind::Comment => statement.add(token),
                _ if token.is(";") && !self.is_inside_body(&statement.tokens) => {
                    spans.extend(std::mem::take(&mut statement).span());
                    is_on_line_of_semicolon = true;
                }
                _ => {
                    statement.add(token);
                    is_on_line_of_semicolon = false;
                }
            }
        }
        spans.extend(statement.span());
        spans
    }

    /// Whether a semicolon after these tokens belongs to the body of what they create.
    fn is_inside_body(self, tokens: &[Token]) -> bool {
        let Some((first, rest)) = tokens.split_first() else { return false };
        match self {
            Self::Sqlite => first.is("CREATE") && is_trigger(rest) && !ends_body(tokens),
            Self::Postgres if creates_rule(tokens) => has_open_parenthesis(tokens),
            Self::Postgres => first.is("CREATE") && has_atomic_body(tokens) && !ends_body(tokens),
        }
    }
}

/// A statement whose end has not been met yet.
#[derive(Default)]
struct OpenStatement<'a> {
    /// The offset of its first token, or of a comment above that.
    start: Option<usize>,
    /// Its tokens so far, without comments.
    tokens: Vec<Token<'a>>,
}

impl<'a> OpenStatement<'a> {
    fn add(&mut self, token: Token<'a>) {
        self.start.get_or_insert(token.span.start);
        if token.kind != TokenKind::Comment {
            self.tokens.push(token);
        }
    }

    /// Absent if the statement is empty.
    fn span(&self) -> Option<Span> {
        Some(Span::new(self.start?, self.tokens.last()?.span.end))
    }
}

fn is_trigger(after_create: &[Token]) -> bool {
    let object = after_create.iter().find(|token| !token.is_any(&["TEMP", "TEMPORARY"]));
    object.is_some_and(|object| object.is("TRIGGER"))
}

fn has_atomic_body(tokens: &[Token]) -> bool {
    tokens.windows(2).any(|pair| pair[0].is("BEGIN") && pair[1].is("ATOMIC"))
}

/// A body ends at `; END`, or at `ATOMIC END` if it is empty. Any other `END` is that of a `CASE`.
fn ends_body(tokens: &[Token]) -> bool {
    matches!(tokens, [.., last, end] if last.is_any(&[";", "ATOMIC"]) && end.is("END"))
}

fn creates_rule(tokens: &[Token]) -> bool {
    let mut words = tokens.iter().filter(|word| !word.is_any(&["OR", "REPLACE"]));
    words.next().is_some_and(|word| word.is("CREATE")) && words.next().is_some_and(|word| word.is("RULE"))
}

fn has_open_parenthesis(tokens: &[Token]) -> bool {
    let count = |symbol: &str| tokens.iter().filter(|token| token.is(symbol)).count();
    count("(") > count(")")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn begin_opens_a_body_only_in_a_create() {
        for dialect in [Dialect::Sqlite, Dialect::Postgres] {
            let text = "BEGIN; /* on the same line */ CREATE TABLE trigger (a int);\n/* above */ END;\n-- nothing";
            let found: Vec<_> = dialect.statements(text).iter().map(|span| span.of(text)).collect();
            assert_eq!(found, ["BEGIN", "CREATE TABLE trigger (a int)", "/* above */ END"]);
        }
    }

    #[test]
    fn a_trigger_is_one_statement() {
        let trigger = "CREATE TRIGGER t AFTER DELETE ON a BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; DELETE FROM b; END";
        let text = format!("SELECT ';'; -- first\n{trigger};;\n-- third\nVACUUM -- done");
        let found: Vec<_> = Dialect::Sqlite.statements(&text).iter().map(|span| span.of(&text)).collect();
        assert_eq!(found, ["SELECT ';'", trigger, "-- third\nVACUUM"]);
    }

    #[test]
    fn a_rule_or_an_empty_function_is_one_statement() {
        let rule = "CREATE OR REPLACE RULE r AS ON DELETE TO a DO ALSO (DELETE FROM b; DELETE FROM c)";
        let function = "CREATE PROCEDURE p() BEGIN ATOMIC END";
        let text = format!("{rule}; {function}; CALL p()");
        let found: Vec<_> = Dialect::Postgres.statements(&text).iter().map(|span| span.of(&text)).collect();
        assert_eq!(found, [rule, function, "CALL p()"]);
    }
}
