//! Counts a transaction's changes with temporary triggers, which its rollback removes.

use rowmill_compiler::base::quote::string;

use crate::base::Fault;
use crate::db::{Connection, params};
use crate::engine::{ChangeCounter, TableChanges};

pub struct TriggerCounter;

impl TriggerCounter {
    pub fn start(connection: &mut dyn Connection, tables: &[String]) -> Result<Self, Fault> {
        connection.execute("CREATE TEMP TABLE rowmill_changes (name, verb)", params![])?;
        for (number, table) in tables.iter().enumerate() {
            for verb in ["INSERT", "UPDATE", "DELETE"] {
                let trigger = format!(
                    "CREATE TEMP TRIGGER rowmill_{verb}_{number} AFTER {verb} ON {table} \
                     BEGIN INSERT INTO rowmill_changes VALUES ({}, '{verb}'); END",
                    string(table)
                );
                // Views and virtual tables take no such trigger, and go uncounted.
                let _ = connection.execute(&trigger, params![]);
            }
        }
        Ok(Self)
    }
}

impl ChangeCounter for TriggerCounter {
    fn read(&self, connection: &mut dyn Connection) -> Result<Vec<TableChanges>, Fault> {
        let sql = "SELECT name, sum(verb = 'INSERT') AS inserted, sum(verb = 'UPDATE') AS updated, \
                   sum(verb = 'DELETE') AS deleted FROM rowmill_changes GROUP BY name";
        connection.map_rows(sql, params![], |row| {
            Ok(TableChanges {
                table: row.get("name")?,
                inserted: row.get("inserted")?,
                updated: row.get("updated")?,
                deleted: row.get("deleted")?,
            })
        })
    }
}
