//! The state formats, and the tables that make up the records.

use rowmill_compiler::dialect::Dialect;

use super::encoding::{damaged, read_one};
use crate::base::{Error, Fault};
use crate::db::{Connection, params};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// That of rowmill 0.1.0.
    V1 = 1,
    V2 = 2,
}

/// The tables that hold the records of all jobs. The last two are an engine's own.
pub const TABLES: [&str; 8] = [
    "rowmill_format",
    "rowmill_run",
    "rowmill_step",
    "rowmill_chunk",
    "rowmill_skip",
    "rowmill_object",
    "rowmill_probe",
    "rowmill_live",
];
pub const VIEWS: [&str; 2] = ["rowmill_chunks", "rowmill_skipped"];

impl Format {
    pub const CURRENT: Self = Self::V2;

    /// That of a database's records, if it has any. A newer one than this rowmill knows is refused.
    pub fn read(connection: &mut dyn Connection) -> Result<Option<Self>, Error> {
        if !connection.has_table("rowmill_format")? {
            return Ok(None);
        }
        let sql = "SELECT max(version) AS version FROM rowmill_format";
        let version: Option<u64> = read_one(connection, sql, params![], |row| row.get("version"))?.flatten();
        match version {
            None | Some(0) => Err(damaged("rowmill_format has no version").into()),
            Some(1) => Ok(Some(Self::V1)),
            Some(2) => Ok(Some(Self::V2)),
            Some(newer) => Err(Error::refused(
                format!(
                    "a newer rowmill has stored its records here, in format {newer}; this one knows format {}",
                    Self::CURRENT as u64
                ),
                "upgrade rowmill",
            )),
        }
    }
}

/// The script that makes the tables and views of format 1.
pub fn first_schema(dialect: Dialect) -> String {
    include_str!("schema.sql").replace("KEYVALUE", dialect.any_value_type())
}

/// Drops the tables and views, once no job is left in them.
pub fn drop_records(connection: &mut dyn Connection) -> Result<(), Fault> {
    connection.execute_all(VIEWS.map(|view| format!("DROP VIEW IF EXISTS {view}")))?;
    connection.execute_all(TABLES.map(|table| format!("DROP TABLE IF EXISTS {table}")))
}
