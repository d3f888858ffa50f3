//! Counts a transaction's changes from the server's own statistics.

use crate::base::Fault;
use crate::db::{Connection, Row, params};
use crate::engine::{ChangeCounter, TableChanges};

pub struct StatisticsCounter {
    /// The statistics also hold earlier transactions, for as long as those have not been reported.
    at_start: Vec<TableChanges>,
}

impl StatisticsCounter {
    pub fn start(connection: &mut dyn Connection, tables: &[String]) -> Result<Self, Fault> {
        let mut at_start = Vec::new();
        for table in tables {
            at_start.extend(statistics(connection, table)?);
        }
        Ok(Self { at_start })
    }
}

impl ChangeCounter for StatisticsCounter {
    fn read(&self, connection: &mut dyn Connection) -> Result<Vec<TableChanges>, Fault> {
        let mut changes = Vec::new();
        for start in &self.at_start {
            let Some(now) = statistics(connection, &start.table)? else { continue };
            changes.push(TableChanges {
                table: now.table,
                inserted: now.inserted.saturating_sub(start.inserted),
                updated: now.updated.saturating_sub(start.updated),
                deleted: now.deleted.saturating_sub(start.deleted),
            });
        }
        Ok(changes)
    }
}

/// What this connection has changed in a table and its partitions.
fn statistics(connection: &mut dyn Connection, table: &str) -> Result<Option<TableChanges>, Fault> {
    let sql = "SELECT coalesce(sum(n_tup_ins), 0) AS inserted, coalesce(sum(n_tup_upd), 0) AS updated, \
               coalesce(sum(n_tup_del), 0) AS deleted FROM pg_stat_xact_user_tables \
               WHERE relid = to_regclass(:1) OR relid IN (SELECT relid FROM pg_partition_tree(to_regclass(:1)))";
    let read = |row: Row| {
        Ok(TableChanges {
            table: table.to_owned(),
            inserted: row.get("inserted")?,
            updated: row.get("updated")?,
            deleted: row.get("deleted")?,
        })
    };
    Ok(connection.map_rows(sql, params![table], read)?.pop())
}
