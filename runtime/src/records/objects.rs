//! The register of the objects that a run owns: one row in `rowmill_object` for each that a step has made for itself.
//!
//! An object is made and registered in one transaction, and is only ever dropped through here. So the end of a step, an
//! amendment and `forget` all clean up in the same way, whatever the kind of step, and a crash leaves nothing unlisted.

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::online::{ObjectKind, OwnObject};
use rowmill_compiler::job::undo::{BATCHES_PREFIX, UNDO_PREFIX};
use serde::{Deserialize, Serialize};

use super::encoding::{damaged, read_all, to_json, to_name};
use super::format::{Format, TABLES};
use super::{RecordStore, StepId};
use crate::base::Fault;
use crate::db::{Connection, params};

const REGISTER_COLUMNS: &str = "step BIGINT NOT NULL, name TEXT NOT NULL, kind TEXT NOT NULL, in_schema TEXT NOT NULL, \
                                of_table TEXT NOT NULL, covers TEXT, logs TEXT, PRIMARY KEY (step, name, in_schema, of_table)";
const IS_OBJECT: &str = "step = :1 AND name = :2 AND in_schema = :3 AND of_table = :4";

pub struct Registered {
    pub object: OwnObject,
    /// For an index of SQLite's, the rows whose entries it has even if they hold a NULL. Absent if there are none.
    pub coverage: Option<Coverage>,
}

/// A range of row keys. It is stored as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub lo: Option<Bound>,
    pub hi: Option<Bound>,
}

impl Coverage {
    pub fn range(&self) -> KeyRange {
        KeyRange::new(self.lo.clone(), self.hi.clone())
    }
}

/// A table that a step keeps among the records while it is under way.
#[derive(Clone, Copy)]
pub enum StepTable {
    SavedKeys,
    PartialAggregates,
}

impl StepTable {
    /// Every variant must be here, or its tables are not looked for among the records.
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

    /// Whether a name is that of such a table, or of something among the records that serves an undo. That of an index is not.
    pub fn is_name(name: &str) -> bool {
        let id = Self::ALL
            .map(Self::prefix)
            .into_iter()
            .chain([BATCHES_PREFIX, UNDO_PREFIX])
            .find_map(|prefix| name.strip_prefix(prefix));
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
        let table = self.object(step);
        drop_object(connection, step, &table)?;
        store.create_table(connection, &table.name, definitions)?;
        register(connection, step, &table, None)
    }

    fn object(self, step: StepId) -> OwnObject {
        among_records(ObjectKind::Table, &self.name(step))
    }
}

pub fn among_records(kind: ObjectKind, name: &str) -> OwnObject {
    OwnObject { kind, schema: String::new(), table: String::new(), name: name.to_owned() }
}

/// Adds an object to the register, in place of any with its name.
pub fn register(
    connection: &mut dyn Connection,
    step: StepId,
    object: &OwnObject,
    coverage: Option<&Coverage>,
) -> Result<(), Fault> {
    unregister(connection, step, object)?;
    let sql =
        "INSERT INTO rowmill_object (step, name, in_schema, of_table, kind, covers) VALUES (:1, :2, :3, :4, :5, :6)";
    let OwnObject { kind, schema, table, name } = object;
    connection.execute(sql, params![step, &**name, &**schema, &**table, to_name(kind), to_json(coverage)])?;
    Ok(())
}

pub fn unregister(connection: &mut dyn Connection, step: StepId, object: &OwnObject) -> Result<(), Fault> {
    let values = params![step, &*object.name, &*object.schema, &*object.table];
    connection.execute(&format!("DELETE FROM rowmill_object WHERE {IS_OBJECT}"), values)?;
    Ok(())
}

pub fn drop_object(connection: &mut dyn Connection, step: StepId, object: &OwnObject) -> Result<(), Fault> {
    connection.execute_all(object.drop_statement(connection.dialect()))?;
    unregister(connection, step, object)
}

/// In an order in which they can be dropped.
pub fn of_step(connection: &mut dyn Connection, step: StepId) -> Result<Vec<Registered>, Fault> {
    let mut all =
        read_all(connection, "SELECT * FROM rowmill_object WHERE step = :1 ORDER BY name", params![step], |row| {
            let object = OwnObject {
                kind: row.variant("kind")?,
                schema: row.get("in_schema")?,
                table: row.get("of_table")?,
                name: row.get("name")?,
            };
            Ok(Registered { object, coverage: row.json("covers")? })
        })?;
    // The records are not to be trusted with the application's tables.
    let is_own = |name: &str| name.starts_with("rowmill_") && !TABLES.contains(&name);
    if all
        .iter()
        .any(|Registered { object, .. }| !is_own(&object.name) && object.drop_statement(connection.dialect()).is_some())
    {
        return Err(damaged("rowmill_object lists a table that is not rowmill's"));
    }
    all.sort_by_key(|registered| registered.object.kind);
    Ok(all)
}

/// Drops all that a step owns, inside the caller's transaction.
pub fn drop_all(connection: &mut dyn Connection, step: StepId, format: Format) -> Result<(), Fault> {
    if format == Format::V1 {
        let dialect = connection.dialect();
        return connection
            .execute_all(possible_in_format_1(step).iter().filter_map(|table| table.drop_statement(dialect)));
    }
    for registered in of_step(connection, step)? {
        drop_object(connection, step, &registered.object)?;
    }
    Ok(())
}

/// Format 1 had no register, and a step could only have these tables.
fn possible_in_format_1(step: StepId) -> [OwnObject; 2] {
    [StepTable::SavedKeys, StepTable::PartialAggregates].map(|table| table.object(step))
}

/// Adds the register to records of format 1, with the tables that their unfinished steps have.
pub(super) fn create_register(store: &dyn RecordStore, connection: &mut dyn Connection) -> Result<(), Fault> {
    store.create_table(connection, "rowmill_object", REGISTER_COLUMNS)?;
    let sql = "SELECT id FROM rowmill_step WHERE state <> 'done'";
    for step in read_all(connection, sql, params![], |row| row.get("id"))? {
        for table in possible_in_format_1(step) {
            if connection.has_table(&table.name)? {
                register(connection, step, &table, None)?;
            }
        }
    }
    Ok(())
}
