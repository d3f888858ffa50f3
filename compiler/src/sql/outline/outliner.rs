//! A cursor over tokens. The files beside this one add a method for each part of SQL that it can read.

use crate::base::limits;
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::TableName;
use crate::sql::lexer::{Token, TokenKind};

/// Why some SQL has no outline. It may be valid all the same.
#[derive(Debug)]
pub enum Unreadable {
    /// The token here was not expected.
    At(Span),
    /// The nesting here passes [`limits::SQL_DEPTH`].
    TooDeep(Span),
}

pub(crate) type Outlined<T> = Result<T, Unreadable>;

pub(crate) struct Outliner<'a> {
    pub dialect: Dialect,
    tokens: Vec<Token<'a>>,
    /// How many tokens have been taken.
    position: usize,
    depth: usize,
}

impl<'a> Outliner<'a> {
    pub fn new(dialect: Dialect, text: &'a str) -> Self {
        Self::of_part(dialect, text, Span::new(0, text.len()))
    }

    /// A cursor over part of a text. The spans that it gives point into the whole text.
    pub fn of_part(dialect: Dialect, text: &'a str, part: Span) -> Self {
        Self { dialect, tokens: dialect.significant(text, part), position: 0, depth: 0 }
    }

    /// The tokens that have not been taken.
    pub fn rest(&self) -> &[Token<'a>] {
        &self.tokens[self.position..]
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.peek_nth(0)
    }

    /// The token `n` places after the next one.
    pub fn peek_nth(&self, n: usize) -> Option<Token<'a>> {
        self.tokens.get(self.position + n).copied()
    }

    /// Whether the next token is one of some keywords or symbols.
    pub fn next_is(&self, choices: &[&str]) -> bool {
        self.nth_is(0, choices)
    }

    /// Whether the token `n` places after the next one is one of some keywords or symbols.
    pub fn nth_is(&self, n: usize, choices: &[&str]) -> bool {
        self.peek_nth(n).is_some_and(|token| token.is_any(choices))
    }

    pub fn next_has_kind(&self, kind: TokenKind) -> bool {
        self.peek().is_some_and(|token| token.kind == kind)
    }

    /// The span of the next token, or at the end that of the last.
    pub fn next_span(&self) -> Span {
        self.peek().or(self.tokens.last().copied()).map_or(Span::default(), |token| token.span)
    }

    /// The span of the token just taken.
    pub fn last_span(&self) -> Span {
        self.tokens[..self.position].last().map_or(Span::default(), |token| token.span)
    }

    pub fn take(&mut self) -> Outlined<Token<'a>> {
        let token = self.peek().ok_or_else(|| self.unexpected())?;
        self.position += 1;
        Ok(token)
    }

    /// Takes a phrase such as `ORDER BY` if all of it comes next, and says whether it did.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let is_next = phrase.split(' ').enumerate().all(|(n, word)| self.nth_is(n, &[word]));
        if is_next {
            self.position += phrase.split(' ').count();
        }
        is_next
    }

    /// Takes the first of some phrases that comes next, and says whether there was one.
    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Outlined<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn expect_end(&self) -> Outlined<()> {
        if self.peek().is_none() { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Takes every token up to and including a keyword or a symbol.
    pub fn skip_past(&mut self, word: &str) -> Outlined<()> {
        while !self.take()?.is(word) {}
        Ok(())
    }

    /// The error for the next token.
    pub fn unexpected(&self) -> Unreadable {
        Unreadable::At(self.next_span())
    }

    /// Reads one level deeper. Every recursion goes through here, so that no SQL can overflow the stack.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Outlined<T>) -> Outlined<T> {
        if self.depth >= limits::SQL_DEPTH {
            return Err(Unreadable::TooDeep(self.next_span()));
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    /// One or more entries with commas between them.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Outlined<T>) -> Outlined<Vec<T>> {
        let mut list = vec![read(self)?];
        while self.eat(",") {
            list.push(read(self)?);
        }
        Ok(list)
    }

    /// What follows a phrase, if the phrase comes next.
    pub fn clause<T>(&mut self, phrase: &str, read: impl FnOnce(&mut Self) -> Outlined<T>) -> Outlined<Option<T>> {
        if self.eat(phrase) { read(self).map(Some) } else { Ok(None) }
    }

    /// The list that follows a phrase. It is empty if the phrase does not come next.
    pub fn list_clause<T>(&mut self, phrase: &str, read: impl FnMut(&mut Self) -> Outlined<T>) -> Outlined<Vec<T>> {
        if self.eat(phrase) { self.list(read) } else { Ok(Vec::new()) }
    }

    pub fn name(&mut self) -> Outlined<String> {
        if !self.peek().is_some_and(|token| token.is_name()) {
            return Err(self.unexpected());
        }
        Ok(self.dialect.name(self.take()?))
    }

    /// `(a, b)`, or nothing.
    pub fn column_list(&mut self) -> Outlined<Vec<String>> {
        if !self.eat("(") {
            return Ok(Vec::new());
        }
        let names = self.list(Self::name)?;
        self.expect(")")?;
        Ok(names)
    }

    pub fn table_name(&mut self) -> Outlined<TableName> {
        let start = self.next_span();
        let first = self.name()?;
        Ok(match self.clause(".", Self::name)? {
            Some(name) => TableName { schema: Some(first), name, span: start.to(self.last_span()) },
            None => TableName { schema: None, name: first, span: start },
        })
    }

    /// Takes the `ONLY` that may stand before a table.
    pub fn skip_only(&mut self) {
        if self.dialect.has_only_before_table() {
            self.eat("ONLY");
        }
    }
}
