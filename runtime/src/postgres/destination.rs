//! Moves rows within the database, so that it copies exactly what it deletes.

use rowmill_compiler::generate::{Move, MovedTable};

use super::privileges;
use crate::base::Fault;
use crate::db::{Access, Connection, Row, params};
use crate::engine::{MoveDestination, MovingStep, check_moved_rows};

pub struct SameDatabase;

impl MoveDestination for SameDatabase {
    fn open(&self, source: &mut dyn Connection, action: &Move, step: &MovingStep) -> Result<(), Fault> {
        source.in_transaction(Access::Records, |source| {
            for table in step.missing_destinations(action, |table| destination_exists(source, table))? {
                source.execute_all(table.create_destination())?;
                privileges::copy_from_source(source, table)?;
            }
            Ok(())
        })
    }

    fn move_rows(&self, source: &mut dyn Connection, action: &Move) -> Result<u64, Fault> {
        for lock in action.lock_statements() {
            source.in_each_shard(|source| source.execute(&lock, params![]))?;
        }
        if !action.takes_single_statement() {
            return copy_and_delete(source, action);
        }
        let count_moved = |counts: Row| {
            let mut moved = 0;
            for (index, table) in action.tables.iter().enumerate() {
                let deleted = counts.at(2 * index)?;
                let copied = counts.at(2 * index + 1)?;
                check_moved_rows(table, copied, deleted)?;
                moved += deleted;
            }
            Ok(moved)
        };
        Ok(source.map_rows(&action.single_statement(), params![], count_moved)?.iter().sum())
    }
}

/// For rows that are all locked.
fn copy_and_delete(connection: &mut dyn Connection, action: &Move) -> Result<u64, Fault> {
    let mut copied = Vec::new();
    for table in &action.tables {
        copied.push(connection.execute(&table.copy(), params![])?);
    }
    for (table, copied) in action.tables.iter().zip(&copied).rev() {
        check_moved_rows(table, *copied, connection.execute(&table.delete(), params![])?)?;
    }
    Ok(copied.iter().sum())
}

fn destination_exists(connection: &mut dyn Connection, table: &MovedTable) -> Result<bool, Fault> {
    let sql = "SELECT 1 FROM pg_tables WHERE schemaname = :1 AND tablename = :2";
    connection.exists(sql, params![&*table.to.schema, &*table.to.name])
}
