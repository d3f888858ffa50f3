//! What rowmill needs to know from `CREATE`, `DROP` and `ALTER` statements, which the engine's own listings omit.

mod alter_table;
mod create_index;
mod foreign_key;
mod kind;
mod removal;
mod sqlite_table;
mod subject;
mod table_body;
mod trigger;

pub(crate) use self::alter_table::{ActionKind, AlterTable};
pub(crate) use self::create_index::CreateIndex;
pub(crate) use self::foreign_key::ForeignKeyClause;
pub(crate) use self::kind::{StatementKind, classify, filling_query};
pub(crate) use self::removal::{removed_schemas, removed_tables};
pub use self::sqlite_table::{generated_from, on_conflict, virtual_content};
pub(crate) use self::subject::{Subject, subject};
pub(crate) use self::table_body::{Clause, ClauseKind, Entry, TableBody, without_qualifiers};
pub(crate) use self::trigger::{TriggerEvent, trigger};
use super::outline::{Outlined, Outliner};
use super::tree::Query;
use crate::dialect::Dialect;

/// The query of a `CREATE VIEW`.
pub(crate) fn view(dialect: Dialect, create_view: &str) -> Outlined<Query> {
    let mut cursor = Outliner::new(dialect, create_view);
    cursor.skip_past("AS")?;
    let query = cursor.query()?;
    cursor.eat(";");
    cursor.expect_end()?;
    Ok(query)
}
