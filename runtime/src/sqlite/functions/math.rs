//! SQLite's math functions, for a library that was built without them, as the bundled one is.

use rusqlite::functions::Context;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Result};

use super::PURE;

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

#[cfg(feature = "bundled-sqlite")]
pub fn unary_names() -> impl Iterator<Item = &'static str> {
    ROUNDING.iter().chain(&LOGARITHMS).chain(&UNARY).map(|(name, _)| *name)
}

#[cfg(feature = "bundled-sqlite")]
pub fn binary_names() -> impl Iterator<Item = &'static str> {
    BINARY.iter().map(|(name, _)| *name)
}

/// SQLite turns a NaN into NULL, which is also its answer to an argument that is no number.
pub fn register(db: &Connection) -> Result<()> {
    for (name, round) in ROUNDING {
        db.create_scalar_function(name, 1, PURE, move |call| match integer(call.get_raw(0)) {
            Some(int) => Ok(Value::Integer(int)),
            None => Ok(Value::Real(round(real(call, 0)))),
        })?;
    }
    for (name, logarithm) in LOGARITHMS {
        db.create_scalar_function(name, 1, PURE, move |call| {
            let x = real(call, 0);
            Ok(if x > 0.0 { Some(logarithm(x)) } else { None })
        })?;
    }
    for (name, function) in UNARY {
        db.create_scalar_function(name, 1, PURE, move |call| Ok(function(real(call, 0))))?;
    }
    for (name, function) in BINARY {
        db.create_scalar_function(name, 2, PURE, move |call| {
            let x = real(call, 0);
            let y = real(call, 1);
            Ok(if x.is_nan() || y.is_nan() { None } else { Some(function(x, y)) })
        })?;
    }
    db.create_scalar_function("pi", 0, PURE, |_| Ok(std::f64::consts::PI))?;
    Ok(())
}

/// Text without the blanks that SQLite allows round a number, which are all ASCII.
fn trimmed<'a>(value: ValueRef<'a>) -> Option<&'a str> {
    let ValueRef::Text(bytes) = value else { return None };
    Some(str::from_utf8(bytes).ok()?.trim_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']))
}

fn integer(value: ValueRef) -> Option<i64> {
    value.as_i64().ok().or_else(|| trimmed(value)?.parse().ok())
}

/// An argument as a float, which is NaN if it is no number.
fn real(call: &Context, index: usize) -> f64 {
    match call.get_raw(index) {
        ValueRef::Integer(int) => int as f64,
        ValueRef::Real(real) => real,
        // Rust would also read "inf" and "nan".
        other => trimmed(other)
            .filter(|text| text.contains(|c: char| c.is_ascii_digit()))
            .and_then(|text| text.parse().ok())
            .unwrap_or(f64::NAN),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_is_a_number_only_if_sqlite_takes_it_for_one() {
        let db = Connection::open_in_memory().unwrap();
        register(&db).unwrap();
        for (call, wanted) in [
            ("floor(' 1 ')", "1"),
            ("ceil('1.0')", "1.0"),
            ("floor(char(160) || '1')", "NULL"),
            ("sqrt('inf')", "NULL"),
            ("sqrt(x'34')", "NULL"),
            ("ln(0)", "NULL"),
            ("log(0.5, 8)", "NULL"),
            ("log(2, 8)", "3.0"),
            ("pow(NULL, 0)", "NULL"),
            ("mod(7, 0)", "NULL"),
        ] {
            let found: String = db.query_row(&format!("SELECT quote({call}) || ''"), [], |row| row.get(0)).unwrap();
            assert_eq!(found, wanted, "{call}");
        }
    }
}
