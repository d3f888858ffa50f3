//! How values are stored in the records, and read back.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, FromValue, Params, Row};

/// This machine's time, as the records have times.
pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// A position as the public views show it.
pub fn shown(bound: Option<&Bound>) -> Value {
    match bound {
        Some(Bound(values)) if values.len() == 1 => values[0].clone(),
        _ => bound.map(Bound::to_string).into(),
    }
}

pub fn to_json<T: Serialize>(value: Option<&T>) -> Value {
    value.and_then(|value| serde_json::to_string(value).ok()).into()
}

/// An enum's variant, by its name.
pub(super) fn to_name(variant: impl Serialize) -> Value {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(Value::from)).into()
}

pub(super) fn damaged(what: &str) -> Fault {
    FaultKind::Fatal.fault(format!("rowmill's records in this database are damaged: {what}"))
}

/// A row of the records. Whatever it cannot read as the type that is asked for counts as damage.
pub(super) struct Record<'a>(Row<'a>);

impl Record<'_> {
    pub fn get<T: FromValue>(&self, column: &str) -> Result<T, Fault> {
        self.0.get(column).map_err(|fault| damaged(&fault.message))
    }

    /// What [`to_json`] has stored.
    pub fn json<T: DeserializeOwned>(&self, column: &str) -> Result<Option<T>, Fault> {
        let Some(text) = self.get::<Option<String>>(column)? else { return Ok(None) };
        serde_json::from_str(&text).map(Some).map_err(|error| damaged(&format!("`{column}`: {error}")))
    }

    /// The same, from a column that format 1 does not have.
    pub fn json_since_format_2<T: DeserializeOwned>(&self, column: &str) -> Result<Option<T>, Fault> {
        if self.0.columns.iter().any(|name| name == column) { self.json(column) } else { Ok(None) }
    }

    /// What [`to_name`] has stored.
    pub fn variant<T: DeserializeOwned>(&self, column: &str) -> Result<T, Fault> {
        let name: String = self.get(column)?;
        serde_json::from_value(name.into()).map_err(|error| damaged(&format!("`{column}`: {error}")))
    }
}

pub(super) fn read_all<T>(
    connection: &mut dyn Connection,
    sql: &str,
    params: &dyn Params,
    read: impl Fn(Record) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    connection.map_rows(sql, params, |row| read(Record(row)))
}

/// For a query that gives one row at most.
pub(super) fn read_one<T>(
    connection: &mut dyn Connection,
    sql: &str,
    params: &dyn Params,
    read: impl Fn(Record) -> Result<T, Fault>,
) -> Result<Option<T>, Fault> {
    Ok(read_all(connection, sql, params, read)?.pop())
}
