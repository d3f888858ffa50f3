//! Finds the expressions in a `CREATE TABLE` or a `CREATE INDEX` that SQLite has accepted.

use crate::base::quote::unquote;
use crate::base::span::Span;
use crate::dialect::Dialect;
use crate::sql::lexer::Token;

pub type Tokens<'a> = Vec<Token<'a>>;

pub struct TableDefinition<'a> {
    pub generated: Vec<Generated<'a>>,
    pub checks: Vec<Tokens<'a>>,
    /// Each column whose default is one literal, with that literal.
    pub defaults: Vec<(String, Token<'a>)>,
    pub is_strict: bool,
}

pub struct Generated<'a> {
    pub name: String,
    pub expression: Tokens<'a>,
    pub is_stored: bool,
}

pub struct IndexDefinition<'a> {
    /// Without `ASC` or `DESC`.
    pub keys: Vec<Tokens<'a>>,
    pub condition: Option<Tokens<'a>>,
}

impl<'a> TableDefinition<'a> {
    pub fn of(sql: &'a str) -> Self {
        let tokens = tokens(sql);
        let group = Group::first(&tokens);
        Self {
            generated: between_commas(group.inside).into_iter().filter_map(generated).collect(),
            checks: checks(group.inside),
            defaults: between_commas(group.inside).into_iter().filter_map(default).collect(),
            is_strict: group.after.iter().any(|token| token.is("STRICT")),
        }
    }
}

impl<'a> IndexDefinition<'a> {
    pub fn of(sql: &'a str) -> Self {
        let tokens = tokens(sql);
        let group = Group::first(&tokens);
        let key = |part: &[Token<'a>]| match part {
            [key @ .., order] if !key.is_empty() && order.is_any(&["ASC", "DESC"]) => key.to_vec(),
            _ => part.to_vec(),
        };
        let condition = match group.after {
            [word, condition @ ..] if word.is("WHERE") => Some(condition.to_vec()),
            _ => None,
        };
        Self { keys: between_commas(group.inside).into_iter().map(key).collect(), condition }
    }
}

/// What is inside each `CHECK (…)`.
pub fn checks<'a>(tokens: &[Token<'a>]) -> Vec<Tokens<'a>> {
    let starts = (0..tokens.len()).filter(|at| tokens[*at].is("CHECK"));
    starts.map(|at| Group::first(&tokens[at..]).inside.to_vec()).collect()
}

fn tokens(sql: &str) -> Tokens<'_> {
    Dialect::Sqlite.significant_tokens(sql)
}

/// `AS` outside any parentheses of a column's definition starts its expression.
fn generated<'a>(column: &[Token<'a>]) -> Option<Generated<'a>> {
    let start = *outside_parentheses(column, "AS").first()?;
    let group = Group::first(&column[start..]);
    Some(Generated {
        name: unquote(column[0].text),
        expression: group.inside.to_vec(),
        is_stored: group.after.first().is_some_and(|word| word.is("STORED")),
    })
}

fn default<'a>(column: &[Token<'a>]) -> Option<(String, Token<'a>)> {
    let start = *outside_parentheses(column, "DEFAULT").first()?;
    let literal = column[start + 1..].iter().find(|token| !token.is_any(&["(", "+", "-"]))?;
    Some((unquote(column[0].text), *literal))
}

struct Group<'t, 'a> {
    inside: &'t [Token<'a>],
    after: &'t [Token<'a>],
}

impl<'t, 'a> Group<'t, 'a> {
    /// The first pair of parentheses. With none, both parts are empty.
    fn first(tokens: &'t [Token<'a>]) -> Self {
        let rest = tokens.iter().position(|token| token.is("(")).map_or(&[][..], |open| &tokens[open + 1..]);
        match outside_parentheses(rest, ")").first() {
            Some(close) => Self { inside: &rest[..*close], after: &rest[close + 1..] },
            None => Self { inside: rest, after: &[] },
        }
    }
}

fn between_commas<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut parts = Vec::new();
    let mut start = 0;
    for comma in outside_parentheses(tokens, ",") {
        parts.push(&tokens[start..comma]);
        start = comma + 1;
    }
    if start < tokens.len() {
        parts.push(&tokens[start..]);
    }
    parts
}

/// The places of a word or a symbol.
fn outside_parentheses(tokens: &[Token], word: &str) -> Vec<usize> {
    let mut places = Vec::new();
    let mut depth = 0;
    for (place, token) in tokens.iter().enumerate() {
        if depth == 0 && token.is(word) {
            places.push(place);
        }
        if token.is("(") {
            depth += 1;
        } else if token.is(")") {
            depth -= 1;
        }
    }
    places
}
