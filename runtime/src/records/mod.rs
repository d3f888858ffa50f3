//! The `rowmill_*` tables, in SQL that both engines take. What a released rowmill has stored must open in every
//! later one: a change to a table, or to anything stored as JSON, needs a new [`FORMAT`] and a migration here.
//! Records are read in the format that they have, and migrated only by a run that has been admitted.

pub mod chunks;
pub mod erasure;
pub mod runs;
pub mod skips;
pub mod steps;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::dialect::Dialect;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::{Error, Fault, FaultKind};
use crate::db::{Connection, params};

const FORMAT: u64 = 2;

/// The tables that hold the records of all jobs. The last two are an engine's own.
pub const TABLES: [&str; 7] =
    ["rowmill_format", "rowmill_run", "rowmill_step", "rowmill_chunk", "rowmill_skip", "rowmill_probe", "rowmill_live"];
pub const VIEWS: [&str; 2] = ["rowmill_chunks", "rowmill_skipped"];

/// The format of the records, if there are any.
pub fn format(connection: &mut dyn Connection) -> Result<Option<u64>, Error> {
    if !connection.has_table("rowmill_format")? {
        return Ok(None);
    }
    match connection.count("SELECT max(version) FROM rowmill_format", params![])? {
        0 => Err(damaged("rowmill_format has no version").into()),
        format if format > FORMAT => Err(Error::refused(
            format!("a newer rowmill has stored its records here, in format {format}; this one knows format {FORMAT}"),
            "upgrade rowmill",
        )),
        format => Ok(Some(format)),
    }
}

/// The tables and views of the first format.
pub fn schema(dialect: Dialect) -> String {
    include_str!("schema.sql").replace("KEYVALUE", if dialect.is_postgres() { "TEXT" } else { "BLOB" })
}

/// Makes the tables, or migrates those that are there, inside the caller's transaction.
pub fn bring_up_to_date(connection: &mut dyn Connection) -> Result<(), Error> {
    let found = format(connection)?;
    if found == Some(FORMAT) {
        return Ok(());
    }
    if found.is_none() {
        let schema = schema(connection.dialect());
        run_script(connection, &schema)?;
        connection.execute("INSERT INTO rowmill_format VALUES (1)", params![])?;
    }
    connection.complete_records()?;
    run_script(connection, include_str!("to_format_2.sql"))?;
    Ok(erasure::of_all_finished_steps(connection)?)
}

fn run_script(connection: &mut dyn Connection, script: &str) -> Result<(), Fault> {
    for statement in connection.dialect().statements(script) {
        connection.execute(statement.of(script), params![])?;
    }
    Ok(())
}

pub fn remove(connection: &mut dyn Connection) -> Result<(), Fault> {
    let views = VIEWS.map(|view| format!("DROP VIEW IF EXISTS {view}"));
    let tables = TABLES.map(|table| format!("DROP TABLE IF EXISTS {table}"));
    views.iter().chain(&tables).try_for_each(|sql| connection.execute(sql, params![]).map(drop))
}

/// The records are no longer those that this process started from.
pub fn replaced() -> Fault {
    FaultKind::Fatal.fault(
        "the database no longer has this run's records: it has gone back to before the run or its last amendment, \
         or another rowmill has amended or forgotten the run",
    )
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
