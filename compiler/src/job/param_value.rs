//! The types of parameters, and their values. A value is checked against its type here, once, whether it came from the
//! job file or from `--set`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Diagnostic;

/// `int`, `[text]` and the like.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ParamType {
    pub scalar: Scalar,
    pub is_list: bool,
}

impl ParamType {
    /// The error for a text that is not a value of this type.
    pub(crate) fn mismatch(self, text: &str) -> Diagnostic {
        let one = match self.scalar {
            Scalar::Int => "a whole number that fits in 64 bits, such as 1_000",
            Scalar::Real => "a number with a decimal point, such as 0.25",
            Scalar::Text => "text in quotes, such as \"north\"",
            Scalar::Bool => "true or false",
            Scalar::Date => "a day of the calendar as YYYY-MM-DD, such as 2024-01-31",
        };
        let help =
            if self.is_list { format!("write [a, b, …], where each is {one}") } else { format!("write {one}") };
        Diagnostic::error(format!("`{text}` does not fit the type `{self}`")).help(help)
    }
}

impl fmt::Display for ParamType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.scalar.name();
        if self.is_list { write!(f, "[{name}]") } else { f.write_str(name) }
    }
}

/// The type of one value, or of each item of a list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Int,
    Real,
    Text,
    Bool,
    Date,
}

impl Scalar {
    pub(crate) const ALL: [Self; 5] = [Self::Int, Self::Real, Self::Text, Self::Bool, Self::Date];

    /// The word for it in a `param` line.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::Real => "real",
            Self::Text => "text",
            Self::Bool => "bool",
            Self::Date => "date",
        }
    }

    /// The value that a text spells, with any quotes already taken off. Absent if it is not of this type.
    pub(crate) fn read(self, text: &str) -> Option<ParamValue> {
        let digits = || text.trim().replace('_', "");
        match self {
            Self::Int => digits().parse().ok().map(ParamValue::Int),
            Self::Real => digits().parse().ok().filter(|real: &f64| real.is_finite()).map(ParamValue::Real),
            Self::Text if text.contains('\0') => None,
            Self::Text => Some(ParamValue::Text(text.to_owned())),
            Self::Bool => text.trim().to_lowercase().parse().ok().map(ParamValue::Bool),
            Self::Date => {
                // Dates are compared as text, so only the one spelling that sorts correctly will do.
                let spelling = text.trim().parse::<jiff::civil::Date>().ok()?.to_string();
                if spelling == text.trim() { Some(ParamValue::Date(spelling)) } else { None }
            }
        }
    }
}

/// A value is stored with its run, so the variants' names are part of the state format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ParamValue {
    Int(i64),
    Real(f64),
    Text(String),
    Bool(bool),
    Date(String),
    List(Vec<ParamValue>),
}

impl fmt::Display for ParamValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(int) => write!(f, "{int}"),
            Self::Real(real) => write!(f, "{real:?}"),
            Self::Text(text) | Self::Date(text) => write!(f, "{text:?}"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::List(items) => write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")),
        }
    }
}
