//! What the compiler asks of a database. Each engine implements [`Catalog`] over a copy of its schema, so that
//! nothing the compiler does can change the user's data.

mod column;
pub mod description;
pub mod distribution;
mod foreign_key;
mod function;
mod index;
pub mod key;
#[cfg(test)]
pub(crate) mod memory;
pub mod stand_ins;
pub mod stored;
mod table;
mod trigger;
pub(crate) mod upkeep;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

pub use self::column::{Affinity, Column, Operators};
use self::description::{TableDescription, TriedChange};
pub use self::foreign_key::{ColumnPair, ForeignKey, ReferentialAction};
pub use self::function::{Cast, Function, FunctionBody, Volatility};
pub use self::index::{Index, KeyColumn};
use self::stand_ins::StandIns;
use self::stored::StoredTable;
pub use self::table::{MAIN, RowSecurity, Table, TableKind, UnvalidatedConstraint};
pub use self::trigger::{Routine, Trigger};
use crate::job::setting::Setting;
use crate::sql::TableName;

/// A database's schema as it will be at some point of a job. A method with a default matters to only one engine.
pub trait Catalog {
    /// A table or view. A name with no schema is looked for in the main file first.
    fn table(&self, name: &TableName) -> Option<Rc<Table>>;

    /// Every table and view of the user's, in all files.
    fn tables(&self) -> Vec<Rc<Table>>;

    /// Has the engine compile a statement, without running it. Text in double quotes must be a name.
    fn validate(&self, sql: &str) -> Result<(), SqlError>;

    /// Changes the copy of the schema.
    fn apply(&mut self, ddl: &str) -> Result<(), SqlError>;

    /// Starts work that [`end_attempt`](Self::end_attempt) may take back. Attempts may be nested.
    fn begin_attempt(&mut self);

    fn end_attempt(&mut self, is_kept: bool);

    /// Present on an engine that has no copy of its schema.
    fn stand_ins(&mut self) -> Option<&mut dyn StandIns> {
        None
    }

    /// Makes an object of SQLite's again from its stored text, which may have strings in double quotes.
    fn restore(&mut self, ddl: &str) -> Result<(), SqlError> {
        self.apply(ddl)
    }

    /// An ordinary table of SQLite's main file.
    fn stored_table(&self, _name: &str) -> Option<StoredTable> {
        None
    }

    /// A table of PostgreSQL's.
    fn describe(&self, _table: &Table) -> Result<TableDescription, SqlError> {
        Err(SqlError::needs_server())
    }

    /// Has PostgreSQL `create` a temporary table of some name, run a `change` of it, and take both back.
    fn try_on_empty_table(&self, _name: &str, _create: &[String], _change: &[String]) -> Result<TriedChange, SqlError> {
        Err(SqlError::needs_server())
    }

    /// Applies the job's settings, on an engine whose copy of the schema is not on a connection of the run.
    fn configure(&mut self, _settings: &[Setting]) {}

    /// Applies a step's own settings, until its end.
    fn begin_step(&mut self, _settings: &[Setting], _foreign_keys: bool) -> Result<(), SqlError> {
        Ok(())
    }

    /// Applies a `SET LOCAL` until the end of the step.
    fn set_local(&mut self, _statement: &str) -> Result<(), SqlError> {
        Ok(())
    }

    /// Whether SQLite's triggers can fire themselves, and `REPLACE` fires those for deletes.
    fn triggers_recurse(&self) -> bool {
        false
    }

    /// Whether SQLite's `legacy_alter_table` is on at this point of the job.
    fn has_legacy_alter_table(&self) -> bool {
        false
    }

    /// Forgets temporary objects and local settings, as the end of a step does.
    fn end_step(&mut self);

    /// The tables that a statement scans, because no key of the batch narrows its search.
    fn scans(&self, sql: &str) -> Vec<TableScan>;

    /// Whether the table has so many rows that reading them all for each batch would be slow.
    fn is_large(&self, table: &Table) -> bool;

    /// Whether a sample of the column holds numbers; absent if there is no sample.
    fn holds_numbers(&self, _table: &Table, _column: &str) -> Option<bool> {
        None
    }

    /// The types of a query's results, on an engine where they are fixed.
    fn result_types(&self, _query: &str) -> Result<Vec<String>, SqlError> {
        Ok(Vec::new())
    }

    /// Whether a function that SQLite does not have is an aggregate.
    fn is_aggregate(&self, _function: &str) -> bool {
        false
    }

    /// Whether a function of one of SQLite's extensions may give another value each time.
    fn is_volatile_extension(&self, _function: &str) -> bool {
        false
    }

    /// The functions that a call of some name in lower case may run, in any schema. Those that only compute a
    /// value from their arguments may be left out.
    fn functions(&self, _name: &str) -> &[Arc<Function>] {
        &[]
    }

    /// The functions that an operator may run.
    fn operators(&self, _symbol: &str) -> &[Arc<Function>] {
        &[]
    }

    /// The casts that run a function of the user's.
    fn casts(&self) -> &[Cast] {
        &[]
    }

    /// The type of date or time that a statement fails to read one of its strings as, if it fails in that way.
    fn misread_time(&self, _sql: &str) -> Option<&'static str> {
        None
    }

    /// False when there is no database and no schema file, so that a missing table is no error.
    fn is_complete(&self) -> bool;
}

/// A read of a whole table, in the plan of a statement.
pub struct TableScan {
    /// The table's name as the statement spells it.
    pub label: String,
    /// Whether the scan makes the list for an `IN (SELECT …)`.
    pub is_listed: bool,
}

/// The engine's own error for a statement.
#[derive(Clone, Debug)]
pub struct SqlError {
    pub message: String,
    /// The byte of the statement that the engine points at.
    pub offset: Option<usize>,
}

impl SqlError {
    fn needs_server() -> Self {
        Self { message: "only a PostgreSQL server can describe this table".to_owned(), offset: None }
    }
}

/// A foreign key, with the table that it belongs to.
pub(crate) struct ChildKey {
    pub child: Rc<Table>,
    pub key: ForeignKey,
}

/// Every foreign key that a change to a table can meet.
pub(crate) fn children(catalog: &dyn Catalog, parent: &Table) -> Vec<ChildKey> {
    let mut children = Vec::new();
    for child in catalog.tables() {
        for key in child.foreign_keys.iter().filter(|key| key.applies_to(parent)) {
            children.push(ChildKey { child: child.clone(), key: key.clone() });
        }
    }
    children
}

/// The tables that have a foreign key to some of a table's rows, whether or not it is enforced.
pub(crate) fn referrers(catalog: &dyn Catalog, parent: &Table) -> Vec<Rc<Table>> {
    let name = parent.sql();
    let refers = |key: &ForeignKey| key.refers(parent) || key.parent_ancestors.contains(&name);
    catalog.tables().into_iter().filter(|child| child.foreign_keys.iter().any(refers)).collect()
}

/// The columns of a table that foreign keys refer to.
pub(crate) fn referred_columns(catalog: &dyn Catalog, parent: &Table) -> BTreeSet<String> {
    let mut columns = BTreeSet::new();
    for child in referrers(catalog, parent) {
        for key in child.foreign_keys.iter().filter(|key| key.refers(parent)) {
            columns.extend(key.pairs(&child, parent).into_iter().map(|pair| pair.parent));
        }
    }
    columns
}
