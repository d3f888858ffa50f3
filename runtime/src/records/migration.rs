//! Brings the records up to the current format. Commands that only read take them as they are; a run migrates them
//! once it has been admitted. New records start in format 1 too, so that there is one way to each format.

use super::format::{self, Format};
use super::{RecordStore, erasure, objects};
use crate::base::{Error, Fault};
use crate::db::{Connection, params};

/// Makes the tables, or migrates those that are there, inside the caller's transaction.
pub fn bring_up_to_date(store: &dyn RecordStore, connection: &mut dyn Connection) -> Result<(), Error> {
    match Format::read(connection)? {
        None => {
            create_format_1(connection)?;
            to_format_2(store, connection)?;
        }
        Some(Format::V1) => to_format_2(store, connection)?,
        Some(Format::V2) => {}
    }
    Ok(())
}

fn create_format_1(connection: &mut dyn Connection) -> Result<(), Fault> {
    let schema = format::first_schema(connection.dialect());
    run_script(connection, &schema)?;
    connection.execute("INSERT INTO rowmill_format VALUES (1)", params![])?;
    Ok(())
}

fn to_format_2(store: &dyn RecordStore, connection: &mut dyn Connection) -> Result<(), Fault> {
    store.complete_records(connection)?;
    run_script(connection, include_str!("to_format_2.sql"))?;
    objects::create_register(store, connection)?;
    erasure::of_all_finished_steps(connection)
}

fn run_script(connection: &mut dyn Connection, script: &str) -> Result<(), Fault> {
    let statements = connection.dialect().statements(script);
    connection.execute_all(statements.iter().map(|statement| statement.of(script)))
}
