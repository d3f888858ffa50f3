//! What an expression may evaluate to, and which conversions of that depend on the version of SQLite.

use std::fmt;

use crate::catalog::Affinity;

/// What an expression may evaluate to if every version agrees on it, or else why they may not.
pub type Stability = Result<PossibleValues, Instability>;

/// Why two versions may give an expression different values.
#[derive(Clone, Debug, PartialEq)]
pub enum Instability {
    Respelled,
    FloatToText,
    TextToFloat,
    Number(String),
    Function(String),
    Unreadable,
}

impl fmt::Display for Instability {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Respelled => f.write_str("is a number or a truth value in a column of text"),
            Self::FloatToText => f.write_str("makes text of what may be a float"),
            Self::TextToFloat => f.write_str("reads text as a number that may be a float"),
            Self::Number(number) => write!(f, "has the number {number}, whose last bit depends on the version"),
            Self::Function(name) => write!(f, "uses `{name}`, whose answer there depends on the version"),
            Self::Unreadable => f.write_str("has an expression that rowmill cannot read"),
        }
    }
}

/// What a value may be, besides NULL or an integer.
#[derive(Clone, Copy, Default)]
pub struct PossibleValues {
    pub floats: bool,
    /// It is meant to be an integer, but nothing keeps a float out.
    pub unexpected_floats: bool,
    /// Text that could start with a fraction.
    pub text: bool,
    pub blobs: bool,
    pub is_never_null: bool,
    /// The affinity of a column or a `CAST`, which a comparison applies to its other side.
    pub affinity: Option<Affinity>,
}

impl PossibleValues {
    pub fn integers() -> Self {
        Self::default()
    }

    pub fn floats() -> Self {
        Self { floats: true, ..Self::default() }
    }

    pub fn text() -> Self {
        Self { text: true, ..Self::default() }
    }

    /// What a value may be that is one of several.
    pub fn any_of(values: &[Self]) -> Self {
        Self {
            floats: values.iter().any(|value| value.floats),
            unexpected_floats: values.iter().any(|value| value.unexpected_floats),
            text: values.iter().any(|value| value.text),
            blobs: values.iter().any(|value| value.blobs),
            ..Self::default()
        }
    }

    /// Checks a conversion of these values to text.
    pub fn read_as_text(self) -> Result<(), Instability> {
        if self.floats || self.unexpected_floats { Err(Instability::FloatToText) } else { Ok(()) }
    }

    /// Checks a conversion of these values to a number.
    pub fn read_as_number(self) -> Result<(), Instability> {
        if self.text { Err(Instability::TextToFloat) } else { Ok(()) }
    }

    /// The result of an operation that reads these values as text and gives text.
    pub fn to_text(self) -> Stability {
        self.read_as_text()?;
        Ok(Self::text())
    }

    /// The result of an operation that reads these values as numbers and gives a float.
    pub fn to_float(self) -> Stability {
        self.read_as_number()?;
        Ok(Self::floats())
    }

    /// The result of an operation that reads these values as numbers, and gives a float only from a float.
    pub fn to_number(self) -> Stability {
        self.read_as_number()?;
        Ok(self)
    }

    /// Checks the conversion that this side of a comparison causes in the other.
    pub fn compare_with(self, other: Self) -> Result<(), Instability> {
        let is_numeric = |value: Self| value.affinity.is_some_and(Affinity::is_numeric);
        if is_numeric(self) && self.floats && !is_numeric(other) {
            return other.read_as_number();
        }
        if self.affinity == Some(Affinity::Text) && other.affinity.is_none() {
            return other.read_as_text();
        }
        Ok(())
    }
}
