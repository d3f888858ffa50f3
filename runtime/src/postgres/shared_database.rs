//! The SQL behind [`SharedDatabase`](crate::engine::SharedDatabase).

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Row, params};
use crate::records::StepId;

struct ExistingIndex {
    is_valid: bool,
    /// Ready for SQL.
    name: String,
}

pub fn free_connections(connection: &mut dyn Connection) -> Result<Option<usize>, Fault> {
    let free: Option<i64> = connection.value(include_str!("capacity.sql"), params![])?;
    // One is for the heartbeat.
    Ok(free.map(|free| (free - 1).max(1) as usize))
}

pub fn try_take_slot(connection: &mut dyn Connection, step: StepId, degree: usize) -> Result<bool, Fault> {
    let sql = "SELECT slot FROM generate_series(1, :2) AS slot WHERE pg_try_advisory_xact_lock(:1, slot) LIMIT 1";
    connection.exists(sql, params![step.0 % i64::from(i32::MAX), degree])
}

pub fn recover_index(connection: &mut dyn Connection, index: &str, table: &str) -> Result<bool, Fault> {
    // The server goes on with a build whose client has died.
    if connection.exists("SELECT 1 FROM pg_stat_progress_create_index WHERE relid = to_regclass(:1)", params![table])? {
        return Err(FaultKind::Waiting.fault(format!("an earlier build of an index on {table} to end")));
    }
    let sql = "SELECT indisvalid, indexrelid::regclass AS name FROM pg_index JOIN pg_class c ON c.oid = indexrelid \
                   WHERE indrelid = to_regclass(:2) AND relname = :1";
    let read = |row: Row| Ok(ExistingIndex { is_valid: row.get("indisvalid")?, name: row.get("name")? });
    let Some(existing) = connection.map_rows(sql, params![index, table], read)?.pop() else { return Ok(false) };
    if !existing.is_valid {
        connection.execute(&format!("DROP INDEX CONCURRENTLY {}", existing.name), params![])?;
    }
    Ok(existing.is_valid)
}
