//! Cuts SQL and template tags into tokens. It never fails: every byte of any text belongs to exactly one token.

mod postgres;
mod scan;
mod token;

pub(crate) use self::scan::is_curly_quote;
pub use self::token::{Token, TokenKind};
use crate::base::diagnostic::Diagnostic;
use crate::base::quote::unquote;
use crate::base::span::Span;
use crate::dialect::Dialect;

/// Why a block of SQL has no closing brace.
#[derive(Debug, PartialEq)]
pub(crate) enum UnclosedBlock {
    /// The string, name, comment or tag at this offset runs to the end of the text.
    OpenToken(usize),
    MissingBrace,
}

impl Dialect {
    /// Every token of a text, with its spaces and comments.
    pub fn tokens(self, text: &str) -> impl Iterator<Item = Token<'_>> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let (before, rest) = text.split_at(start);
            let scanned = match self {
                Self::Sqlite => scan::first_token(rest)?,
                Self::Postgres => postgres::first_token(before, rest).or_else(|| scan::first_token(rest))?,
            };
            let span = Span::new(start, start + scanned.length);
            start = span.end;
            Some(Token { kind: scanned.kind, text: span.of(text), span })
        })
    }

    /// The tokens of part of a text, without spaces and comments. Their spans point into the whole text.
    pub fn significant(self, text: &str, part: Span) -> Vec<Token<'_>> {
        let tokens = self.tokens(part.of(text)).filter(|token| !token.is_blank());
        tokens.map(|token| Token { span: token.span.shifted(part.start), ..token }).collect()
    }

    /// The tokens of a whole text, without spaces and comments.
    pub fn significant_tokens(self, text: &str) -> Vec<Token<'_>> {
        self.tokens(text).filter(|token| !token.is_blank()).collect()
    }

    /// The name that a token spells, as the catalog has it.
    pub(crate) fn name(self, token: Token) -> String {
        if token.kind == TokenKind::Word && self.has_case_sensitive_names() {
            token.text.to_ascii_lowercase()
        } else {
            unquote(token.text)
        }
    }

    /// Every name in a text, as the catalog would spell it. That may be more than it refers to, but never less.
    pub fn names(self, sql: &str) -> Vec<String> {
        self.tokens(sql).filter(Token::is_identifier).map(|token| self.name(token)).collect()
    }

    /// A text with one of rowmill's own names in place of another.
    pub(crate) fn renamed(self, sql: &str, old: &str, new: &str) -> String {
        self.tokens(sql).map(|token| if token.text == old { new } else { token.text }).collect()
    }

    /// The offset of the `}` that closes a block, in the text after its `{`.
    pub(crate) fn block_end(self, text: &str) -> Result<usize, UnclosedBlock> {
        let mut depth = 0_usize;
        for token in self.tokens(text) {
            match (token.kind, token.text) {
                (TokenKind::Unclosed, _) => return Err(UnclosedBlock::OpenToken(token.span.start)),
                (TokenKind::Symbol, "{") => depth += 1,
                (TokenKind::Symbol, "}") if depth == 0 => return Ok(token.span.start),
                (TokenKind::Symbol, "}") => depth -= 1,
                _ => {}
            }
        }
        Err(UnclosedBlock::MissingBrace)
    }
}

/// The error for a character that [`is_curly_quote`].
pub(crate) fn curly_quote() -> Diagnostic {
    Diagnostic::error("this is a curly quote, as word processors type it").help("use the straight ' or \"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_and_comments_are_single_tokens() {
        let text = "0xFE+1e-3 x'0a' 'it''s -- }' \"a\"\"b\" [c d] /* ; */ a->>'b' -- z";
        let found: Vec<_> = Dialect::Sqlite
            .tokens(text)
            .filter(|token| token.kind != TokenKind::Space)
            .map(|token| token.text)
            .collect();
        let wanted =
            ["0xFE", "+", "1e-3", "x'0a'", "'it''s -- }'", "\"a\"\"b\"", "[c d]", "/* ; */", "a", "->>", "'b'", "-- z"];
        assert_eq!(found, wanted);
    }

    #[test]
    fn postgres_has_tokens_of_its_own() {
        let text = r"$a$ ' $$ } $a$ E'\'}' /* /* } */ */ x::int[] y[1:n] j?|k 1*-2 :id";
        let found: Vec<_> = Dialect::Postgres
            .tokens(text)
            .filter(|token| token.kind != TokenKind::Space)
            .map(|token| token.text)
            .collect();
        let wanted = r"$a$ ' $$ } $a$,E'\'}',/* /* } */ */,x,::,int,[,],y,[,1,:,n,],j,?|,k,1,*,-,2,:id";
        assert_eq!(found.join(","), wanted);
    }

    #[test]
    fn a_block_ends_at_the_first_unmatched_brace() {
        assert_eq!(Dialect::Sqlite.block_end("a = '}' AND b = {{ x }}} c }"), Ok(23));
        assert_eq!(Dialect::Sqlite.block_end("-- }\n{# it's #}}"), Ok(15));
        assert_eq!(Dialect::Sqlite.block_end("a = 'b }"), Err(UnclosedBlock::OpenToken(4)));
    }

    #[test]
    fn brackets_hide_no_name_on_postgres() {
        assert_eq!(Dialect::Postgres.names(r#"ARRAY[a, "B"] || $$c$$"#), ["array", "a", "B"]);
        assert_eq!(Dialect::Sqlite.names("[a, b] || c"), ["a, b", "c"]);
    }

    #[test]
    fn every_byte_of_a_text_that_is_cut_short_is_in_one_token() {
        let text = r#"é 1e+5 x'0a' E'\'' $a$ b $a$ "c" [d] /* e */ {{ '}}' }} ->> ‘f’ -- g"#;
        for dialect in [Dialect::Sqlite, Dialect::Postgres] {
            for (end, _) in text.char_indices() {
                assert_eq!(dialect.tokens(&text[..end]).map(|token| token.text).collect::<String>(), text[..end]);
            }
            assert_eq!(dialect.tokens("a /* b").last().map(|token| token.kind), Some(TokenKind::Unclosed));
        }
    }
}
