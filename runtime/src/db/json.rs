//! Database values as JSON and back, with nothing lost on the way.

use std::io::Write;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, Key};
use rowmill_compiler::dialect::Dialect;

use crate::base::{Fault, FaultKind};
use crate::db::ResultColumn;

/// Writes a row as one object. Text that is not UTF-8 is an error, since it could not come back the same.
pub fn write_object(out: &mut Vec<u8>, columns: &[ResultColumn], row: &[Value]) -> Result<(), Fault> {
    out.push(b'{');
    for (index, (column, value)) in columns.iter().zip(row).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_text(out, &column.name);
        out.push(b':');
        write_value(out, &column.type_name, value).ok_or_else(|| {
            FaultKind::Data
                .fault(format!("`{0}` holds text that is not UTF-8; read it as CAST({0} AS BLOB)", column.name))
        })?;
    }
    out.push(b'}');
    Ok(())
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(out, text);
}

/// `ty` is the column's type where values arrive as text. Gives `None` for a value that JSON cannot hold.
fn write_value(out: &mut Vec<u8>, ty: &str, value: &Value) -> Option<()> {
    match value {
        Value::Null => out.extend(b"null"),
        Value::Int(int) => serde_json::to_writer(out, int).ok()?,
        Value::Real(_) => write!(out, "{value}").ok()?,
        Value::Blob(bytes) => write_blob(out, &Value::hex(bytes)),
        Value::Text(bytes) => {
            let text = str::from_utf8(bytes).ok()?;
            match ty {
                // `NaN` and `Infinity` are no numbers to JSON.
                _ if is_numeric(ty) && text.ends_with(|c: char| c.is_ascii_digit()) => out.extend(bytes),
                "boolean" => write!(out, "{}", text == "t").ok()?,
                "bytea" => write_blob(out, text.strip_prefix("\\x")?),
                _ => write_text(out, text),
            }
        }
    }
    Some(())
}

fn is_numeric(ty: &str) -> bool {
    matches!(ty, "smallint" | "integer" | "bigint" | "real" | "double precision" | "numeric")
}

fn write_blob(out: &mut Vec<u8>, hex: &str) {
    // Writing to memory cannot fail.
    let _ = write!(out, r#"{{"$hex":"{hex}"}}"#);
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Blob {
    #[serde(rename = "$hex")]
    hex: String,
}

/// The value to bind for a valid piece of JSON. Absent for a `$hex` that is not one.
pub(crate) fn read_value(dialect: Dialect, json: &str) -> Option<Value> {
    let value = match json.as_bytes()[0] {
        b'n' => Value::Null,
        b't' | b'f' if !dialect.has_boolean_type() => Value::Int((json == "true").into()),
        b'"' => serde_json::from_str::<String>(json).ok()?.into(),
        b'{' if let Ok(Blob { hex }) = serde_json::from_str(json) => Value::Blob(decode_hex(&hex)?),
        b'-' | b'0'..=b'9' => read_number(dialect, json)?,
        // Any other object, an array or a boolean is bound as its text.
        _ => json.into(),
    };
    Some(value)
}

fn read_number(dialect: Dialect, json: &str) -> Option<Value> {
    if json != "-0"
        && let Ok(int) = json.parse()
    {
        return Some(Value::Int(int));
    }
    let real: f64 = json.parse().ok()?;
    // A `numeric` may have more digits than a float, and has no negative zero.
    if dialect.has_exact_decimals() && (format!("{real:?}") != json || json == "-0.0") {
        return Some(json.into());
    }
    Some(Value::Real(real.to_bits()))
}

fn decode_hex(hex: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut bytes = Vec::with_capacity(hex.len() / 2);
    for pair in hex.as_bytes().chunks(2) {
        let &[high, low] = pair else { return None };
        bytes.push((digit(high)? * 16 + digit(low)?) as u8);
    }
    Some(bytes)
}

/// A bound as JSON: the value of a key of one column, or an array for a key of several.
pub fn of_bound(key: &Key, bound: &Bound) -> serde_json::Value {
    let mut values = Vec::new();
    for (part, value) in key.parts.iter().zip(&bound.0) {
        let ty = if key.dialect.returns_values_as_text() { part.column.declared_type.as_str() } else { "" };
        values.push(to_json(ty, value).unwrap_or_else(|| value.to_string().into()));
    }
    if values.len() == 1 { values.remove(0) } else { values.into() }
}

fn to_json(ty: &str, value: &Value) -> Option<serde_json::Value> {
    let mut json = Vec::new();
    write_value(&mut json, ty, value)?;
    serde_json::from_slice(&json).ok()
}
