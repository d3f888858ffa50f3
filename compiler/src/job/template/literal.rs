//! Passes parameters into a template, and writes what a `{{ … }}` gives as one SQL literal or one quoted name.

use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, Value};

use super::output_limit::OutputLimit;
use crate::base::quote;
use crate::dialect::Dialect;
use crate::job::ParamValue;
use crate::job::params::Values;

/// The temporary table that `{{ chunk }}` stands for.
pub const BATCH: &str = "rowmill_batch";

/// A name that is ready for SQL. A template can only get one from `chunk` or from the `ident` filter.
#[derive(Debug)]
struct Identifier(String);

impl Object for Identifier {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

/// The variables that a template sees.
pub fn context(values: &Values) -> Value {
    let params = values.iter().map(|(name, value)| (name.clone(), template_value(value)));
    let chunk = ("chunk".to_owned(), Value::from_object(Identifier(BATCH.to_owned())));
    Value::from_pairs(params.chain([chunk]))
}

fn template_value(value: &ParamValue) -> Value {
    match value {
        ParamValue::Int(int) => Value::from(*int),
        ParamValue::Real(real) => Value::from(*real),
        ParamValue::Text(text) => Value::from(text),
        // Nothing is escaped here, so the mark for a safe string is free to tell a date from other text.
        ParamValue::Date(date) => Value::from_safe_string(date.clone()),
        ParamValue::Bool(flag) => Value::from(*flag),
        ParamValue::List(items) => items.iter().map(template_value).collect(),
    }
}

pub fn ident_filter(value: Value) -> Result<Value, Error> {
    match value.as_str() {
        Some(name) if !name.contains('\0') => Ok(Value::from_object(Identifier(quote::quoted_ident(name)))),
        _ => Err(Error::new(ErrorKind::InvalidOperation, "`ident` takes one text")),
    }
}

pub fn literal(dialect: Dialect, value: &Value) -> Result<String, Error> {
    if let Some(Identifier(name)) = value.downcast_object_ref() {
        return Ok(name.clone());
    }
    let literal = match value.kind() {
        ValueKind::None => Some("NULL".to_owned()),
        ValueKind::Bool => Some(dialect.bool_literal(value.is_true())),
        ValueKind::Number => number_literal(value),
        ValueKind::String => text_literal(dialect, value),
        ValueKind::Seq | ValueKind::Iterable => Some(list_literal(dialect, value)?),
        _ => None,
    };
    literal.ok_or_else(|| Error::new(ErrorKind::InvalidOperation, format!("this {} has no SQL literal", value.kind())))
}

fn number_literal(value: &Value) -> Option<String> {
    if value.is_integer() {
        return Some(quote::number(value.as_i64()?.to_string()));
    }
    let real = f64::try_from(value.clone()).ok().filter(|real| real.is_finite())?;
    Some(quote::number(format!("{real:?}")))
}

fn text_literal(dialect: Dialect, value: &Value) -> Option<String> {
    let text = value.as_str().filter(|text| !text.contains('\0'))?;
    Some(if value.is_safe() { dialect.date_literal(text) } else { dialect.string(text) })
}

fn list_literal(dialect: Dialect, list: &Value) -> Result<String, Error> {
    let mut limit = OutputLimit::default();
    let mut items = Vec::new();
    for item in list.try_iter()? {
        let item = literal(dialect, &item)?;
        limit.count(item.len()).map_err(|_| Error::from(ErrorKind::WriteFailure))?;
        items.push(item);
    }
    if items.is_empty() && !dialect.allows_empty_in_list() {
        let message = "this list is empty, which PostgreSQL has no way to write; guard it with {% if … %}";
        return Err(Error::new(ErrorKind::InvalidOperation, message));
    }
    Ok(format!("({})", items.join(", ")))
}
