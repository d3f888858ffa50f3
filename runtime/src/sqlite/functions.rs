//! The functions that the `sqlite3` shell has and the bundled library lacks, and rowmill's own digest.
//! They are Rust, so that no build setting can take them away from an installed binary.

use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

const ROUNDING: [(&str, Unary); 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];
const LOGARITHMS: [(&str, Unary); 4] =
    [("ln", f64::ln), ("log", f64::log10), ("log10", f64::log10), ("log2", f64::log2)];
const UNARY: [(&str, Unary); 16] = [
    ("exp", f64::exp),
    ("sqrt", f64::sqrt),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("tan", f64::tan),
    ("asin", f64::asin),
    ("acos", f64::acos),
    ("atan", f64::atan),
    ("sinh", f64::sinh),
    ("cosh", f64::cosh),
    ("tanh", f64::tanh),
    ("asinh", f64::asinh),
    ("acosh", f64::acosh),
    ("atanh", f64::atanh),
    ("radians", f64::to_radians),
    ("degrees", f64::to_degrees),
];
const BINARY: [(&str, Binary); 5] = [
    ("pow", f64::powf),
    ("power", f64::powf),
    ("atan2", f64::atan2),
    ("mod", |x, y| x % y),
    ("log", |base, x| if base > 1.0 && x > 0.0 { x.ln() / base.ln() } else { f64::NAN }),
];

/// SQLite turns a NaN into NULL, which is also its answer to an argument that is no number.
pub fn register(db: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    for (name, round) in ROUNDING {
        db.create_scalar_function(name, 1, flags, move |call| {
            Ok(integer(call.get_raw(0)).map_or_else(|| Value::Real(round(real(call, 0))), Value::Integer))
        })?;
    }
    for (name, logarithm) in LOGARITHMS {
        db.create_scalar_function(name, 1, flags, move |call| {
            Ok(Some(real(call, 0)).filter(|x| *x > 0.0).map(logarithm))
        })?;
    }
    for (name, function) in UNARY {
        db.create_scalar_function(name, 1, flags, move |call| Ok(function(real(call, 0))))?;
    }
    for (name, function) in BINARY {
        db.create_scalar_function(name, 2, flags, move |call| {
            Ok(Some((real(call, 0), real(call, 1)))
                .filter(|(x, y)| !x.is_nan() && !y.is_nan())
                .map(|(x, y)| function(x, y)))
        })?;
    }
    db.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))?;
    db.create_scalar_function("regexp", 2, flags, |call| regexp(call))?;
    db.create_scalar_function("rowmill_digest", -1, flags, |call| {
        Ok((0..call.len()).map(|index| call.get_raw(index)).fold(0, digest) as i64)
    })
}

fn integer(value: ValueRef) -> Option<i64> {
    value.as_i64().ok().or_else(|| value.as_str().ok()?.trim().parse().ok())
}

fn real(call: &Context, index: usize) -> f64 {
    match call.get_raw(index) {
        ValueRef::Integer(int) => int as f64,
        ValueRef::Real(real) => real,
        // Rust would also read "inf" and "nan".
        text => text
            .as_str()
            .ok()
            .filter(|text| text.contains(|c: char| c.is_ascii_digit()))
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or(f64::NAN),
    }
}

fn regexp(call: &Context) -> Result<Option<bool>> {
    let text = |value: ValueRef| match value {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes.to_vec(),
        number => super::handle::own(number).to_string().into_bytes(),
    };
    if call.get_raw(0) == ValueRef::Null || call.get_raw(1) == ValueRef::Null {
        return Ok(None);
    }
    let pattern = call.get_or_create_aux(0, |pattern| {
        regex::bytes::Regex::new(&ascii_classes(&String::from_utf8_lossy(&text(pattern))))
    })?;
    Ok(Some(
        call.get_raw(1)
            .as_bytes()
            .map_or_else(|_| pattern.is_match(&text(call.get_raw(1))), |bytes| pattern.is_match(bytes)),
    ))
}

/// In the shell's REGEXP, `\w`, `\d`, `\s` and `\b` know only ASCII, and `.` matches a line's end too.
fn ascii_classes(pattern: &str) -> String {
    let mut result = "(?s)".to_owned();
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            Some('b') => result += r"(?-u:\b)",
            Some(class @ ('w' | 'd' | 's' | 'W' | 'D' | 'S')) => {
                let name = [('w', "word"), ('d', "digit")]
                    .iter()
                    .find(|(letter, _)| class.eq_ignore_ascii_case(letter))
                    .map_or("space", |(_, name)| name);
                result += &format!("[[:{}{name}:]]", if class.is_ascii_uppercase() { "^" } else { "" });
            }
            escaped => result.extend([c].into_iter().chain(escaped)),
        }
    }
    result
}

/// Digests are stored, so this is part of the state format.
fn digest(so_far: u64, value: ValueRef) -> u64 {
    match value {
        ValueRef::Null => xxh3_64_with_seed(&[], so_far),
        ValueRef::Integer(int) => xxh3_64_with_seed(&int.to_le_bytes(), so_far ^ 1),
        ValueRef::Real(real) => xxh3_64_with_seed(&real.to_le_bytes(), so_far ^ 2),
        ValueRef::Text(bytes) => xxh3_64_with_seed(bytes, so_far ^ 3),
        ValueRef::Blob(bytes) => xxh3_64_with_seed(bytes, so_far ^ 4),
    }
}
