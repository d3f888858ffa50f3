//! Converts between rusqlite's values and rowmill's.

use rowmill_compiler::base::value::Value;
use rusqlite::types::ValueRef;

/// A value as rusqlite binds it, with nothing copied.
pub fn as_value_ref(value: &Value) -> ValueRef<'_> {
    match value {
        Value::Null => ValueRef::Null,
        Value::Int(int) => ValueRef::Integer(*int),
        Value::Real(bits) => ValueRef::Real(f64::from_bits(*bits)),
        Value::Text(bytes) => ValueRef::Text(bytes),
        Value::Blob(bytes) => ValueRef::Blob(bytes),
    }
}

/// A copy of a value that rusqlite has read.
pub fn to_value(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(int) => Value::Int(int),
        ValueRef::Real(real) => Value::Real(real.to_bits()),
        ValueRef::Text(bytes) => Value::Text(bytes.to_vec()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
    }
}

/// As [`to_value`], but into the last row's buffer where that fits.
pub fn copy_into(target: &mut Value, value: ValueRef) {
    match (target, value) {
        (Value::Text(buffer), ValueRef::Text(bytes)) | (Value::Blob(buffer), ValueRef::Blob(bytes)) => {
            bytes.clone_into(buffer)
        }
        (target, value) => *target = to_value(value),
    }
}
