//! What an online change makes for itself. The names come from the table's, so that the compiled SQL is the same in every
//! run, and two jobs cannot change one table at a time.

use serde::{Deserialize, Serialize};

use crate::catalog::Table;
use crate::dialect::Dialect;

/// PostgreSQL cuts a name after so many bytes.
pub(crate) const LONGEST_NAME: usize = 63;

/// In the order in which they can be dropped. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectKind {
    /// One of SQLite's. Those of PostgreSQL go with their function.
    Trigger,
    Function,
    Constraint,
    Index,
    Table,
    Sequence,
    /// A constraint of the application's that is yet to be validated. It is never dropped.
    Unvalidated,
    /// A foreign key that each partition of a table has, and that the table itself is yet to get. Nor is that dropped.
    PartitionedKey,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnObject {
    pub kind: ObjectKind,
    /// Empty on SQLite, and for a table among the records.
    pub schema: String,
    /// That of a constraint, and else empty.
    pub table: String,
    pub name: String,
}

impl OwnObject {
    fn qualified(&self, dialect: Dialect, name: &str) -> String {
        if self.schema.is_empty() {
            dialect.ident(name)
        } else {
            format!("{}.{}", dialect.ident(&self.schema), dialect.ident(name))
        }
    }

    /// Its name for SQL, unless it is a constraint.
    pub fn sql(&self, dialect: Dialect) -> String {
        self.qualified(dialect, &self.name)
    }

    pub fn drop_statement(&self, dialect: Dialect) -> Option<String> {
        let name = self.sql(dialect);
        Some(match self.kind {
            ObjectKind::Trigger => format!("DROP TRIGGER IF EXISTS {name}"),
            ObjectKind::Function => format!("DROP FUNCTION IF EXISTS {name} CASCADE"),
            ObjectKind::Constraint => self.about_constraint(dialect, "DROP CONSTRAINT IF EXISTS"),
            ObjectKind::Index => format!("DROP INDEX IF EXISTS {name}"),
            ObjectKind::Table => format!("DROP TABLE IF EXISTS {name}"),
            ObjectKind::Sequence => format!("DROP SEQUENCE IF EXISTS {name}"),
            ObjectKind::Unvalidated | ObjectKind::PartitionedKey => return None,
        })
    }

    /// For a function, a query for a session whose snapshot may be older than that.
    pub fn older_snapshot_query(&self) -> String {
        let dialect = Dialect::Postgres;
        format!(
            "SELECT pid FROM pg_catalog.pg_stat_activity, pg_catalog.pg_proc f WHERE f.oid = to_regproc({}) \
             AND datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid() \
             AND age(backend_xmin) >= age(f.xmin) LIMIT 1",
            dialect.string(&self.sql(dialect))
        )
    }

    /// For a constraint of PostgreSQL's.
    pub fn validate_statement(&self) -> String {
        self.about_constraint(Dialect::Postgres, "VALIDATE CONSTRAINT")
    }

    /// For a [`ObjectKind::PartitionedKey`], a query for the statement that adds it, if any partition has it.
    pub fn partitioned_key_query(&self) -> String {
        let dialect = Dialect::Postgres;
        let table = dialect.string(&self.qualified(dialect, &self.table));
        format!(
            "SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', {table}, conname, pg_get_constraintdef(oid)) \
             FROM pg_catalog.pg_constraint WHERE conname = {} AND conparentid = 0 AND convalidated \
             AND conrelid IN (SELECT relid FROM pg_partition_tree(to_regclass({table})) WHERE isleaf) LIMIT 1",
            dialect.string(&self.name)
        )
    }

    fn about_constraint(&self, dialect: Dialect, action: &str) -> String {
        format!("ALTER TABLE IF EXISTS {} {action} {}", self.qualified(dialect, &self.table), dialect.ident(&self.name))
    }
}

#[derive(Clone)]
pub(crate) struct OwnNames {
    pub dialect: Dialect,
    schema: String,
    table: String,
}

impl OwnNames {
    pub fn of(table: &Table) -> Self {
        let schema = if table.dialect.schemas_are_files() { String::new() } else { table.schema.clone() };
        Self { dialect: table.dialect, schema, table: table.name.clone() }
    }

    /// `role` is one word, such as `log`.
    pub fn name(&self, role: &str) -> String {
        let name = format!("rowmill_{role}_{}", self.table);
        if name.len() <= LONGEST_NAME {
            return name;
        }
        let sum = self.table.bytes().fold(0_u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        format!("{}_{sum:08x}", &name[..name.floor_char_boundary(LONGEST_NAME - 9)])
    }

    pub fn object(&self, kind: ObjectKind, role: &str) -> OwnObject {
        OwnObject { kind, schema: self.schema.clone(), table: String::new(), name: self.name(role) }
    }

    /// With its schema, where it has one.
    pub fn sql(&self, role: &str) -> String {
        self.object(ObjectKind::Table, role).sql(self.dialect)
    }

    /// Without its schema, as where an index or a constraint is made.
    pub fn ident(&self, role: &str) -> String {
        self.dialect.ident(&self.name(role))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_apart() {
        let name = |end: &str| OwnNames::of(&Table { name: "é".repeat(30) + end, ..Table::default() }).name("log");
        assert!(name("a").len() <= LONGEST_NAME);
        assert_ne!(name("a"), name("b"));
    }
}
