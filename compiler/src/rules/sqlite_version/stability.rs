//! Whether every version of SQLite gives an expression the same value. If that is not known, it is taken not to.
//!
//! Arithmetic and comparisons are the same everywhere, on floats too. What has changed is how a float becomes text and
//! how text becomes a float, so this works out what each part of an expression may evaluate to.

use std::collections::HashMap;

use super::definitions::{ColumnDefault, GeneratedColumn, TableDefinition};
use super::expression::{self, Expression, Operator};
use super::functions;
use super::number::{is_safe_as_number, number_literal};
use super::values::{Instability, PossibleValues, Stability};
use crate::base::quote::unquote;
use crate::catalog::{Affinity, Catalog, Column, Table};
use crate::sql::lexer::{Token, TokenKind};

/// Parts of the names of types that get numeric affinity, though they are mostly meant for text.
const TEXTUAL_TYPES: [&str; 7] = ["DATE", "TIME", "JSON", "STRING", "UUID", "GUID", "ENUM"];

/// Checks the expressions of one table.
pub struct StabilityCheck<'a> {
    catalog: &'a dyn Catalog,
    table: &'a Table,
    definition: &'a TableDefinition<'a>,
    /// The columns that have been checked, by their names.
    columns: HashMap<String, Stability>,
    /// The columns that an `IS NULL OR` around the present expression has ruled out as NULL.
    not_null: Vec<String>,
}

impl<'a> StabilityCheck<'a> {
    pub fn new(catalog: &'a dyn Catalog, table: &'a Table, definition: &'a TableDefinition<'a>) -> Self {
        Self { catalog, table, definition, columns: HashMap::new(), not_null: Vec::new() }
    }

    /// Checks the expression that some tokens spell.
    pub fn tokens(&mut self, tokens: &[Token]) -> Stability {
        self.expression(&expression::parse(tokens).ok_or(Instability::Unreadable)?)
    }

    /// Checks the expression of a generated column, and the conversion of the result to the column's type.
    pub fn generated(&mut self, generated: &GeneratedColumn) -> Stability {
        let column = self.table.column(&generated.name).ok_or(Instability::Unreadable)?;
        let outer_not_null = std::mem::take(&mut self.not_null);
        let value = self.tokens(&generated.expression);
        self.not_null = outer_not_null;
        let value = value?;
        let stored = match column.affinity {
            Affinity::Text => value.to_text()?,
            Affinity::Real => value.to_float()?,
            Affinity::Numeric if !is_textual(column) => value.to_number()?,
            Affinity::Integer => value.to_number()?,
            Affinity::Numeric | Affinity::Blob => value,
        };
        Ok(PossibleValues { affinity: Some(column.affinity), is_never_null: column.not_null, ..stored })
    }

    /// Checks a read of a column, which computes the column if it is virtual.
    pub fn column(&mut self, name: &str) -> Stability {
        // Any other name is `TRUE`, `FALSE`, or text in double quotes.
        let Some(column) = self.table.column(name) else { return Ok(PossibleValues::integers()) };
        if let Some(known) = self.columns.get(&column.name) {
            return known.clone();
        }
        // This is the answer while the column is being checked, in case its expression leads back to it.
        self.columns.insert(column.name.clone(), Err(Instability::Unreadable));
        let generated = self.definition.generated.iter().find(|own| own.name.eq_ignore_ascii_case(&column.name));
        let stability = match generated {
            // A stored column is read as it was written, even if its expression is not stable.
            Some(generated) if generated.is_stored => {
                self.generated(generated).or_else(|_| Ok(self.stored_values(column)))
            }
            Some(generated) => self.generated(generated),
            None => Ok(self.stored_values(column)),
        };
        self.columns.insert(column.name.clone(), stability.clone());
        stability
    }

    /// Rows that are older than a column do not store it, and each version reads its default for them anew.
    pub fn default_of(&self, name: &str) -> Result<(), Instability> {
        let default = self.definition.defaults.iter().find(|default| default.column.eq_ignore_ascii_case(name));
        let Some(ColumnDefault { literal, .. }) = default else { return Ok(()) };
        let Some(column) = self.table.column(name) else { return Ok(()) };
        match literal.kind {
            TokenKind::Number if column.affinity != Affinity::Text => number_literal(literal.text).map(drop),
            // Older versions keep such a literal's spelling, and newer ones write its value.
            TokenKind::Number | TokenKind::Word if column.affinity == Affinity::Text && is_respelled(literal) => {
                Err(Instability::Respelled)
            }
            TokenKind::String if column.affinity.is_numeric() && !is_textual(column) => {
                text_literal(literal.text.trim_matches('\'')).read_as_number()
            }
            _ => Ok(()),
        }
    }

    /// A `CHECK` that another version decides differently damages no index, so only one on floats or JSON counts.
    pub fn constraint(&mut self, tokens: &[Token]) -> Result<(), Instability> {
        for token in tokens.iter().filter(|token| token.is_name()) {
            let name = unquote(token.text);
            if name.to_ascii_lowercase().starts_with("json") || self.column(&name)?.floats {
                return self.tokens(tokens).map(drop);
            }
        }
        Ok(())
    }

    /// Where a column's type does not say what it holds, a sample of its rows does.
    fn stored_values(&self, column: &Column) -> PossibleValues {
        let declared = column.declared_type.to_ascii_uppercase();
        let mostly_integers = PossibleValues { unexpected_floats: true, ..PossibleValues::integers() };
        let values = match column.affinity {
            Affinity::Text => PossibleValues::text(),
            Affinity::Real => PossibleValues::floats(),
            Affinity::Integer if self.definition.is_strict => PossibleValues::integers(),
            Affinity::Integer if self.table.rowid.as_ref() == Some(&column.name) => PossibleValues::integers(),
            Affinity::Integer => mostly_integers,
            Affinity::Numeric if declared.contains("BOOL") => mostly_integers,
            Affinity::Numeric | Affinity::Blob => match self.catalog.holds_numbers(self.table, &column.name) {
                Some(true) => PossibleValues::floats(),
                _ if declared.contains("BLOB") => PossibleValues { blobs: true, ..PossibleValues::text() },
                Some(false) => PossibleValues::text(),
                None if is_textual(column) => PossibleValues::text(),
                None => PossibleValues { text: column.affinity == Affinity::Blob, ..PossibleValues::floats() },
            },
        };
        PossibleValues { affinity: Some(column.affinity), is_never_null: column.not_null, ..values }
    }

    fn expression(&mut self, expression: &Expression) -> Stability {
        match expression {
            Expression::Constant => Ok(PossibleValues::integers()),
            Expression::Number(number) => number_literal(number),
            Expression::Text(text) => Ok(text_literal(text)),
            Expression::Name(name) => {
                let value = self.column(name)?;
                let is_tested = self.not_null.iter().any(|tested| tested.eq_ignore_ascii_case(name));
                Ok(PossibleValues { is_never_null: value.is_never_null || is_tested, ..value })
            }
            Expression::Cast(value, affinity) => cast(self.expression(value)?, *affinity),
            Expression::Call(name, arguments) => functions::call(name, arguments, &self.expressions(arguments)?),
            Expression::Operation(Operator::Or, operands) => self.disjunction(operands),
            Expression::Operation(operator, operands) => operation(*operator, &self.expressions(operands)?),
        }
    }

    fn expressions(&mut self, expressions: &[Expression]) -> Result<Vec<PossibleValues>, Instability> {
        let mut values = Vec::new();
        for expression in expressions {
            values.push(self.expression(expression)?);
        }
        Ok(values)
    }

    /// In `x IS NULL OR …`, the rest only matters where `x` is not NULL.
    fn disjunction(&mut self, operands: &[Expression]) -> Stability {
        let before = self.not_null.len();
        for operand in operands {
            if let Expression::Operation(Operator::IsNull, tested) = operand
                && let [Expression::Name(name)] = tested.as_slice()
            {
                self.not_null.push(name.clone());
            }
        }
        let values = self.expressions(operands);
        self.not_null.truncate(before);
        values.map(|_| PossibleValues::integers())
    }
}

fn text_literal(text: &str) -> PossibleValues {
    PossibleValues { text: !is_safe_as_number(text), ..PossibleValues::integers() }
}

fn is_textual(column: &Column) -> bool {
    let declared = column.declared_type.to_ascii_uppercase();
    TEXTUAL_TYPES.iter().any(|part| declared.contains(part))
}

fn operation(operator: Operator, operands: &[PossibleValues]) -> Stability {
    let any = PossibleValues::any_of(operands);
    match operator {
        Operator::Or | Operator::Logic | Operator::IsNull => Ok(PossibleValues::integers()),
        Operator::Comparison => {
            for other in operands.iter().skip(1) {
                operands[0].compare_with(*other)?;
                other.compare_with(operands[0])?;
            }
            Ok(PossibleValues::integers())
        }
        Operator::Arithmetic => any.to_number(),
        Operator::Concatenation => any.to_text(),
        Operator::Choice => Ok(any),
        Operator::Case => Ok(operands.first().copied().unwrap_or_default()),
    }
}

fn cast(value: PossibleValues, affinity: Affinity) -> Stability {
    let result = match affinity {
        Affinity::Integer => PossibleValues::integers(),
        Affinity::Real => value.to_float()?,
        Affinity::Numeric => value.to_number()?,
        Affinity::Text => value.to_text()?,
        Affinity::Blob => PossibleValues { blobs: true, ..value.to_text()? },
    };
    Ok(PossibleValues { affinity: Some(affinity), ..result })
}

/// Whether the text of a literal's value may be other than the literal.
fn is_respelled(literal: &Token) -> bool {
    match literal.kind {
        TokenKind::Number => !literal.text.parse::<i64>().is_ok_and(|number| number.to_string() == literal.text),
        _ => literal.is_any(&["TRUE", "FALSE"]),
    }
}
