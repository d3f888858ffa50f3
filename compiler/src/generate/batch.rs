//! The temporary table behind `{{ chunk }}`: the rows that a batch picked, as they were when it picked them.

use std::collections::BTreeSet;

use super::{BoundedSql, KeyedSource};
use crate::catalog::Column;
use crate::catalog::key::Key;
use crate::dialect::Dialect;
use crate::job::template::BATCH;

/// A temporary table that is empty at the start of each batch.
#[derive(Clone, Debug)]
pub struct TempTable {
    pub name: &'static str,
    pub create: String,
}

#[derive(Clone, Debug)]
pub struct BatchTable {
    pub table: TempTable,
    pub fill: BoundedSql,
}

impl TempTable {
    pub fn new(dialect: Dialect, name: &'static str, definitions: &str, options: &str) -> Self {
        // A table that outlived its transaction would be lost behind a connection pooler.
        let options = if dialect.is_postgres() { " ON COMMIT DROP" } else { options };
        Self { name, create: format!("CREATE TEMP TABLE {name} ({definitions}){options}") }
    }

    /// A table with these columns, stored in the order of a key that is among them.
    pub(super) fn keyed<'a>(name: &'static str, key: &Key, columns: impl Iterator<Item = &'a Column>) -> Self {
        let dialect = key.dialect;
        let is_rowid = |column: &Column| key.index.is_none() && key.parts[0].column.name == column.name;
        let define = |column: &Column| match is_rowid(column) {
            true => format!("{} INTEGER PRIMARY KEY", dialect.ident(&column.name)),
            false => column.definition_as(dialect, &column.name),
        };
        let mut definitions: Vec<_> = columns.map(define).collect();
        let has_own_key = key.index.is_some() && !dialect.is_postgres();
        definitions.extend(has_own_key.then(|| format!("PRIMARY KEY ({})", key.order_by(""))));
        Self::new(dialect, name, &definitions.join(", "), if has_own_key { " WITHOUT ROWID" } else { "" })
    }

    /// The statements that make the table on SQLite, and tell the planner that it is the small side of any join.
    pub fn sqlite_setup(&self) -> [String; 4] {
        let size =
            format!("INSERT INTO temp.sqlite_stat1 VALUES ('{}', NULL, '100'), ('{0}', '{0}', '100')", self.name);
        [self.create.clone(), format!("ANALYZE temp.{}", self.name), size, "ANALYZE temp.sqlite_master".to_owned()]
    }
}

impl BatchTable {
    /// With the source's key and those of its columns that are `wanted`. `lock` keeps other writers off the rows.
    pub(crate) fn new(keyed: &KeyedSource, wanted: &BTreeSet<String>, filter: Option<&str>, lock: bool) -> Self {
        let dialect = keyed.key.dialect;
        let is_wanted =
            |column: &&Column| wanted.contains(&column.name) || keyed.row_key.names().any(|name| name == column.name);
        let columns: Vec<_> = keyed.table.columns.iter().filter(is_wanted).collect();
        let names = columns.iter().map(|column| dialect.ident(&column.name)).collect::<Vec<_>>().join(", ");
        // A hidden rowid must stay hidden from `SELECT *`.
        let hides_rowid = keyed.row_key.index.is_none() && keyed.row_key.parts[0].column.hidden;
        let shown: Vec<_> = columns
            .iter()
            .filter(|column| !column.hidden)
            .map(|column| column.definition_as(dialect, &column.name))
            .collect();
        let table = match hides_rowid && !shown.is_empty() {
            true => TempTable::new(dialect, BATCH, &shown.join(", "), ""),
            false => TempTable::keyed(BATCH, &keyed.row_key, columns.iter().copied()),
        };
        let fill = BoundedSql::text(format!("INSERT INTO {BATCH} ({names})\n")).then(keyed.select(&names, filter));
        Self { table, fill: fill.push(if lock { dialect.row_lock() } else { "" }) }
    }
}
