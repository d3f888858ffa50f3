//! What an online change asks of a SQLite file: how a table is stored, and how much room there is.

use std::path::Path;

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::catalog::Table;
use rowmill_compiler::catalog::stored::StoredTable;
use rowmill_compiler::generate::online::{Build, OnlineChange};

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};
use crate::engine::DiskSpace;

pub const STORED_TABLE: &str = include_str!("stored_table.sql");
/// About what a row or an entry takes beside its values.
const BYTES_OF_OVERHEAD: u64 = 8;

pub fn parse_stored_table(json: &str) -> Result<StoredTable, Fault> {
    serde_json::from_str(json)
        .map_err(|error| FaultKind::Fatal.fault(format!("cannot read a table's definition: {error}")))
}

/// `table` is as the file has it, before any earlier step's DDL, and has these `pages`. An index is taken to be as much smaller as its columns are in the first rows.
pub fn disk_space(
    connection: &mut dyn Connection,
    file: &Path,
    change: &OnlineChange,
    table: &Table,
    pages: u64,
) -> Result<DiskSpace, Fault> {
    let page_bytes: u64 = connection.value("PRAGMA page_size", params![])?;
    let free_pages: u64 = connection.value("PRAGMA freelist_count", params![])?;
    let mut sampled_bytes = |columns: Vec<String>| {
        let known = columns.iter().filter(|name| table.column(name).is_some());
        let lengths: String = known.map(|name| format!(" + total(length({}))", ident(name))).collect();
        let sql = format!(
            "SELECT CAST(1 + count(*) * {BYTES_OF_OVERHEAD}{lengths} AS INTEGER) FROM (SELECT * FROM {} LIMIT 100)",
            table.sql()
        );
        connection.value::<u64>(&sql, params![])
    };
    let row_bytes = sampled_bytes(table.visible_columns().take(900).map(|column| column.name.clone()).collect())?;
    let mut new_bytes = if change.copy.is_some() { row_bytes } else { 0 };
    for build in &change.builds {
        if let Build::Tree(tree, _) = build {
            new_bytes += sampled_bytes(tree.columns())?;
        }
    }
    let free = rustix::fs::statvfs(file).ok().map(|disk| disk.f_bavail * disk.f_frsize + free_pages * page_bytes);
    Ok(DiskSpace { needed: (pages as f64 * page_bytes as f64 * new_bytes as f64 / row_bytes as f64) as u64, free })
}
