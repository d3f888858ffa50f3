//! The statements of `move to`: a copy and a delete for the source and for each child that goes with it.

use super::rows_table::refers_to;
use crate::catalog::key::Key;
use crate::catalog::{Column, MAIN, Table};
use crate::dialect::Dialect;
use crate::sql::{OnConflict, TableName};

#[derive(Clone)]
pub struct Move {
    /// Each after the tables that it refers to.
    pub tables: Vec<MovedTable>,
    /// The attached file that the rows go to, if they leave the main one.
    pub file: Option<String>,
}

#[derive(Clone)]
pub struct MovedTable {
    pub from: Table,
    pub to: Table,
    /// The columns that are copied, ready for SQL.
    pub columns: Vec<String>,
    /// True of the rows that the batch moves.
    condition: String,
}

impl MovedTable {
    /// `parents` are the tables that are already moved. With none, this is the first, whose rows the temporary table
    /// `listed` has by their `row_key`. Absent if the table refers to none of them.
    pub(crate) fn new(from: &Table, to: &Table, listed: &str, row_key: &Key, parents: &[MovedTable]) -> Option<Self> {
        let is_stored = |column: &&Column| {
            to.visible_columns()
                .any(|theirs| theirs.name.eq_ignore_ascii_case(&column.name) && theirs.generated_from.is_none())
        };
        let columns = from.visible_columns().filter(is_stored).map(|column| from.dialect.ident(&column.name)).collect();
        let mut conditions = Vec::new();
        if parents.is_empty() {
            conditions.push(row_key.is_in("", listed, &row_key.as_stored()));
        }
        for (index, parent) in parents.iter().enumerate() {
            let moved_rows = if index == 0 {
                listed.to_owned()
            } else {
                format!("{} WHERE {}", parent.from.sql(), parent.condition)
            };
            for key in from.foreign_keys.iter().filter(|key| key.refers(&parent.from)) {
                conditions.push(refers_to(from, key, &parent.from, &moved_rows));
            }
        }
        if conditions.is_empty() {
            return None;
        }
        let mut condition = conditions.join(" OR ");
        // A foreign key between distributed tables always pairs their distribution columns.
        if from.is_colocated_with(parents.first().map_or(from, |first| &first.from)) {
            condition = from.on_route("", if conditions.len() > 1 { format!("({condition})") } else { condition });
        }
        Some(Self { from: from.clone(), to: to.clone(), columns, condition })
    }

    /// The statements that make a missing destination: the same columns, and an index where the key was.
    /// It has no constraints, since an archive may meet one id twice, and outlives the rows that it refers to.
    pub fn create(from: &Table, to: &TableName) -> Vec<String> {
        let dialect = from.dialect;
        let mut statements = vec![create_table(from, to)];
        let key: Vec<_> = from.primary_key().iter().map(|column| dialect.ident(column)).collect();
        if !key.is_empty() {
            let index = dialect.ident(&format!("{}_key", to.name));
            let target = dialect.index_on_table(&schema_prefix(dialect, to), &index, &dialect.ident(&to.name));
            statements.push(format!("CREATE INDEX IF NOT EXISTS {target} ({})", key.join(", ")));
        }
        statements
    }

    /// [`create`](Self::create), for this table's destination. On Citus it is distributed as the table is.
    pub fn create_destination(&self) -> Vec<String> {
        let mut statements = Self::create(&self.from, &self.destination());
        if let Some(column) = self.from.distribution_column() {
            let [to, column, from] =
                [&self.to.sql(), &column.name, &self.from.sql()].map(|name| self.from.dialect.string(name));
            statements.push(format!("SELECT create_distributed_table({to}, {column}, colocate_with => {from})"));
        }
        statements
    }

    /// The same, on a connection to the destination's own file.
    pub fn create_destination_in_own_file(&self) -> Vec<String> {
        Self::create(&self.from, &TableName::bare(&self.to.name))
    }

    /// Makes a missing destination without its index.
    pub fn create_destination_table(&self) -> String {
        create_table(&self.from, &self.destination())
    }

    fn destination(&self) -> TableName {
        TableName { schema: Some(self.to.schema.clone()), ..TableName::bare(&self.to.name) }
    }

    fn select(&self, results: &str) -> String {
        format!("SELECT {results} FROM {}\nWHERE {}", self.from.sql(), self.condition)
    }

    /// The rows that the batch moves.
    pub fn select_rows(&self) -> String {
        self.select(&self.columns.join(", "))
    }

    /// `INSERT INTO table (columns)`. A row that the destination would ignore or replace must be an error.
    fn insert_into(&self, table: &str) -> String {
        let or = if self.to.on_conflict.is_some_and(|how| how != OnConflict::Fail) { " OR ABORT" } else { "" };
        format!("INSERT{or} INTO {table} ({}){}", self.columns.join(", "), self.to.dialect.override_identity())
    }

    pub fn copy(&self) -> String {
        format!("{}\n{}", self.insert_into(&self.to.sql()), self.select_rows())
    }

    /// Inserts one row of [`select_rows`](Self::select_rows) on a connection to the destination's own file. It returns
    /// the copy's digest and then its `key`.
    pub fn copy_row_to_own_file(&self, key: &[String]) -> String {
        let dialect = self.to.dialect;
        let values = vec!["?"; self.columns.len()].join(", ");
        let insert = self.insert_into(&dialect.ident(&self.to.name));
        format!("{insert} VALUES ({values}) RETURNING {}, {}", dialect.digest(&self.columns), key.join(", "))
    }

    pub fn delete(&self) -> String {
        format!("DELETE FROM {}\nWHERE {}", self.from.sql(), self.condition)
    }
}

fn create_table(from: &Table, to: &TableName) -> String {
    let dialect = from.dialect;
    let columns: Vec<_> =
        from.visible_columns().map(|column| format!("  {}", column.definition_as(dialect, &column.name))).collect();
    let name = schema_prefix(dialect, to) + &dialect.ident(&to.name);
    format!("CREATE TABLE IF NOT EXISTS {name} (\n{}\n)", columns.join(",\n"))
}

/// Empty, or a table's schema and a dot.
fn schema_prefix(dialect: Dialect, table: &TableName) -> String {
    match &table.schema {
        Some(schema) if schema != MAIN => format!("{}.", dialect.ident(schema)),
        _ => String::new(),
    }
}

impl Move {
    /// Whether the rows of `child` go with those of `parent` that they refer to.
    pub(crate) fn takes_along(&self, parent: &Table, child: &Table) -> bool {
        self.tables.iter().skip_while(|moved| moved.from != *parent).skip(1).any(|moved| moved.from == *child)
    }

    /// The part of the move that starts from the rows of one of its tables, which `listed` has by their `row_key`.
    pub(super) fn starting_from(&self, table: &Table, listed: &str, row_key: &Key) -> Self {
        let mut tables = Vec::new();
        for moved in self.tables.iter().skip_while(|moved| moved.from != *table) {
            tables.extend(MovedTable::new(&moved.from, &moved.to, listed, row_key, &tables));
        }
        Self { tables, file: self.file.clone() }
    }

    /// What a batch runs once its batch table is filled.
    pub fn batch_statements(&self) -> Vec<String> {
        if !self.tables[0].from.dialect.statements_see_new_commits() {
            return self.statements();
        }
        let mut statements = self.lock_statements();
        if self.takes_single_statement() {
            statements.push(self.single_statement());
        } else {
            statements.extend(self.statements());
        }
        statements
    }

    /// Citus would run the parts of [`single_statement`](Self::single_statement) one by one, so that a cascade could take the
    /// children before they are copied.
    pub fn takes_single_statement(&self) -> bool {
        !self.tables.iter().any(|table| table.from.is_distributed() || table.to.is_distributed())
    }

    /// Every copy, parents first, and then every delete, children first.
    pub fn statements(&self) -> Vec<String> {
        self.tables.iter().map(MovedTable::copy).chain(self.tables.iter().rev().map(MovedTable::delete)).collect()
    }

    /// Locks that keep new rows from referring to the children that are about to move, and those that are copied and deleted by
    /// different statements from changing in between.
    pub fn lock_statements(&self) -> Vec<String> {
        let is_parent = |table: &&MovedTable| {
            self.tables.iter().any(|child| child.from.foreign_keys.iter().any(|key| key.refers(&table.from)))
        };
        let lock = |table: &MovedTable| table.select("1") + table.from.dialect.row_lock();
        self.tables[1..].iter().filter(|table| is_parent(table) || !self.takes_single_statement()).map(lock).collect()
    }

    /// One statement that copies exactly what it deletes. It gives the number of rows deleted and the number copied,
    /// for each table in turn.
    pub fn single_statement(&self) -> String {
        let mut parts = Vec::new();
        let mut counts = Vec::new();
        for (index, table) in self.tables.iter().enumerate() {
            let number = index + 1;
            let insert = table.insert_into(&table.to.sql());
            parts.push(format!("deleted_{number} AS (\n{}\nRETURNING {}\n)", table.delete(), table.columns.join(", ")));
            parts.push(format!("copied_{number} AS (\n{insert}\nSELECT * FROM deleted_{number} RETURNING 1\n)"));
            counts.push(format!("(SELECT count(*) FROM deleted_{number}), (SELECT count(*) FROM copied_{number})"));
        }
        format!("WITH {}\nSELECT {}", parts.join(", "), counts.join(",\n  "))
    }
}
