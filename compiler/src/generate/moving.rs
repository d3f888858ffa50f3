//! The statements of `move to`: a copy and a delete for the source and for each child that goes with it.

use crate::catalog::key::{Key, is_among};
use crate::catalog::{Column, MAIN, Table};
use crate::job::template::BATCH;
use crate::sql::{OnConflict, TableName};

pub struct Move {
    /// Each after the tables that it refers to.
    pub tables: Vec<MovedTable>,
    /// The attached file that the rows go to, if they leave the main one.
    pub file: Option<String>,
}

pub struct MovedTable {
    pub from: Table,
    pub to: Table,
    /// The columns that are copied, ready for SQL.
    pub columns: Vec<String>,
    /// True of the rows that the batch moves.
    condition: String,
}

impl MovedTable {
    /// `parents` are the tables that are already moved. With none, this is the source.
    pub(crate) fn new(from: &Table, to: &Table, row_key: &Key, parents: &[MovedTable]) -> Option<Self> {
        let dialect = from.dialect;
        let is_stored = |column: &&Column| {
            to.visible_columns()
                .any(|theirs| theirs.name.eq_ignore_ascii_case(&column.name) && theirs.generated_from.is_none())
        };
        let columns = from.visible_columns().filter(is_stored).map(|column| dialect.ident(&column.name)).collect();
        let mut links = Vec::new();
        for (place, parent) in parents.iter().enumerate() {
            for key in from.foreign_keys.iter().filter(|key| key.refers(&parent.from)) {
                let pairs = key.pairs(from, &parent.from);
                // A foreign key compares as its parent does.
                let collate = |own: &str, theirs: &str| match (from.column(own), parent.from.column(theirs)) {
                    (Some(own), Some(theirs)) if own.collation != theirs.collation && !dialect.is_postgres() => {
                        format!(" COLLATE {}", theirs.collation.as_deref().unwrap_or("BINARY"))
                    }
                    _ => String::new(),
                };
                let own: Vec<_> =
                    pairs.iter().map(|(own, theirs)| dialect.ident(own) + &collate(own, theirs)).collect();
                let referred: Vec<_> = pairs.iter().filter_map(|(_, theirs)| parent.from.column(theirs)).collect();
                let theirs = pairs.iter().map(|(_, theirs)| dialect.ident(theirs)).collect::<Vec<_>>().join(", ");
                let rows = if place == 0 {
                    BATCH.to_owned()
                } else {
                    format!("{} WHERE {}", parent.from.sql(), parent.condition)
                };
                links.push(is_among(&own, &referred, &format!("SELECT {theirs} FROM {rows}")));
            }
        }
        links.extend(parents.is_empty().then(|| row_key.is_in("", BATCH, row_key)));
        (!links.is_empty()).then(|| Self { from: from.clone(), to: to.clone(), columns, condition: links.join(" OR ") })
    }

    /// The statements that make a missing destination: the same columns, and an index where the key was.
    /// It has no constraints, since an archive may meet one id twice, and outlives the rows that it refers to.
    pub fn create(from: &Table, to: &TableName) -> Vec<String> {
        let dialect = from.dialect;
        let schema = to
            .schema
            .as_ref()
            .filter(|schema| *schema != MAIN)
            .map(|schema| format!("{}.", dialect.ident(schema)))
            .unwrap_or_default();
        let name = dialect.ident(&to.name);
        let columns: Vec<_> =
            from.visible_columns().map(|column| format!("  {}", column.definition_as(dialect, &column.name))).collect();
        let mut statements = vec![format!("CREATE TABLE IF NOT EXISTS {schema}{name} (\n{}\n)", columns.join(",\n"))];
        let key = from.primary_key().iter().map(|column| dialect.ident(column)).collect::<Vec<_>>().join(", ");
        let index = dialect.ident(&format!("{}_key", to.name));
        let (index, table) = if dialect.is_postgres() { (index, schema + &name) } else { (schema + &index, name) };
        statements.extend((!key.is_empty()).then(|| format!("CREATE INDEX IF NOT EXISTS {index} ON {table} ({key})")));
        statements
    }

    /// The destination's name.
    pub fn destination(&self) -> TableName {
        TableName { schema: Some(self.to.schema.clone()), ..TableName::bare(&self.to.name) }
    }

    /// The rows that the batch moves.
    pub fn select(&self, results: &str) -> String {
        format!("SELECT {results} FROM {}\nWHERE {}", self.from.sql(), self.condition)
    }

    /// `INSERT INTO table (columns)`. A row that the destination would ignore or replace must be an error.
    pub fn insert_into(&self, table: &str) -> String {
        let or = if self.to.on_conflict.is_some_and(|how| how != OnConflict::Fail) { " OR ABORT" } else { "" };
        let overriding = if self.to.dialect.is_postgres() { " OVERRIDING SYSTEM VALUE" } else { "" };
        format!("INSERT{or} INTO {table} ({}){overriding}", self.columns.join(", "))
    }

    pub fn copy(&self) -> String {
        format!("{}\n{}", self.insert_into(&self.to.sql()), self.select(&self.columns.join(", ")))
    }

    pub fn delete(&self) -> String {
        format!("DELETE FROM {}\nWHERE {}", self.from.sql(), self.condition)
    }
}

impl Move {
    /// On SQLite: every copy, parents first, and then every delete, children first.
    pub fn statements(&self) -> Vec<String> {
        self.tables.iter().map(MovedTable::copy).chain(self.tables.iter().rev().map(MovedTable::delete)).collect()
    }

    /// On PostgreSQL: locks that keep new rows from referring to the children, and then one statement that copies
    /// exactly what it deletes. That gives the number of rows deleted and copied, for each table in turn.
    pub fn postgres_statements(&self) -> Vec<String> {
        let is_parent = |table: &&MovedTable| {
            self.tables.iter().any(|child| child.from.foreign_keys.iter().any(|key| key.refers(&table.from)))
        };
        let locks = self.tables[1..].iter().filter(is_parent).map(|table| table.select("1") + " FOR UPDATE");
        let (mut parts, mut counts) = (Vec::new(), Vec::new());
        for (number, table) in (1..).zip(&self.tables) {
            parts.push(format!("deleted_{number} AS (\n{}\nRETURNING {}\n)", table.delete(), table.columns.join(", ")));
            parts.push(format!(
                "copied_{number} AS (\n{}\nSELECT * FROM deleted_{number} RETURNING 1\n)",
                table.insert_into(&table.to.sql())
            ));
            counts.push(format!("(SELECT count(*) FROM deleted_{number}), (SELECT count(*) FROM copied_{number})"));
        }
        locks.chain([format!("WITH {}\nSELECT {}", parts.join(", "), counts.join(",\n  "))]).collect()
    }
}
