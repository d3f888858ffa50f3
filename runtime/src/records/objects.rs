//! The register of the objects that a run owns: one row in `rowmill_object` for each that a step has made for itself.
//!
//! An object is made and registered in one transaction, and is only ever dropped from here. So the end of a step, an
//! amendment and `forget` all clean up in the same way, whatever the kind of step, and a crash leaves nothing unlisted.

use serde::{Deserialize, Serialize};

use super::encoding::{damaged, read_all, to_name};
use super::format::Format;
use super::{RecordStore, StepId};
use crate::base::Fault;
use crate::db::{Connection, params};

const REGISTER_COLUMNS: &str = "step BIGINT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL, PRIMARY KEY (step, name)";

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ObjectKind {
    Table,
}

struct Object {
    kind: ObjectKind,
    name: String,
}

/// A table that a step keeps among the records while it is under way.
#[derive(Clone, Copy)]
pub enum StepTable {
    SavedKeys,
    PartialAggregates,
}

impl StepTable {
    /// Every variant must be here, or its tables cannot be dropped.
    const ALL: [Self; 2] = [Self::SavedKeys, Self::PartialAggregates];

    fn prefix(self) -> &'static str {
        match self {
            Self::SavedKeys => "rowmill_picks_",
            Self::PartialAggregates => "rowmill_partials_",
        }
    }

    pub fn name(self, step: StepId) -> String {
        format!("{}{:x}", self.prefix(), step.0)
    }

    /// Whether a name is that of such a table. That of its index is not.
    pub fn is_name(name: &str) -> bool {
        let id = Self::ALL.iter().find_map(|table| name.strip_prefix(table.prefix()));
        id.is_some_and(|id| id.bytes().all(|digit| digit.is_ascii_hexdigit()))
    }

    /// Makes the table and registers it, in place of any that the step had, inside the caller's transaction.
    pub fn create(
        self,
        store: &dyn RecordStore,
        connection: &mut dyn Connection,
        step: StepId,
        definitions: &str,
    ) -> Result<(), Fault> {
        let table = Object { kind: ObjectKind::Table, name: self.name(step) };
        drop_object(connection, step, &table)?;
        store.create_table(connection, &table.name, definitions)?;
        register(connection, step, &table)
    }
}

impl Object {
    fn drop_statement(&self) -> String {
        match self.kind {
            ObjectKind::Table => format!("DROP TABLE IF EXISTS {}", self.name),
        }
    }
}

fn register(connection: &mut dyn Connection, step: StepId, object: &Object) -> Result<(), Fault> {
    let sql = "INSERT INTO rowmill_object (step, name, kind) VALUES (:1, :2, :3)";
    connection.execute(sql, params![step, &*object.name, to_name(object.kind)])?;
    Ok(())
}

fn drop_object(connection: &mut dyn Connection, step: StepId, object: &Object) -> Result<(), Fault> {
    connection.execute(&object.drop_statement(), params![])?;
    connection.execute("DELETE FROM rowmill_object WHERE step = :1 AND name = :2", params![step, &*object.name])?;
    Ok(())
}

/// Drops all that a step owns, inside the caller's transaction.
pub fn drop_all(connection: &mut dyn Connection, step: StepId, format: Format) -> Result<(), Fault> {
    if format == Format::V1 {
        return connection.execute_all(possible_in_format_1(step).iter().map(Object::drop_statement));
    }
    let sql = "SELECT name, kind FROM rowmill_object WHERE step = :1";
    let objects = read_all(connection, sql, params![step], |row| {
        Ok(Object { kind: row.variant("kind")?, name: row.get("name")? })
    })?;
    for object in &objects {
        // The name goes into SQL, and the records are not to be trusted with the application's tables.
        if !StepTable::is_name(&object.name) {
            return Err(damaged("rowmill_object lists a table that is not rowmill's"));
        }
        drop_object(connection, step, object)?;
    }
    Ok(())
}

/// Format 1 had no register, and a step could only have these tables.
fn possible_in_format_1(step: StepId) -> [Object; 2] {
    [StepTable::SavedKeys, StepTable::PartialAggregates]
        .map(|table| Object { kind: ObjectKind::Table, name: table.name(step) })
}

/// Adds the register to records of format 1, with the tables that their unfinished steps have.
pub(super) fn create_register(store: &dyn RecordStore, connection: &mut dyn Connection) -> Result<(), Fault> {
    store.create_table(connection, "rowmill_object", REGISTER_COLUMNS)?;
    let sql = "SELECT id FROM rowmill_step WHERE state <> 'done'";
    for step in read_all(connection, sql, params![], |row| row.get("id"))? {
        for table in possible_in_format_1(step) {
            if connection.has_table(&table.name)? {
                register(connection, step, &table)?;
            }
        }
    }
    Ok(())
}
