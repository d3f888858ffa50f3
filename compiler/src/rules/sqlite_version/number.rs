//! Whether every version of SQLite reads the text of a number as the same float.

use super::values::{Instability, PossibleValues, Stability};

/// A number as SQL writes it.
pub fn number_literal(literal: &str) -> Stability {
    if literal.parse::<i64>().is_ok() || literal.to_ascii_lowercase().starts_with("0x") {
        Ok(PossibleValues::integers())
    } else if is_same_in_every_version(literal) {
        Ok(PossibleValues::floats())
    } else {
        Err(Instability::Number(literal.to_owned()))
    }
}

/// Whether text that is taken for a number gives the same one everywhere.
pub fn is_safe_as_number(text: &str) -> bool {
    let unsigned = text.trim_start().trim_start_matches(['+', '-']);
    let start = unsigned.split(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c)).next().unwrap_or_default();
    let has_fraction = start.starts_with(|c: char| c.is_ascii_digit() || c == '.') && start.contains(['.', 'e', 'E']);
    !has_fraction || is_same_in_every_version(start)
}

/// Older versions round a decimal number twice, first to 64 bits. That only gives another float if the number is very
/// near the middle between two. One that is too long or too large to tell is taken to.
fn is_same_in_every_version(literal: &str) -> bool {
    const NEXT_TO_HALF: [u128; 2] = [0x7f, 0x80];
    Decimal::parse(literal).is_some_and(|decimal| !NEXT_TO_HALF.contains(&decimal.first_dropped_byte()))
}

/// The number of bits in the significand of a float.
const FLOAT_BITS: u32 = 53;

/// The number `digits × 10^exponent`.
struct Decimal {
    digits: u128,
    exponent: i32,
}

impl Decimal {
    /// Absent unless a float can hold both the digits and the power of ten exactly.
    fn parse(literal: &str) -> Option<Self> {
        const LARGEST_EXACT_POWER: u32 = 22;
        let (mantissa, exponent) = literal.split_once(['e', 'E']).unwrap_or((literal, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let fraction = fraction.trim_end_matches('0');
        let digits: u128 = format!("0{whole}{fraction}").parse().ok()?;
        let exponent = exponent.parse::<i32>().ok()?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
        let is_exact = digits < 1 << FLOAT_BITS && exponent.unsigned_abs() <= LARGEST_EXACT_POWER;
        if is_exact { Some(Self { digits, exponent }) } else { None }
    }

    /// The eight bits of the number that follow those that a float keeps.
    fn first_dropped_byte(&self) -> u128 {
        if self.digits == 0 {
            return 0;
        }
        // The powers of two in a power of ten only move the binary point.
        let fives = 5_u128.pow(self.exponent.unsigned_abs());
        let bits = if self.exponent >= 0 { self.digits * fives } else { left_aligned(self.digits) / fives };
        (left_aligned(bits) << FLOAT_BITS) >> (u128::BITS - 8)
    }
}

fn left_aligned(bits: u128) -> u128 {
    bits << bits.leading_zeros()
}
