//! A cursor over tokens. The files beside this one add a method for each part of SQL that it can read.

use crate::base::limits;
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::lexer::{Kind, Token};
use crate::sql::tree::TableName;

#[derive(Debug)]
pub enum Unreadable {
    At(Span),
    TooDeep(Span),
}

pub(crate) type Outlined<T> = Result<T, Unreadable>;

pub(crate) struct Outliner<'a> {
    pub dialect: Dialect,
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: usize,
}

impl<'a> Outliner<'a> {
    pub fn new(dialect: Dialect, text: &'a str, part: Span) -> Self {
        Self { dialect, tokens: dialect.significant(text, part), at: 0, depth: 0 }
    }

    pub fn whole<T>(mut self, read: fn(&mut Self) -> Outlined<T>) -> Outlined<T> {
        let value = read(&mut self)?;
        if self.peek().is_some() { Err(self.stuck()) } else { Ok(value) }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.ahead(0)
    }

    pub fn ahead(&self, by: usize) -> Option<Token<'a>> {
        self.tokens.get(self.at + by).copied()
    }

    pub fn sees(&self, words: &[&str]) -> bool {
        self.peek().is_some_and(|token| token.is_any(words))
    }

    pub fn take(&mut self) -> Outlined<Token<'a>> {
        let token = self.peek().ok_or_else(|| self.stuck())?;
        self.at += 1;
        Ok(token)
    }

    /// Takes the words, if they all come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let found = words.split(' ').enumerate().all(|(by, word)| self.ahead(by).is_some_and(|token| token.is(word)));
        if found {
            self.at += words.split(' ').count();
        }
        found
    }

    pub fn eat_in_postgres(&mut self, words: &str) -> bool {
        self.dialect.is_postgres() && self.eat(words)
    }

    pub fn expect(&mut self, words: &str) -> Outlined<()> {
        if self.eat(words) { Ok(()) } else { Err(self.stuck()) }
    }

    pub fn stuck(&self) -> Unreadable {
        Unreadable::At(self.here())
    }

    /// The span of the next token, or else of the last.
    pub fn here(&self) -> Span {
        self.peek().or(self.tokens.last().copied()).map_or(Span::default(), |token| token.span)
    }

    /// The span of the token just taken.
    pub fn last(&self) -> Span {
        self.at.checked_sub(1).map_or(Span::default(), |last| self.tokens[last].span)
    }

    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Outlined<T>) -> Outlined<T> {
        if self.depth >= limits::SQL_DEPTH {
            return Err(Unreadable::TooDeep(self.here()));
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    pub fn commas<T>(&mut self, mut read: impl FnMut(&mut Self) -> Outlined<T>) -> Outlined<Vec<T>> {
        let mut list = vec![read(self)?];
        while self.eat(",") {
            list.push(read(self)?);
        }
        Ok(list)
    }

    pub fn after<T>(&mut self, words: &str, read: impl FnOnce(&mut Self) -> Outlined<T>) -> Outlined<Option<T>> {
        self.eat(words).then(|| read(self)).transpose()
    }

    pub fn name(&mut self) -> Outlined<String> {
        if !self.peek().is_some_and(|token| token.is_name()) {
            return Err(self.stuck());
        }
        Ok(self.dialect.name(self.take()?))
    }

    /// `(a, b)`, or nothing.
    pub fn names(&mut self) -> Outlined<Vec<String>> {
        let Some(names) = self.after("(", |this| this.commas(Self::name))? else { return Ok(Vec::new()) };
        self.expect(")")?;
        Ok(names)
    }

    pub fn table_name(&mut self) -> Outlined<TableName> {
        let start = self.here();
        let first = self.name()?;
        Ok(match self.after(".", Self::name)? {
            Some(name) => TableName { schema: Some(first), name, span: start.to(self.last()) },
            None => TableName { schema: None, name: first, span: start },
        })
    }

    pub fn sees_query(&self) -> bool {
        self.sees(&["SELECT", "VALUES", "WITH", "TABLE"])
    }

    pub fn sees_kind(&self, kind: Kind) -> bool {
        self.peek().is_some_and(|token| token.kind == kind)
    }
}
