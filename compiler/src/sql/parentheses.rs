//! Cuts a list of tokens at its parentheses and commas, for DDL that the engine has already accepted.

use super::lexer::Token;
use crate::base::span::Span;

/// The first pair of parentheses in some tokens.
pub struct Parentheses<'t, 'a> {
    pub inside: &'t [Token<'a>],
    pub after: &'t [Token<'a>],
}

impl<'t, 'a> Parentheses<'t, 'a> {
    /// If the tokens have no parentheses, both parts are empty.
    pub fn first(tokens: &'t [Token<'a>]) -> Self {
        let Some(open) = tokens.iter().position(|token| token.is("(")) else { return Self { inside: &[], after: &[] } };
        let rest = &tokens[open + 1..];
        match find_outside_parentheses(rest, ")") {
            Some(close) => Self { inside: &rest[..close], after: &rest[close + 1..] },
            None => Self { inside: rest, after: &[] },
        }
    }

    /// The entries of the list inside, without the commas between them.
    pub fn entries(&self) -> Vec<&'t [Token<'a>]> {
        split_at_commas(self.inside)
    }
}

/// The entries of a list, without the commas between them.
pub fn split_at_commas<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut entries = Vec::new();
    let mut rest = tokens;
    while let Some(comma) = find_outside_parentheses(rest, ",") {
        entries.push(&rest[..comma]);
        rest = &rest[comma + 1..];
    }
    if !rest.is_empty() {
        entries.push(rest);
    }
    entries
}

/// From the first of some tokens to the last.
pub fn span_of(tokens: &[Token]) -> Span {
    tokens.first().zip(tokens.last()).map_or(Span::default(), |(first, last)| first.span.to(last.span))
}

/// The position of the first token that is a keyword or a symbol, and that no parentheses or brackets enclose.
pub fn find_outside_parentheses(tokens: &[Token], word: &str) -> Option<usize> {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate() {
        if depth == 0 && token.is(word) {
            return Some(at);
        }
        if token.is_any(&["(", "["]) {
            depth += 1;
        } else if token.is_any(&[")", "]"]) {
            depth -= 1;
        }
    }
    None
}
