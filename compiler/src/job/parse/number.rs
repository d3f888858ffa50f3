//! Counts, decimals, durations and sizes. Digits may be grouped with `_`.

use std::time::Duration;

use nom::Parser;
use nom::bytes::complete::take_while;
use nom::character::complete::{char, digit1};
use nom::combinator::{opt, recognize};

use super::atoms::one_of;
use super::input::{Input, Parsed, expected, fail, skip_spaces};
use crate::base::diagnostic::Diagnostic;

/// The largest count that the records can store.
pub const MAX_COUNT: u64 = i64::MAX as u64;

fn digits(input: Input<'_>) -> Parsed<'_, &str> {
    recognize((digit1, take_while(|c: char| c.is_ascii_digit() || c == '_'))).parse(input)
}

/// A whole number in a range.
pub fn count<'a>(least: u64, most: u64) -> impl Fn(Input<'a>) -> Parsed<'a, u64> {
    move |input| {
        let (rest, digits) = digits(skip_spaces(input)).map_err(|_| expected(input, "a whole number"))?;
        if rest.starts_with([',', '.']) && rest[1..].starts_with(|c: char| c.is_ascii_digit()) {
            let help = "group digits with `_`, as in 10_000";
            return Err(fail(input, Diagnostic::error("expected a whole number").help(help)));
        }
        let number = digits.replace('_', "").parse().ok().filter(|number| (least..=most).contains(number));
        let error = || Diagnostic::error("this number is out of range").help(format!("write {least} to {most}"));
        Ok((rest, number.ok_or_else(|| fail(input, error()))?))
    }
}

pub fn decimal(input: Input) -> Parsed<f64> {
    let error = || expected(input, "a number");
    let (rest, number) =
        recognize((digits, opt((char('.'), digits)))).parse(skip_spaces(input)).map_err(|_| error())?;
    Ok((rest, number.replace('_', "").parse().map_err(|_| error())?))
}

pub fn duration(input: Input) -> Parsed<Duration> {
    const LONGEST_SECONDS: f64 = 366.0 * 86_400.0;
    let (rest, number) = decimal(input).map_err(|_| expected(input, "a duration, such as 50ms or 10m"))?;
    let (rest, unit) = one_of(rest, "unit of time", &["ms", "s", "m", "h"])?;
    let seconds = match unit {
        "ms" => number / 1_000.0,
        "s" => number,
        "m" => number * 60.0,
        _ => number * 3_600.0,
    };
    if seconds > LONGEST_SECONDS {
        return Err(fail(input, Diagnostic::error("this duration is longer than a year")));
    }
    Ok((rest, Duration::from_micros((seconds * 1e6).round() as u64)))
}

/// A size in bytes.
pub fn size(input: Input) -> Parsed<u64> {
    let (rest, number) = decimal(input).map_err(|_| expected(input, "a size, such as 64MB"))?;
    let (rest, unit) = one_of(rest, "unit of size", &["KB", "MB", "GB"])?;
    let unit_bytes = match unit {
        "KB" => 1 << 10,
        "MB" => 1 << 20,
        _ => 1 << 30,
    };
    Ok((rest, (number * f64::from(unit_bytes)) as u64))
}
