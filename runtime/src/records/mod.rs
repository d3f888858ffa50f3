//! The `rowmill_*` tables, in SQL that both engines take. What a released rowmill has stored must open in every
//! later one: a change to `schema.sql`, or to anything stored as JSON, needs a new [`FORMAT`] and a migration here.

pub mod chunks;
pub mod runs;
pub mod skips;
pub mod steps;

use rowmill_compiler::key::Bound;
use rowmill_compiler::sql::Dialect;
use rowmill_compiler::value::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::{Connection, params};
use crate::{Error, Fault, FaultKind};

const FORMAT: u64 = 1;

/// Whether there are any records.
pub fn exist(connection: &mut dyn Connection) -> Result<bool, Error> {
    if !connection.has_table("rowmill_format")? {
        return Ok(false);
    }
    match connection.count("SELECT max(version) FROM rowmill_format", params![])? {
        FORMAT => Ok(true),
        format if format > FORMAT => Err(Error::refused(
            format!("a newer rowmill has stored its records here, in format {format}; this one knows format {FORMAT}"),
            "upgrade rowmill",
        )),
        _ => Err(damaged("rowmill_format has no version").into()),
    }
}

pub fn schema(dialect: Dialect) -> String {
    include_str!("schema.sql").replace("KEYVALUE", if dialect.is_postgres() { "TEXT" } else { "BLOB" })
}

pub fn create(connection: &mut dyn Connection) -> Result<(), Fault> {
    let dialect = connection.dialect();
    let schema = schema(dialect);
    for statement in dialect.statements(&schema) {
        connection.execute(statement.of(&schema), params![])?;
    }
    connection.execute("INSERT INTO rowmill_format VALUES (:1)", params![FORMAT]).map(drop)
}

pub fn remove(connection: &mut dyn Connection) -> Result<(), Fault> {
    let views = ["chunks", "skipped"].map(|view| format!("DROP VIEW IF EXISTS rowmill_{view}"));
    // The last two are an engine's own.
    let tables = ["format", "run", "step", "chunk", "skip", "probe", "live"]
        .map(|table| format!("DROP TABLE IF EXISTS rowmill_{table}"));
    views.iter().chain(&tables).try_for_each(|sql| connection.execute(sql, params![]).map(drop))
}

pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

pub fn new_id() -> i64 {
    fastrand::i64(1..i64::MAX)
}

/// A place as the public views show it.
pub fn shown(bound: Option<&Bound>) -> Value {
    match bound {
        Some(Bound(values)) if values.len() == 1 => values[0].clone(),
        _ => bound.map(Bound::to_string).into(),
    }
}

fn damaged(what: &str) -> Fault {
    FaultKind::Fatal.fault(format!("rowmill's records in this database are damaged: {what}"))
}

pub fn to_json<T: Serialize>(value: Option<&T>) -> Value {
    value.and_then(|value| serde_json::to_string(value).ok()).into()
}

/// Takes a row's values in turn.
struct Fields(std::vec::IntoIter<Value>);

impl Fields {
    fn of(row: Vec<Value>) -> Self {
        Self(row.into_iter())
    }

    fn value(&mut self) -> Value {
        self.0.next().unwrap_or(Value::Null)
    }

    fn int(&mut self) -> i64 {
        self.value().int().unwrap_or_default()
    }

    fn maybe(&mut self) -> Option<String> {
        self.value().text()
    }

    fn text(&mut self) -> String {
        self.maybe().unwrap_or_default()
    }

    fn json<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Fault> {
        self.maybe().map(|text| serde_json::from_str(&text).map_err(|error| damaged(&error.to_string()))).transpose()
    }

    /// One of an enum's variants, by its name.
    fn word<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        serde_json::from_value(self.text().into()).map_err(|error| damaged(&error.to_string()))
    }
}

fn word(variant: impl Serialize) -> Value {
    serde_json::to_value(variant).ok().and_then(|word| word.as_str().map(Value::from)).into()
}
