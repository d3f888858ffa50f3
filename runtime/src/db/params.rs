//! The values of a statement's parameters.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::distribution::is_route_parameter;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::sql::lexer::{Token, TokenKind};

pub trait Params {
    /// `name` starts with its colon.
    fn get(&self, name: &str) -> Option<&Value>;
}

/// `:lo1`, `:hi1` and so on.
impl Params for KeyRange {
    fn get(&self, name: &str) -> Option<&Value> {
        self.parameter(name)
    }
}

/// `:1`, `:2` and so on.
impl Params for Vec<Value> {
    fn get(&self, name: &str) -> Option<&Value> {
        let number: usize = name[1..].parse().ok()?;
        self.as_slice().get(number.checked_sub(1)?)
    }
}

/// The ends of a range, and `:keys1`, `:keys2` and so on, for [`Key::unnested`](rowmill_compiler::catalog::key::Key::unnested).
pub struct RangeAndKeys<'a> {
    range: &'a KeyRange,
    /// The text of an array for each part of the key.
    arrays: Vec<Value>,
}

impl<'a> RangeAndKeys<'a> {
    pub fn new(range: &'a KeyRange, keys: &[Bound]) -> Self {
        let parts = keys.first().map_or(0, |key| key.0.len());
        Self { range, arrays: (0..parts).map(|part| array(keys.iter().map(|key| &key.0[part]))).collect() }
    }
}

impl Params for RangeAndKeys<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        match name.strip_prefix(":keys") {
            // As an array, it has no elements.
            Some(_) if self.arrays.is_empty() => Some(&Value::Null),
            Some(number) => self.arrays.as_slice().get(number.parse::<usize>().ok()?.checked_sub(1)?),
            None => self.range.parameter(name),
        }
    }
}

/// Whether a token is a parameter that a pipe's program gives the value of, and not one of rowmill's own.
pub fn is_field(token: &Token) -> bool {
    token.kind == TokenKind::Parameter && token.text != ":now" && !is_route_parameter(token.text)
}

/// The text of a PostgreSQL array. Its server gives all values as text.
pub fn array<'v>(values: impl Iterator<Item = &'v Value>) -> Value {
    let mut text = b"{".to_vec();
    for value in values {
        if text.len() > 1 {
            text.push(b',');
        }
        let Value::Text(bytes) = value else {
            text.extend(value.to_string().bytes());
            continue;
        };
        text.push(b'"');
        for &byte in bytes {
            if byte == b'"' || byte == b'\\' {
                text.push(b'\\');
            }
            text.push(byte);
        }
        text.push(b'"');
    }
    text.push(b'}');
    Value::Text(text)
}

/// The values of `:1`, `:2` and so on, from anything that converts to a [`Value`].
macro_rules! params {
    ($($value:expr),* $(,)?) => { &Vec::<rowmill_compiler::base::value::Value>::from([$($value.into()),*]) };
}
pub(crate) use params;
