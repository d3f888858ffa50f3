//! The temporary tables that a batch works with.

use crate::catalog::Column;
use crate::catalog::key::Key;
use crate::dialect::Dialect;

/// A temporary table that is empty at the start of each batch.
#[derive(Clone, Debug)]
pub struct TempTable {
    pub name: String,
    pub create: String,
    /// The statement without its options.
    definition: String,
    dialect: Dialect,
}

impl TempTable {
    /// `options` follow the parentheses, where the table outlives its transaction.
    pub fn new(dialect: Dialect, name: &str, definitions: &str, options: &str) -> Self {
        let options = if dialect.temp_tables_end_at_commit() { " ON COMMIT DROP" } else { options };
        let definition = format!("CREATE TEMP TABLE {name} ({definitions})");
        Self { name: name.to_owned(), create: format!("{definition}{options}"), definition, dialect }
    }

    /// On PostgreSQL, makes the table for all the batches of a session that no pooler shares.
    pub fn create_for_session(&self) -> String {
        format!("{} ON COMMIT DELETE ROWS", self.definition)
    }

    /// A table with these columns, stored in the order of a key that is among them.
    pub(crate) fn keyed<'a>(name: &str, key: &Key, columns: impl Iterator<Item = &'a Column>) -> Self {
        let dialect = key.dialect;
        let mut definitions = Vec::new();
        for column in columns {
            let is_rowid =
                dialect.has_clustered_tables() && key.index.is_none() && key.parts[0].column.name == column.name;
            if is_rowid {
                definitions.push(format!("{} INTEGER PRIMARY KEY", dialect.ident(&column.name)));
            } else {
                definitions.push(column.definition_as(dialect, &column.stored_name(dialect)));
            }
        }
        let mut options = "";
        if key.index.is_some() && dialect.has_clustered_tables() {
            definitions.push(format!("PRIMARY KEY ({})", key.order_by("")));
            options = " WITHOUT ROWID";
        }
        Self::new(dialect, name, &definitions.join(", "), options)
    }

    /// The statements that make the table, and tell the planner that it is small.
    pub fn setup(&self) -> Vec<String> {
        let mut statements = vec![self.create.clone()];
        statements.extend(self.dialect.assume_small(&self.name));
        statements
    }
}
