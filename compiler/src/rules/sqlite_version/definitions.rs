//! Finds the expressions in a `CREATE TABLE` or a `CREATE INDEX` that SQLite has accepted.

use crate::base::quote::unquote;
use crate::dialect::Dialect;
use crate::sql::lexer::Token;
use crate::sql::parentheses::{Parentheses, find_outside_parentheses};

pub type Tokens<'a> = Vec<Token<'a>>;

pub struct TableDefinition<'a> {
    pub generated: Vec<GeneratedColumn<'a>>,
    pub checks: Vec<Tokens<'a>>,
    pub defaults: Vec<ColumnDefault<'a>>,
    pub is_strict: bool,
}

impl<'a> TableDefinition<'a> {
    pub fn of(sql: &'a str) -> Self {
        let tokens = Dialect::Sqlite.significant_tokens(sql);
        let list = Parentheses::first(&tokens);
        Self {
            generated: list.entries().into_iter().filter_map(generated).collect(),
            checks: checks(list.inside),
            defaults: list.entries().into_iter().filter_map(default).collect(),
            is_strict: list.after.iter().any(|token| token.is("STRICT")),
        }
    }
}

pub struct GeneratedColumn<'a> {
    pub name: String,
    pub expression: Tokens<'a>,
    pub is_stored: bool,
}

/// A default that is one literal.
pub struct ColumnDefault<'a> {
    pub column: String,
    pub literal: Token<'a>,
}

pub struct IndexDefinition<'a> {
    /// The expressions that it sorts by, without `ASC` or `DESC`.
    pub keys: Vec<Tokens<'a>>,
    pub condition: Option<Tokens<'a>>,
}

impl<'a> IndexDefinition<'a> {
    pub fn of(sql: &'a str) -> Self {
        let tokens = Dialect::Sqlite.significant_tokens(sql);
        let list = Parentheses::first(&tokens);
        let key = |part: &[Token<'a>]| match part {
            [key @ .., order] if !key.is_empty() && order.is_any(&["ASC", "DESC"]) => key.to_vec(),
            _ => part.to_vec(),
        };
        let condition = match list.after {
            [word, condition @ ..] if word.is("WHERE") => Some(condition.to_vec()),
            _ => None,
        };
        Self { keys: list.entries().into_iter().map(key).collect(), condition }
    }
}

/// What is inside each `CHECK (…)`.
pub fn checks<'a>(tokens: &[Token<'a>]) -> Vec<Tokens<'a>> {
    let starts = (0..tokens.len()).filter(|at| tokens[*at].is("CHECK"));
    starts.map(|at| Parentheses::first(&tokens[at..]).inside.to_vec()).collect()
}

/// `AS` outside any parentheses of a column's definition starts its expression.
fn generated<'a>(column: &[Token<'a>]) -> Option<GeneratedColumn<'a>> {
    let start = find_outside_parentheses(column, "AS")?;
    let list = Parentheses::first(&column[start..]);
    Some(GeneratedColumn {
        name: unquote(column[0].text),
        expression: list.inside.to_vec(),
        is_stored: list.after.first().is_some_and(|word| word.is("STORED")),
    })
}

fn default<'a>(column: &[Token<'a>]) -> Option<ColumnDefault<'a>> {
    let start = find_outside_parentheses(column, "DEFAULT")?;
    let literal = column[start + 1..].iter().find(|token| !token.is_any(&["(", "+", "-"]))?;
    Some(ColumnDefault { column: unquote(column[0].text), literal: *literal })
}
