//! Takes in the application's writes from a [`ChangeLog`]. The statements of one call must see one state of the database.

use rowmill_compiler::generate::online::ChangeLog;

use super::RowsParams;
use crate::base::{Fault, FaultKind};
use crate::db::Connection;

/// What one transaction has done about the log, or about the due keys.
#[derive(Clone, Copy, Default)]
pub struct Taken {
    pub rows: u64,
    pub is_all: bool,
}

fn waiting(connection: &mut dyn Connection, table: &str, most: u64) -> Result<Taken, Fault> {
    let count: u64 = connection.value(&ChangeLog::count_query(table), &RowsParams::first(most))?;
    Ok(Taken { rows: count.min(most), is_all: count <= most })
}

/// The number of changes that have not been taken in.
pub fn backlog(connection: &mut dyn Connection, log: &ChangeLog) -> Result<u64, Fault> {
    const MOST: u64 = i32::MAX as u64;
    Ok(waiting(connection, &log.log, MOST)?.rows + waiting(connection, &log.due, MOST)?.rows)
}

pub fn evict(connection: &mut dyn Connection, log: &ChangeLog, most: u64) -> Result<Taken, Fault> {
    let taken = waiting(connection, &log.log, most)?;
    if taken.rows == 0 {
        return Ok(taken);
    }
    let rows = RowsParams::first(taken.rows);
    for (position, sql) in log.evict.iter().enumerate() {
        match connection.execute(sql, &rows) {
            Err(fault) if fault.kind == FaultKind::Data && log.fallible == Some(position) => {
                return evict_one_by_one(connection, log, taken.rows).map(|()| taken);
            }
            result => result?,
        };
    }
    Ok(taken)
}

fn evict_one_by_one(connection: &mut dyn Connection, log: &ChangeLog, rows: u64) -> Result<(), Fault> {
    for (position, sql) in (0..rows).flat_map(|_| log.evict.iter().enumerate()) {
        match connection.execute(sql, &RowsParams::first(1)) {
            Err(fault) if fault.kind == FaultKind::Data && log.fallible == Some(position) => {}
            result => drop(result?),
        }
    }
    Ok(())
}

/// The log must be empty.
pub fn refill(connection: &mut dyn Connection, log: &ChangeLog, most: u64) -> Result<Taken, Fault> {
    let taken = waiting(connection, &log.due, most)?;
    if taken.rows == 0 {
        return Ok(taken);
    }
    let rows = RowsParams::first(taken.rows);
    for sql in &log.refill {
        connection.execute(sql, &rows)?;
    }
    for check in &log.checks {
        if connection.exists(&check.query, &rows)? {
            return Err(FaultKind::Data.fault(&check.complaint));
        }
    }
    connection.execute(&log.forget_due, &rows)?;
    Ok(taken)
}

/// Evicts up to `most_evicted` rows, and if those were all, reads up to `most_read` again. Gives what it has read.
pub fn catch_up(
    connection: &mut dyn Connection,
    log: &ChangeLog,
    most_evicted: u64,
    most_read: u64,
) -> Result<Taken, Fault> {
    if evict(connection, log, most_evicted)?.is_all { refill(connection, log, most_read) } else { Ok(Taken::default()) }
}
