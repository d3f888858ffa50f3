//! PostgreSQL has no copy of its schema to try DDL on, and trying it on the real tables would lock the application out. So it is
//! tried on *stand-ins*: empty temporary tables under the same names, in a transaction that is never committed. From then on the
//! catalog shows each in the place of its table.

use std::rc::Rc;

use super::description::TableDescription;
use super::{SqlError, Table};
use crate::sql::TableName;

/// The schema in which the stand-ins, and all the relations that tried DDL makes, really are.
pub const TEMPORARY: &str = "pg_temp";

/// A table that is to get a stand-in.
pub struct RealTable {
    pub table: Rc<Table>,
    /// That of a view is empty.
    pub description: TableDescription,
}

pub trait StandIns {
    /// Whether a table is a stand-in, or has been made by DDL that was tried.
    fn contains(&self, table: &Table) -> bool;

    /// The schema in which a bare name is made.
    fn first_schema(&self) -> Option<&String>;

    /// Runs the statements that make stand-ins for some tables. False if the server has refused any of them.
    fn add(&mut self, tables: &[RealTable], statements: &[String]) -> bool;

    /// Whether a name reaches a real relation of any kind.
    fn reaches_real_relation(&self, name: &TableName) -> bool;

    /// Runs DDL about relations that are all named in [`TEMPORARY`]. Any new ones are shown in `schema`, or else in the first of
    /// the search path. False if it has failed for a reason that the real tables may not have.
    fn change_relations(&mut self, ddl: &str, schema: Option<&str>) -> Result<bool, SqlError>;

    /// Runs DDL about a function, a type or the like, which locks no table. False if it has failed.
    fn change_other_object(&mut self, ddl: &str) -> bool;

    /// Has the server parse a statement of any kind, and no more.
    fn check_syntax(&self, sql: &str) -> Result<(), SqlError>;
}
