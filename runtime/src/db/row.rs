//! Reads a row's values by name, into types. A value of another type is an error, and never a default.

use rowmill_compiler::base::value::Value;

use crate::base::{Fault, FaultKind};

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub columns: &'a [String],
    pub values: &'a [Value],
}

pub trait FromValue: Sized {
    /// Such as "an integer".
    const EXPECTED: &'static str;

    fn from_value(value: &Value) -> Option<Self>;
}

impl Row<'_> {
    pub fn get<T: FromValue>(&self, column: &str) -> Result<T, Fault> {
        match self.columns.iter().position(|name| name == column) {
            Some(index) => self.at(index),
            None => Err(FaultKind::Fatal.fault(format!("there is no column `{column}`"))),
        }
    }

    /// For columns that have no names of their own.
    pub fn at<T: FromValue>(&self, index: usize) -> Result<T, Fault> {
        convert(&self.values[index], &self.columns[index])
    }
}

/// The message leaves the value out, since it may be the user's data.
pub(super) fn convert<T: FromValue>(value: &Value, column: &str) -> Result<T, Fault> {
    T::from_value(value).ok_or_else(|| FaultKind::Fatal.fault(format!("`{column}` is not {}", T::EXPECTED)))
}

impl FromValue for Value {
    const EXPECTED: &'static str = "a value";

    fn from_value(value: &Value) -> Option<Self> {
        Some(value.clone())
    }
}

impl FromValue for i64 {
    const EXPECTED: &'static str = "an integer";

    fn from_value(value: &Value) -> Option<Self> {
        value.int()
    }
}

impl FromValue for u64 {
    const EXPECTED: &'static str = "a count";

    fn from_value(value: &Value) -> Option<Self> {
        value.int()?.try_into().ok()
    }
}

impl FromValue for usize {
    const EXPECTED: &'static str = "a count";

    fn from_value(value: &Value) -> Option<Self> {
        value.int()?.try_into().ok()
    }
}

/// 0 or 1, or PostgreSQL's `f` or `t`.
impl FromValue for bool {
    const EXPECTED: &'static str = "true or false";

    fn from_value(value: &Value) -> Option<Self> {
        match (value.int(), value.text().as_deref()) {
            (Some(0), _) | (_, Some("f")) => Some(false),
            (Some(1), _) | (_, Some("t")) => Some(true),
            _ => None,
        }
    }
}

impl FromValue for String {
    const EXPECTED: &'static str = "text";

    fn from_value(value: &Value) -> Option<Self> {
        value.text()
    }
}

impl<T: FromValue> FromValue for Option<T> {
    const EXPECTED: &'static str = T::EXPECTED;

    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            _ => T::from_value(value).map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get<T: FromValue>(value: Value) -> Result<T, String> {
        let columns = ["other".to_owned(), "wanted".to_owned()];
        Row { columns: &columns, values: &[Value::Int(99), value] }.get("wanted").map_err(|fault| fault.message)
    }

    #[test]
    fn integers_are_read_from_either_engine() {
        assert_eq!(get::<u64>(Value::Int(7)), Ok(7));
        assert_eq!(get::<u64>("7".into()), Ok(7));
        assert_eq!(get::<Option<u64>>(Value::Null), Ok(None));
    }

    #[test]
    fn a_wrong_type_is_an_error() {
        for value in [Value::Null, "seven".into(), Value::Int(-1), Value::Real(7.5_f64.to_bits())] {
            assert_eq!(get::<u64>(value), Err("`wanted` is not a count".to_owned()));
        }
        assert!(get::<Option<u64>>("seven".into()).is_err());
        assert!(get::<String>(Value::Int(7)).is_err());
        assert!(get::<bool>(Value::Int(2)).is_err());
    }

    #[test]
    fn a_missing_column_is_an_error() {
        assert!(Row { columns: &[], values: &[] }.get::<Option<u64>>("wanted").is_err());
    }
}
