//! Reads the answers of the catalog's queries, which build their rows as JSON.

use serde::de::DeserializeOwned;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};

/// The rows of a query that gives one JSON object in each.
pub fn json_rows<T: DeserializeOwned>(connection: &mut dyn Connection, query: &str) -> Result<Vec<T>, Fault> {
    connection.rows(query, params![])?.iter().map(|row| parse(&row[0].text().unwrap_or_default())).collect()
}

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Fault> {
    serde_json::from_str(json).map_err(|error| FaultKind::Fatal.fault(format!("cannot read the catalog: {error}")))
}
