//! The functions that every version of SQLite since 3.38 has, and the arguments for which they all give the same
//! result.

use super::expression::Expression;
use super::values::{Instability, PossibleValues, Stability};

const UNITS: [&str; 6] = ["second", "minute", "hour", "day", "month", "year"];

/// `values` says what each of the `arguments` may hold.
pub fn call(name: &str, arguments: &[Expression], values: &[PossibleValues]) -> Stability {
    let any = PossibleValues::any_of(values);
    let first = values.first().copied().unwrap_or_default();
    let integer = PossibleValues::integers();
    match name {
        "typeof" | "zeroblob" => Ok(integer),
        "char" => Ok(PossibleValues::text()),
        "coalesce" | "ifnull" | "nullif" | "min" | "max" => Ok(any),
        "likely" | "unlikely" | "likelihood" => Ok(first),
        "iif" if values.len() == 3 => Ok(PossibleValues::any_of(&values[1..])),
        "lower" | "upper" | "trim" | "ltrim" | "rtrim" | "replace" | "hex" | "quote" => any.to_text(),
        "substr" | "substring" => Ok(PossibleValues { blobs: first.blobs, ..first.to_text()? }),
        "length" | "instr" | "unicode" => any.read_as_text().map(|()| integer),
        // Whether a blob can match is up to the build.
        "like" | "glob" if !any.blobs => any.read_as_text().map(|()| integer),
        // IEEE 754 fixes the results of these, but not those of `pow`, `ln`, `sin` and their like.
        "abs" | "sign" | "ceil" | "ceiling" | "floor" | "trunc" => any.to_number(),
        "sqrt" | "mod" | "pi" => any.to_float(),
        "round" if !first.floats && !first.unexpected_floats => first.to_float(),
        "printf" | "format" if is_plain_format(arguments, values) => Ok(PossibleValues::text()),
        // Their text never starts with a fraction.
        "date" | "time" | "datetime" | "unixepoch" if is_plain_time(arguments, values) => Ok(integer),
        "strftime"
            if let [Expression::Text(format), time @ ..] = arguments
                && uses_only_conversions(format, "YmdHMSsjwW")
                && is_plain_time(time, &values[1..]) =>
        {
            Ok(PossibleValues { text: format.contains('.'), ..integer })
        }
        // NULL is invalid before 3.42, and unknown since. The other JSON functions read floats, or take JSON5.
        "json_valid" if values.len() == 1 && first.is_never_null && !first.blobs => Ok(integer),
        _ => Err(Instability::Function(name.to_owned())),
    }
}

/// Whether a `printf` only writes integers, and text that is not made from a float.
fn is_plain_format(arguments: &[Expression], values: &[PossibleValues]) -> bool {
    let Some(Expression::Text(format)) = arguments.first() else { return false };
    let mut values = values.iter().skip(1);
    format.replace("%%", "").split('%').skip(1).all(|specification| {
        let conversion = specification.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ .".contains(c));
        let value = values.next().copied().unwrap_or_default();
        conversion.starts_with(['d', 'i', 'u', 'x', 'X', 'o'])
            || (conversion.starts_with(['s', 'q', 'Q', 'w']) && value.read_as_text().is_ok())
    })
}

/// Whether a time is an integer, and its modifiers are old ones that count in whole units. Text will not do, since
/// versions disagree on `2023-02-31`, on the hour 24 and on `23:59:59.9996`.
fn is_plain_time(arguments: &[Expression], values: &[PossibleValues]) -> bool {
    let is_plain = |modifier: &Expression| {
        let Expression::Text(modifier) = modifier else { return false };
        let modifier = modifier.to_ascii_lowercase();
        match modifier.split_whitespace().collect::<Vec<_>>()[..] {
            ["unixepoch"] | ["start", "of", _] | ["weekday", _] => true,
            [count, unit] => count.parse::<i32>().is_ok() && UNITS.contains(&unit.trim_end_matches('s')),
            _ => false,
        }
    };
    values.first().is_some_and(|time| !time.floats && !time.text) && arguments.iter().skip(1).all(is_plain)
}

/// Whether each `%` of a format for times is followed by one of some letters.
fn uses_only_conversions(format: &str, letters: &str) -> bool {
    format.replace("%%", "").split('%').skip(1).all(|rest| rest.starts_with(|letter| letters.contains(letter)))
}
