//! Online changes on PostgreSQL, by a role that only owns the table.

mod definition;
mod in_place;
mod names;
mod rebuild;
mod sequences;

pub(crate) use self::definition::{EmptyTable, index_body};
pub(crate) use self::in_place::InPlace;
pub(crate) use self::names::default_name;
pub(crate) use self::rebuild::Rebuild;
pub(crate) use self::sequences::Sequences;
use super::{ObjectKind, OwnObject};
use crate::catalog::Table;
use crate::catalog::description::Relation;
use crate::dialect::Dialect;

fn ident(name: &str) -> String {
    Dialect::Postgres.ident(name)
}

fn string(text: &str) -> String {
    Dialect::Postgres.string(text)
}

/// A foreign key that a table is to have.
#[derive(Clone)]
pub(crate) struct NewForeignKey {
    pub name: String,
    /// From `FOREIGN KEY` on. It ends with `NOT VALID` unless it is to be validated.
    pub definition: String,
    pub is_valid: bool,
    pub columns: Vec<String>,
}

impl Relation {
    pub(crate) fn of(table: &Table) -> Self {
        Self { schema: table.schema.clone(), name: table.name.clone() }
    }

    fn sql(&self) -> String {
        self.sibling(&self.name)
    }

    /// Another name in the same schema, ready for SQL.
    fn sibling(&self, name: &str) -> String {
        format!("{}.{}", ident(&self.schema), ident(name))
    }

    fn constraint(&self, kind: ObjectKind, name: &str) -> OwnObject {
        OwnObject { kind, schema: self.schema.clone(), table: self.name.clone(), name: name.to_owned() }
    }

    fn add_constraint(&self, name: &str, definition: &str) -> String {
        format!("ALTER TABLE {} ADD CONSTRAINT {} {definition}", self.sql(), ident(name))
    }

    /// Adds a constraint without reading a row. One that is to be valid joins the `leftovers`.
    fn add_unchecked(&self, name: &str, definition: &str, is_valid: bool, leftovers: &mut Vec<OwnObject>) -> String {
        if !is_valid {
            return self.add_constraint(name, definition);
        }
        leftovers.push(self.constraint(ObjectKind::Unvalidated, name));
        self.add_constraint(name, &format!("{definition} NOT VALID"))
    }
}

/// Gives a row if a table has an index, a constraint or a trigger of rowmill's.
fn conflict_query(table: &Table) -> String {
    format!(
        "SELECT 1 FROM (\
         SELECT tgrelid, tgname FROM pg_catalog.pg_trigger \
         UNION ALL SELECT conrelid, conname FROM pg_catalog.pg_constraint \
         UNION ALL SELECT indrelid, relname FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid\
         ) AS attached (relation, name) WHERE name ~ '^rowmill_' \
         AND relation IN (SELECT to_regclass({0}) UNION SELECT relid FROM pg_partition_tree(to_regclass({0})))",
        string(&table.sql())
    )
}
