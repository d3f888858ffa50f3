//! Puts pieces of SQL side by side. Each piece keeps its own tokens: none runs into its neighbour, and none lands in
//! a comment. Every splice, edit and template goes through [`Dialect::separator`].

use std::borrow::Cow;

use crate::dialect::Dialect;
use crate::sql::lexer::{Token, TokenKind};

impl Dialect {
    /// What must stand between two pieces of SQL, each of which starts and ends with a whole token.
    pub(crate) fn separator(self, before: &str, after: &str) -> &'static str {
        let Some(next) = after.chars().next() else { return "" };
        // Most joins are settled without lexing, which matters where this runs for each row.
        let is_set_apart = before.ends_with([' ', '\n', '(', ',']) || matches!(next, ' ' | '(' | ')' | ',');
        if next == '\n' || (is_set_apart && !before.contains("--")) {
            return "";
        }
        match self.tokens(before).last() {
            Some(last) if last.kind == TokenKind::Comment && last.text.starts_with("--") => "\n",
            Some(last) if could_merge(last, next) => " ",
            _ => "",
        }
    }

    /// The pieces in turn, with a separator wherever one is needed.
    pub(crate) fn joined<S: AsRef<str>>(self, pieces: impl IntoIterator<Item = S>) -> String {
        let mut text = String::new();
        let mut last_start = 0;
        for piece in pieces {
            let piece = piece.as_ref();
            if piece.is_empty() {
                continue;
            }
            text.push_str(self.separator(&text[last_start..], piece));
            last_start = text.len();
            text.push_str(piece);
        }
        text
    }

    /// The SQL with each parameter that `literal` knows written out.
    pub fn with_literals(self, sql: &str, literal: impl Fn(&str) -> Option<String>) -> String {
        let mut pieces = Vec::new();
        let mut copied_up_to = 0;
        for token in self.tokens(sql).filter(|token| token.kind == TokenKind::Parameter) {
            if let Some(literal) = literal(token.text) {
                pieces.push(Cow::Borrowed(&sql[copied_up_to..token.span.start]));
                pieces.push(Cow::Owned(literal));
                copied_up_to = token.span.end;
            }
        }
        pieces.push(Cow::Borrowed(&sql[copied_up_to..]));
        self.joined(pieces)
    }
}

/// Whether either engine might read a token and the character after it as one token, or as the start of a comment.
fn could_merge(last: Token, next: char) -> bool {
    match last.kind {
        TokenKind::Space | TokenKind::Comment | TokenKind::Tag | TokenKind::Unclosed => false,
        TokenKind::Number => is_word_or_quote(next) || next == '.',
        // `U&'…'` is one of PostgreSQL's strings.
        TokenKind::Word if next == '&' => last.is("U"),
        TokenKind::Word | TokenKind::Quoted | TokenKind::String | TokenKind::Blob | TokenKind::Parameter => {
            is_word_or_quote(next)
        }
        TokenKind::Symbol => match last.text {
            "." => next.is_ascii_digit(),
            ":" => is_word_or_quote(next) || next == ':' || next == '=',
            "&" => is_operator(next) || matches!(next, '\'' | '"'),
            "@" | "?" | "`" => is_operator(next) || is_word_or_quote(next),
            symbol => symbol.ends_with(is_operator) && is_operator(next),
        },
    }
}

fn is_word_or_quote(c: char) -> bool {
    c.is_ascii_alphanumeric() || !c.is_ascii() || matches!(c, '_' | '$' | '\'' | '"' | '`')
}

fn is_operator(c: char) -> bool {
    "+-*/<>=~!@#%^&|?".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(dialect: Dialect, text: &str) -> Vec<String> {
        dialect.tokens(text).filter(|token| token.kind != TokenKind::Space).map(|token| token.text.to_owned()).collect()
    }

    #[test]
    fn any_three_pieces_keep_their_tokens() {
        let pieces = "WHERE|é|x|E|1|1.|.5|'a'|\"b\"|x'00'|(|)|,|.|-|+|*|/|<|=|>|@|&|!|-- note|/* note */| |".split('|');
        for dialect in [Dialect::Sqlite, Dialect::Postgres] {
            for first in pieces.clone() {
                for second in pieces.clone() {
                    for third in pieces.clone() {
                        let apart = [first, second, third].map(|piece| tokens(dialect, piece)).concat();
                        assert_eq!(tokens(dialect, &dialect.joined([first, second, third])), apart);
                    }
                }
            }
        }
    }

    #[test]
    fn nothing_is_added_where_nothing_could_merge() {
        let pieces = ["SELECT t.", "\"a\"", "::", "int", " -- why", "\nFROM t WHERE (", "n", "=", "'-- a'", ")"];
        assert_eq!(Dialect::Postgres.joined(pieces), pieces.concat());
    }

    #[test]
    fn a_unicode_string_is_not_made_by_accident() {
        assert_eq!(Dialect::Postgres.joined(["u&", "'1'"]), "u& '1'");
        assert_eq!(Dialect::Postgres.joined(["u", "&'1'"]), "u &'1'");
    }
}
