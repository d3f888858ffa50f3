//! The columns of a log, and the conditions that all its SQL is made of.
//!
//! In that SQL an entry is `e`, and a row of the user's table `t`. The entries at hand are those with ids after `:loN` and up to
//! `:hiN`, where N is the log's number, that have not been left.

use crate::catalog::key::{Key, all_of};
use crate::catalog::{Affinity, Column, Table};
use crate::dialect::Dialect;
use crate::job::undo::{LoggedColumn, UndoLog};

/// A log, with its table as that is now.
#[derive(Clone)]
pub struct LoggedTable {
    pub log: UndoLog,
    pub table: Table,
    /// From 1, among the logs that are worked on together.
    pub number: usize,
    /// The table's own description of each column of the log.
    pub(super) columns: Vec<Column>,
    pub(super) key: Option<Key>,
}

/// A row as it was before an entry's change, or after.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Old,
    New,
}

impl Side {
    /// The column that says whether an entry has such a row.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Old => "has_old",
            Self::New => "has_new",
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Old => Self::New,
            Self::New => Self::Old,
        }
    }
}

impl LoggedColumn {
    pub(crate) fn of(dialect: Dialect, column: &Column, is_updated: bool) -> Self {
        let definition = column.definition_as(dialect, "c")["c".len()..].trim_start().to_owned();
        Self { name: column.name.clone(), definition, is_updated }
    }
}

impl LoggedTable {
    /// The error says what no longer fits.
    pub(crate) fn new(log: &UndoLog, table: &Table, number: usize) -> Result<Self, String> {
        let mut columns = Vec::new();
        for logged in &log.columns {
            let column = table.column(&logged.name).ok_or_else(|| format!("its column `{}` is gone", logged.name))?;
            let now = LoggedColumn::of(table.dialect, column, logged.is_updated).definition;
            if now != logged.definition {
                return Err(format!("its column `{}` was {}, and is now {now}", logged.name, logged.definition));
            }
            columns.push(column.clone());
        }
        let has_logged_columns = |key: &Key| key.names().eq(log.key.iter().map(String::as_str));
        let key = Key::of_saved_changes(table).into_iter().chain(Key::of_rows(table)).find(has_logged_columns);
        if key.is_none() && !log.key.is_empty() {
            return Err(format!("its key is no longer {}", log.key.join(", ")));
        }
        Ok(Self { log: log.clone(), table: table.clone(), number, columns, key })
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.table.dialect
    }

    /// The log's columns, for `CREATE TABLE`. An entry that has been left has the position of its batch in `left_at`.
    pub fn definitions(&self) -> String {
        let id = if self.dialect().has_clustered_tables() { "INTEGER" } else { "BIGINT" };
        let own = "has_old SMALLINT, has_new SMALLINT, was_broken SMALLINT, left_at BIGINT, conflict TEXT";
        let mut definitions = vec![format!("id {id} PRIMARY KEY"), own.to_owned()];
        definitions.extend(
            self.slots().map(|(at, side)| format!("{} {}", self.slot(at, side), self.log.columns[at].definition)),
        );
        definitions.join(", ")
    }

    pub fn create_index(&self) -> String {
        format!("CREATE INDEX {0}_left ON {0} (left_at) WHERE left_at IS NOT NULL", self.log.name)
    }

    /// The position of the column and the side for which each value of an entry stands.
    pub(super) fn slots(&self) -> impl Iterator<Item = (usize, Side)> {
        self.all().map(|at| (at, Side::Old)).chain(self.updated().map(|at| (at, Side::New)))
    }

    /// The name of the log's column that has a value.
    pub(super) fn slot(&self, at: usize, side: Side) -> String {
        let letter = if side == Side::New && self.log.columns[at].is_updated { 'n' } else { 'v' };
        format!("{letter}{}", at + 1)
    }

    pub(super) fn value(&self, at: usize, side: Side) -> String {
        format!("e.{}", self.slot(at, side))
    }

    pub(super) fn values(&self, columns: &[usize], side: Side) -> Vec<String> {
        columns.iter().map(|at| self.value(*at, side)).collect()
    }

    pub(super) fn ident(&self, at: usize) -> String {
        self.dialect().ident(&self.columns[at].name)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = usize> + use<> {
        0..self.columns.len()
    }

    pub(super) fn updated(&self) -> impl Iterator<Item = usize> {
        self.all().filter(|at| self.log.columns[*at].is_updated)
    }

    /// The columns that are a row's own values: neither generated, nor SQLite's hidden rowid.
    pub(super) fn stored(&self) -> Vec<usize> {
        self.all().filter(|at| self.columns[*at].generated_from.is_none() && !self.columns[*at].hidden).collect()
    }

    /// Absent unless the log has all these columns.
    pub(super) fn positions<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Option<Vec<usize>> {
        names.into_iter().map(|name| self.columns.iter().position(|column| column.name == *name)).collect()
    }

    /// The columns by which a row is known.
    pub(super) fn identity(&self) -> Vec<usize> {
        self.positions(&self.log.key).filter(|key| !key.is_empty()).unwrap_or_else(|| self.stored())
    }

    pub(super) fn hidden_rowid(&self) -> Option<usize> {
        self.all().find(|at| self.columns[*at].hidden)
    }

    pub(super) fn in_range(&self) -> String {
        let terms = [format!("e.id > :lo{}", self.number), format!("e.id <= :hi{}", self.number)];
        let has_hints = self.dialect().takes_likelihood_hints();
        terms.map(|term| if has_hints { format!("likelihood({term}, 0.0001)") } else { term }).join(" AND ")
    }

    pub(super) fn at_hand(&self) -> String {
        format!("{} AND e.left_at IS NULL", self.in_range())
    }

    /// A query over the entries at hand.
    pub(super) fn select(&self, results: &str, condition: &str) -> String {
        format!("SELECT {results} FROM {} AS e WHERE {} AND {condition}", self.log.name, self.at_hand())
    }

    /// True if two values of a column are the same in every bit.
    pub(super) fn are_identical(&self, at: usize, one: &str, other: &str) -> String {
        match self.dialect() {
            Dialect::Postgres => format!("pg_catalog.record_image_eq(ROW({one}), ROW({other}))"),
            // With no affinity, 1 and 1.0 stay apart.
            Dialect::Sqlite if self.columns[at].affinity == Affinity::Blob => {
                format!("({one} IS {other} COLLATE BINARY AND rowmill_digest({one}) = rowmill_digest({other}))")
            }
            Dialect::Sqlite => format!("({one} IS {other} COLLATE BINARY)"),
        }
    }

    /// True if an entry's update has left a column as it was.
    pub(super) fn is_unchanged(&self, at: usize) -> String {
        self.are_identical(at, &self.value(at, Side::Old), &self.value(at, Side::New))
    }

    /// True of an entry that has values for some columns on one side which it does not have on the other. Absent if none can.
    pub(super) fn has_only(&self, side: Side, columns: &[usize]) -> Option<String> {
        let mut ways = Vec::new();
        let has_entries_with_one_side = if side == Side::Old { self.log.has_deletes } else { self.log.has_inserts };
        if has_entries_with_one_side {
            ways.push(format!("e.{} = 0", side.other().flag()));
        }
        ways.extend(
            self.updated().filter(|at| columns.contains(at)).map(|at| format!("NOT {}", self.is_unchanged(at))),
        );
        ways.first()?;
        let mut terms = vec![format!("e.{} = 1", side.flag()), format!("({})", ways.join(" OR "))];
        terms.extend(self.values(columns, side).iter().map(|value| format!("{value} IS NOT NULL")));
        Some(all_of(terms))
    }

    /// What stands for the entries in a join by [`is_row`](Self::is_row). Those of a table with no key each get a row that has their
    /// new values.
    pub(super) fn located(&self) -> String {
        let log = &self.log.name;
        match (&self.key, self.table.is_distributed()) {
            (Some(_), false) => format!("{log} AS e"),
            // Citus sends the nodes what a subquery gives.
            (Some(_), true) => format!("({} OFFSET 0) AS e", self.select("*", "1 = 1")),
            (None, false) => format!(
                "(SELECT e.*, found.rowmill_table, found.rowmill_place\n  FROM {}\n  \
                 JOIN (SELECT t.tableoid AS rowmill_table, t.ctid AS rowmill_place, {image} AS image,\n    \
                 row_number() OVER (PARTITION BY {image} ORDER BY t.tableoid, t.ctid DESC) AS nth\n    \
                 FROM {} AS t WHERE {}) AS found USING (image, nth)) AS e",
                self.numbered_entries(),
                self.table.sql(),
                self.has_image_of_entry(),
                image = self.row_image("t.")
            ),
            // A place names no row there, so equal rows are only counted.
            (None, true) => format!(
                "(SELECT e.* FROM {}\n  JOIN (SELECT {} AS image, count(*) AS equal_rows FROM {} AS t WHERE {} GROUP BY 1) \
                 AS found USING (image) WHERE nth <= equal_rows) AS e",
                self.numbered_entries(),
                self.row_image("t."),
                self.table.sql(),
                self.has_image_of_entry()
            ),
        }
    }

    /// A text that is the same for two rows only if their stored values are. `value` gives the SQL for each.
    fn image(&self, value: impl Fn(usize) -> String) -> String {
        format!("ROW({})::text", self.stored().iter().map(|at| value(*at)).collect::<Vec<_>>().join(", "))
    }

    pub(super) fn row_image(&self, prefix: &str) -> String {
        self.image(|at| format!("{prefix}{}", self.ident(at)))
    }

    /// The entries at hand that have a new row, each with its `image`, and its number `nth` among those with the same.
    pub(super) fn numbered_entries(&self) -> String {
        let image = self.image(|at| self.value(at, Side::New));
        format!(
            "(SELECT e.*, {image} AS image, row_number() OVER (PARTITION BY {image} ORDER BY e.id) AS nth\n    \
             FROM {} AS e WHERE {} AND e.has_new = 1) AS e",
            self.log.name,
            self.at_hand()
        )
    }

    /// True of the rows that have the new values of an entry at hand.
    pub(super) fn has_image_of_entry(&self) -> String {
        let stored = self.stored();
        let is_indexed =
            |at: &&usize| self.table.is_indexed_by(&self.columns[**at].name) && self.columns[**at].operators.is_none();
        let is_short = |at: &&usize| self.columns[**at].has_short_values();
        let narrowing = stored.iter().find(is_indexed).or(stored.iter().find(is_short)).map(|at| {
            let (column, values) = (self.ident(*at), self.select(&self.value(*at, Side::New), "e.has_new = 1"));
            let is_among = if is_indexed(&at) && self.columns[*at].has_short_values() {
                format!("= ANY (ARRAY({values}))")
            } else {
                format!("IN ({values})")
            };
            format!("(t.{column} {is_among} OR t.{column} IS NULL) AND ")
        });
        let images = self.select(&self.image(|at| self.value(at, Side::New)), "e.has_new = 1");
        self.table.on_route("t.", format!("{}{} IN ({images})", narrowing.unwrap_or_default(), self.row_image("t.")))
    }

    /// True of the row that an entry's change has left.
    pub(super) fn is_row(&self) -> String {
        self.table.on_route("t.", self.has_key_of_entry())
    }

    fn has_key_of_entry(&self) -> String {
        let Some(key) = &self.key else {
            if self.table.is_distributed() {
                return format!("{} = e.image", self.row_image("t."));
            }
            return "t.ctid = e.rowmill_place AND t.tableoid = e.rowmill_table".to_owned();
        };
        let values = self.values(&self.identity(), Side::New);
        let rowid = self.hidden_rowid().filter(|_| key.parts.iter().any(|part| !part.column.not_null));
        let Some(rowid) = rowid else { return key.equals("t.", |part| values[part].clone()) };
        let mut terms: Vec<_> = key
            .parts
            .iter()
            .zip(&values)
            .map(|(part, value)| format!("t.{} IS {value}{}", part.sql(), part.collate()))
            .collect();
        let is_whole = all_of(values.iter().map(|value| format!("{value} IS NOT NULL")).collect());
        terms.push(format!("({is_whole} OR t.{} = {})", self.ident(rowid), self.value(rowid, Side::New)));
        all_of(terms)
    }

    /// What a reviewer is told is saved.
    pub(crate) fn summary(&self) -> String {
        if self.log.has_inserts || self.log.has_deletes || self.has_no_declared_key() {
            return format!("{} (whole rows)", self.table.sql());
        }
        format!("{} ({})", self.table.sql(), self.all().map(|at| self.ident(at)).collect::<Vec<_>>().join(", "))
    }

    /// If so, only its values show that a row is the one which was changed.
    pub(super) fn has_no_declared_key(&self) -> bool {
        self.key.as_ref().is_none_or(Key::is_hidden_rowid)
    }
}
