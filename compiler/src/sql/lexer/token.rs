//! One token of SQL.

use crate::base::span::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Space,
    Comment,
    /// A keyword or a bare name.
    Word,
    /// A name in quotes, brackets or backticks.
    Quoted,
    String,
    Blob,
    Number,
    /// `?1`, `:name`, `@name` or `$name`.
    Parameter,
    Symbol,
    /// A template tag: `{{ … }}`, `{% … %}` or `{# … #}`.
    Tag,
    /// A string, name, comment or tag that runs to the end of the text.
    Unclosed,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub span: Span,
}

impl Token<'_> {
    /// Whether this is the keyword or symbol, in any letter case.
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Symbol) && self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// Whether this is white space or a comment.
    pub fn is_blank(&self) -> bool {
        matches!(self.kind, TokenKind::Space | TokenKind::Comment)
    }

    /// Whether this is a keyword or a name, in quotes or not.
    pub(crate) fn is_identifier(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Quoted)
    }

    /// Whether this can be a name. SQLite takes a string for one where nothing else fits.
    pub fn is_name(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Quoted | TokenKind::String)
    }
}
