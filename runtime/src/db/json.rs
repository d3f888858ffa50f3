//! Database values as JSON and back, with nothing lost on the way.

use std::io::Write;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, Key, Part};
use rowmill_compiler::dialect::Dialect;

use crate::base::{Fault, FaultKind};
use crate::db::ResultColumn;

/// A row as one object. Text that is not UTF-8 is an error, since it could not come back the same.
pub fn write_object(out: &mut Vec<u8>, headings: &[ResultColumn], row: &[Value]) -> Result<(), Fault> {
    out.push(b'{');
    for (index, (heading, value)) in headings.iter().zip(row).enumerate() {
        out.extend((index > 0).then_some(b','));
        write_text(out, &heading.name);
        out.push(b':');
        write_value(out, &heading.type_name, value).ok_or_else(|| {
            FaultKind::Data
                .fault(format!("`{0}` holds text that is not UTF-8; read it as CAST({0} AS BLOB)", heading.name))
        })?;
    }
    out.push(b'}');
    Ok(())
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(out, text);
}

fn write_value(out: &mut Vec<u8>, type_name: &str, value: &Value) -> Option<()> {
    match value {
        Value::Null => out.extend(b"null"),
        Value::Int(int) => serde_json::to_writer(out, int).ok()?,
        Value::Real(_) => write!(out, "{value}").ok()?,
        Value::Blob(bytes) => write!(out, r#"{{"$hex":"{}"}}"#, Value::hex(bytes)).ok()?,
        Value::Text(bytes) => match (type_name, str::from_utf8(bytes).ok()?) {
            ("smallint" | "integer" | "bigint" | "real" | "double precision" | "numeric", number)
                if number.ends_with(|c: char| c.is_ascii_digit()) =>
            {
                out.extend(bytes)
            }
            ("boolean", flag) => write!(out, "{}", flag == "t").ok()?,
            ("bytea", text) => write!(out, r#"{{"$hex":"{}"}}"#, text.strip_prefix("\\x")?).ok()?,
            (_, text) => write_text(out, text),
        },
    }
    Some(())
}

/// The value to bind for a valid piece of JSON. Absent for a `$hex` that is not one.
pub(crate) fn read_value(dialect: Dialect, json: &str) -> Option<Value> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Blob {
        #[serde(rename = "$hex")]
        hex: String,
    }
    Some(match json.as_bytes()[0] {
        b'n' => Value::Null,
        b't' | b'f' if !dialect.is_postgres() => Value::Int((json == "true").into()),
        b'"' => serde_json::from_str::<String>(json).ok()?.into(),
        b'{' if let Ok(Blob { hex }) = serde_json::from_str(json) => {
            let byte = |pair: &[u8]| {
                Some(char::from(pair[0]).to_digit(16)? as u8 * 16 + char::from(*pair.get(1)?).to_digit(16)? as u8)
            };
            Value::Blob(hex.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?)
        }
        b'-' | b'0'..=b'9' => match (json.parse(), json.parse::<f64>().ok()?) {
            (Ok(int), _) if json != "-0" => Value::Int(int),
            // A `numeric` may have more digits than a float, and has no negative zero.
            (_, real) if dialect.is_postgres() && (format!("{real:?}") != json || json == "-0.0") => json.into(),
            (_, real) => Value::Real(real.to_bits()),
        },
        _ => json.into(),
    })
}

/// A key of one column is its value, and one of several is an array.
pub fn of_bound(key: &Key, bound: &Bound) -> serde_json::Value {
    let value = |(part, value): (&Part, &Value)| {
        let mut json = Vec::new();
        let type_name = if key.dialect.is_postgres() { part.column.declared_type.as_str() } else { "" };
        write_value(&mut json, type_name, value)
            .and_then(|()| serde_json::from_slice(&json).ok())
            .unwrap_or_else(|| value.to_string().into())
    };
    let mut values: Vec<_> = key.parts.iter().zip(&bound.0).map(value).collect();
    if values.len() == 1 { values.remove(0) } else { values.into() }
}
