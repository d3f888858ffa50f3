//! A value as the database holds it, with its type and every byte.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::quote;

/// Values are stored in checkpoints, so the variants' names are part of the state format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Null,
    Int(i64),
    /// The bits of the number, so that no round trip through text can change it.
    Real(u64),
    /// Not always UTF-8: SQLite stores whatever it is given.
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

impl Value {
    /// The integer that this is, or that its text spells.
    pub fn int(&self) -> Option<i64> {
        match self {
            Self::Int(int) => Some(*int),
            _ => self.text()?.parse().ok(),
        }
    }

    /// The text that this is, with any bytes that are not UTF-8 replaced.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Text(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
            _ => None,
        }
    }

    pub fn hex(bytes: &[u8]) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl From<i64> for Value {
    fn from(int: i64) -> Self {
        Self::Int(int)
    }
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::from(count as u64)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.as_bytes().to_vec())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into_bytes())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, T::into)
    }
}

/// Writes the value as one of SQLite's literals.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Int(int) => write!(f, "{int}"),
            Self::Real(bits) => f.write_str(&format!("{:?}", f64::from_bits(*bits)).replace("inf", "9e999")),
            Self::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) if !text.contains(char::is_control) => f.write_str(&quote::string(text)),
                _ => write!(f, "(x'{}' || '')", Self::hex(bytes)),
            },
            Self::Blob(bytes) => write!(f, "x'{}'", Self::hex(bytes)),
        }
    }
}
