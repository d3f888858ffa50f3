//! Whether every version of SQLite gives an expression the same value. What is not known to is taken not to.
//!
//! Arithmetic and comparisons are the same everywhere, on floats too. What has changed is how a float becomes text and
//! how text becomes a float, so each part of an expression is followed with what it may hold.

use std::collections::HashMap;
use std::fmt;

use super::definitions::{Generated, TableDefinition};
use super::expression::{self, Expression, Operator};
use super::functions;
use crate::base::quote::unquote;
use crate::catalog::{Affinity, Catalog, Column, Table};
use crate::sql::lexer::{Kind, Token};

/// Parts of the names of types that get numeric affinity, though they are mostly meant for text.
const TEXTUAL_TYPES: [&str; 7] = ["DATE", "TIME", "JSON", "STRING", "UUID", "GUID", "ENUM"];

#[derive(Clone, Debug, PartialEq)]
pub enum Unstable {
    FloatToText,
    TextToFloat,
    Number(String),
    Function(String),
    Unreadable,
}

impl fmt::Display for Unstable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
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
pub struct Holds {
    pub floats: bool,
    /// It is meant to be an integer, but nothing keeps a float out.
    pub stray_floats: bool,
    /// Text that could start with a fraction.
    pub text: bool,
    pub blobs: bool,
    pub is_never_null: bool,
    /// That of a column or a `CAST`, which a comparison applies to its other side.
    pub affinity: Option<Affinity>,
}

impl Holds {
    pub fn floats() -> Self {
        Self { floats: true, ..Self::default() }
    }

    pub fn text() -> Self {
        Self { text: true, ..Self::default() }
    }

    pub fn any_of(values: &[Self]) -> Self {
        Self {
            floats: values.iter().any(|value| value.floats),
            stray_floats: values.iter().any(|value| value.stray_floats),
            text: values.iter().any(|value| value.text),
            blobs: values.iter().any(|value| value.blobs),
            ..Self::default()
        }
    }

    pub fn read_as_text(self) -> Result<(), Unstable> {
        if self.floats || self.stray_floats { Err(Unstable::FloatToText) } else { Ok(()) }
    }

    pub fn read_as_number(self) -> Result<(), Unstable> {
        if self.text { Err(Unstable::TextToFloat) } else { Ok(()) }
    }

    /// The conversion that this side of a comparison brings about in the other.
    fn compare_with(self, other: Self) -> Result<(), Unstable> {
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

pub type Verdict = Result<Holds, Unstable>;

/// Judges the expressions of one table.
pub struct Judge<'a> {
    catalog: &'a dyn Catalog,
    table: &'a Table,
    definition: &'a TableDefinition<'a>,
    columns: HashMap<String, Verdict>,
    /// The columns that an `IS NULL OR` has dealt with, where the expression at hand is.
    not_null: Vec<String>,
}

impl<'a> Judge<'a> {
    pub fn new(catalog: &'a dyn Catalog, table: &'a Table, definition: &'a TableDefinition<'a>) -> Self {
        Self { catalog, table, definition, columns: HashMap::new(), not_null: Vec::new() }
    }

    pub fn tokens(&mut self, tokens: &[Token]) -> Verdict {
        self.expression(&expression::parse(tokens).ok_or(Unstable::Unreadable)?)
    }

    /// Computing a generated column, and converting the result to the column's type.
    pub fn generated(&mut self, generated: &Generated) -> Verdict {
        let column = self.table.column(&generated.name).ok_or(Unstable::Unreadable)?;
        let outer = std::mem::take(&mut self.not_null);
        let value = self.tokens(&generated.expression);
        self.not_null = outer;
        let value = value?;
        let stored = match column.affinity {
            Affinity::Text => value.read_as_text().map(|()| Holds::text())?,
            Affinity::Real => value.read_as_number().map(|()| Holds::floats())?,
            Affinity::Numeric if !is_textual(column) => value.read_as_number().map(|()| value)?,
            Affinity::Integer => value.read_as_number().map(|()| value)?,
            Affinity::Numeric | Affinity::Blob => value,
        };
        Ok(Holds { affinity: Some(column.affinity), is_never_null: column.not_null, ..stored })
    }

    /// Reading a column, which computes it if it is virtual.
    pub fn column(&mut self, name: &str) -> Verdict {
        // Any other name is `TRUE`, `FALSE`, or text in double quotes.
        let Some(column) = self.table.column(name) else { return Ok(Holds::default()) };
        if let Some(known) = self.columns.get(&column.name) {
            return known.clone();
        }
        // This stands while the column is being judged, in case its expression leads back to it.
        self.columns.insert(column.name.clone(), Err(Unstable::Unreadable));
        let generated = self.definition.generated.iter().find(|own| own.name.eq_ignore_ascii_case(&column.name));
        let verdict = match generated {
            Some(generated) if generated.is_stored => self.generated(generated).or_else(|_| Ok(self.stored(column))),
            Some(generated) => self.generated(generated),
            None => Ok(self.stored(column)),
        };
        self.columns.insert(column.name.clone(), verdict.clone());
        verdict
    }

    /// Rows that are older than a column do not store it, and each version reads its default for them anew.
    pub fn default_of(&self, name: &str) -> Result<(), Unstable> {
        let default = self.definition.defaults.iter().find(|(column, _)| column.eq_ignore_ascii_case(name));
        let (Some((_, literal)), Some(column)) = (default, self.table.column(name)) else { return Ok(()) };
        match literal.kind {
            Kind::Number if column.affinity != Affinity::Text => number(literal.text).map(drop),
            Kind::String if column.affinity.is_numeric() && !is_textual(column) => {
                Holds { text: !is_safe_as_number(literal.text.trim_matches('\'')), ..Holds::default() }.read_as_number()
            }
            _ => Ok(()),
        }
    }

    /// A `CHECK` that another version decides otherwise damages no index, so only one on floats or JSON counts.
    pub fn check(&mut self, tokens: &[Token]) -> Result<(), Unstable> {
        for token in tokens.iter().filter(|token| token.is_name()) {
            let name = unquote(token.text);
            if name.to_ascii_lowercase().starts_with("json") || self.column(&name)?.floats {
                return self.tokens(tokens).map(drop);
            }
        }
        Ok(())
    }

    /// Where a column's type does not say what it holds, a sample of its rows does.
    fn stored(&self, column: &Column) -> Holds {
        let declared = column.declared_type.to_ascii_uppercase();
        let integers = Holds { stray_floats: true, ..Holds::default() };
        let holds = match column.affinity {
            Affinity::Text => Holds::text(),
            Affinity::Real => Holds::floats(),
            Affinity::Integer if self.definition.is_strict => Holds::default(),
            Affinity::Integer if self.table.rowid.as_ref() == Some(&column.name) => Holds::default(),
            Affinity::Integer => integers,
            Affinity::Numeric if declared.contains("BOOL") => integers,
            Affinity::Numeric | Affinity::Blob => match self.catalog.holds_numbers(self.table, &column.name) {
                Some(true) => Holds::floats(),
                _ if declared.contains("BLOB") => Holds { blobs: true, ..Holds::text() },
                Some(false) => Holds::text(),
                None if is_textual(column) => Holds::text(),
                None => Holds { text: column.affinity == Affinity::Blob, ..Holds::floats() },
            },
        };
        Holds { affinity: Some(column.affinity), is_never_null: column.not_null, ..holds }
    }

    fn expression(&mut self, expression: &Expression) -> Verdict {
        match expression {
            Expression::Constant => Ok(Holds::default()),
            Expression::Number(number) => self::number(number),
            Expression::Text(text) => Ok(Holds { text: !is_safe_as_number(text), ..Holds::default() }),
            Expression::Name(name) => {
                let value = self.column(name)?;
                let is_tested = self.not_null.iter().any(|tested| tested.eq_ignore_ascii_case(name));
                Ok(Holds { is_never_null: value.is_never_null || is_tested, ..value })
            }
            Expression::Cast(value, affinity) => cast(self.expression(value)?, *affinity),
            Expression::Call(name, arguments) => functions::call(name, arguments, &self.each(arguments)?),
            Expression::Operation(Operator::Or, operands) => self.either(operands),
            Expression::Operation(operator, operands) => operation(*operator, &self.each(operands)?),
        }
    }

    fn each(&mut self, expressions: &[Expression]) -> Result<Vec<Holds>, Unstable> {
        let mut values = Vec::new();
        for expression in expressions {
            values.push(self.expression(expression)?);
        }
        Ok(values)
    }

    /// In `x IS NULL OR …`, the rest only matters where `x` is not NULL.
    fn either(&mut self, operands: &[Expression]) -> Verdict {
        let before = self.not_null.len();
        for operand in operands {
            if let Expression::Operation(Operator::IsNull, tested) = operand
                && let [Expression::Name(name)] = tested.as_slice()
            {
                self.not_null.push(name.clone());
            }
        }
        let values = self.each(operands);
        self.not_null.truncate(before);
        values.map(|_| Holds::default())
    }
}

fn is_textual(column: &Column) -> bool {
    let declared = column.declared_type.to_ascii_uppercase();
    TEXTUAL_TYPES.iter().any(|part| declared.contains(part))
}

fn operation(operator: Operator, operands: &[Holds]) -> Verdict {
    let any = Holds::any_of(operands);
    match operator {
        Operator::Or | Operator::Logic | Operator::IsNull => Ok(Holds::default()),
        Operator::Comparison => {
            for other in operands.iter().skip(1) {
                operands[0].compare_with(*other)?;
                other.compare_with(operands[0])?;
            }
            Ok(Holds::default())
        }
        Operator::Arithmetic => any.read_as_number().map(|()| any),
        Operator::Concatenation => any.read_as_text().map(|()| Holds::text()),
        Operator::Choice => Ok(any),
        Operator::Case => Ok(operands.first().copied().unwrap_or_default()),
    }
}

fn cast(value: Holds, affinity: Affinity) -> Verdict {
    let result = match affinity {
        Affinity::Integer => Holds::default(),
        Affinity::Real => value.read_as_number().map(|()| Holds::floats())?,
        Affinity::Numeric => value.read_as_number().map(|()| value)?,
        Affinity::Text => value.read_as_text().map(|()| Holds::text())?,
        Affinity::Blob => value.read_as_text().map(|()| Holds { blobs: true, ..Holds::text() })?,
    };
    Ok(Holds { affinity: Some(affinity), ..result })
}

fn number(literal: &str) -> Verdict {
    if literal.parse::<i64>().is_ok() || literal.to_ascii_lowercase().starts_with("0x") {
        Ok(Holds::default())
    } else if is_read_alike(literal) == Some(true) {
        Ok(Holds::floats())
    } else {
        Err(Unstable::Number(literal.to_owned()))
    }
}

/// Whether text that is taken for a number gives the same one everywhere.
fn is_safe_as_number(text: &str) -> bool {
    let unsigned = text.trim_start().trim_start_matches(['+', '-']);
    let start = unsigned.split(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c)).next().unwrap_or_default();
    let has_fraction = start.starts_with(|c: char| c.is_ascii_digit() || c == '.') && start.contains(['.', 'e', 'E']);
    !has_fraction || is_read_alike(start) == Some(true)
}

/// Older versions round a decimal number twice, first to 64 bits. That only gives another float if the number is very
/// near the middle between two. Absent if it is too long or too large to tell.
fn is_read_alike(literal: &str) -> Option<bool> {
    let (digits, exponent) = literal.split_once(['e', 'E']).unwrap_or((literal, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    let mut numerator: u128 = format!("0{whole}{fraction}").parse().ok()?;
    let exponent = exponent.parse::<i32>().ok()?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    if numerator >= 1 << 53 || exponent.unsigned_abs() > 22 {
        return None;
    }
    // Powers of two only move the point.
    let fives = 5_u128.pow(exponent.unsigned_abs());
    if exponent >= 0 {
        numerator *= fives;
    }
    if numerator == 0 {
        return Some(true);
    }
    let scaled = (numerator << numerator.leading_zeros()) / if exponent < 0 { fives } else { 1 };
    let after_the_float = (scaled << scaled.leading_zeros() << 53) >> 120;
    Some(!matches!(after_the_float, 0x7f | 0x80))
}
