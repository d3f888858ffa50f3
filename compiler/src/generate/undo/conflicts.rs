//! Finds the entries that cannot be put back without breaking something that is to stay.
//!
//! Foreign keys are tested here and not left to the engine. It may have them off, and otherwise would cascade to rows that
//! the application has added.

use super::log::{LoggedTable, Side};
use crate::catalog::key::{all_of, is_among};
use crate::catalog::{self, Catalog, ChildKey, Column, ForeignKey, Table};
use crate::sql::TableName;

/// One reason for which entries of a log are left.
#[derive(Clone)]
pub struct ConflictCheck {
    /// The log's number.
    pub log: usize,
    /// It gives the ids of such entries among those at hand.
    pub query: String,
    pub(super) reason: String,
    /// On PostgreSQL, a query that locks the table's own rows, so that nothing comes to refer to them.
    pub lock_rows: Option<String>,
    /// One that locks the rows which they refer to, for where the server does not.
    pub lock_parents: Option<String>,
}

impl ConflictCheck {
    pub(super) fn new(logged: &LoggedTable, query: String, reason: impl Into<String>) -> Self {
        Self { log: logged.number, query, reason: reason.into(), lock_rows: None, lock_parents: None }
    }

    /// The statement that leaves those entries, for the batch at `:position`. `ids` is its [`query`](Self::query), or what that gave.
    pub fn leave(&self, tables: &[LoggedTable], ids: &str) -> String {
        let logged = &tables[self.log - 1];
        let reason = logged.dialect().string(&self.reason);
        format!("UPDATE {} SET left_at = :position, conflict = {reason} WHERE id IN (\n{})", logged.log.name, ids)
    }

    /// The one that exempts them from the checks of foreign keys.
    pub(crate) fn exempt(&self, tables: &[LoggedTable]) -> String {
        format!("UPDATE {} SET was_broken = 1 WHERE id IN (\n{})", tables[self.log - 1].log.name, self.query)
    }

    /// The checks of all the foreign keys that lead to or from some logs' tables.
    pub(crate) fn of_foreign_keys(catalog: &dyn Catalog, tables: &[LoggedTable]) -> Vec<Self> {
        let mut checks = Vec::new();
        for logged in tables {
            for key in logged.table.foreign_keys.iter().filter(|key| key.is_enforced) {
                let name = TableName { schema: Some(key.parent_schema.clone()), ..TableName::bare(&key.parent) };
                // A key to a partitioned table is listed once more for each partition.
                let parent = catalog
                    .table(&name)
                    .filter(|parent| parent.ancestors.is_empty() || !key.parent_ancestors.is_empty());
                checks.extend(
                    parent.and_then(|parent| {
                        Reference::new(tables, &logged.table, key, &parent)?.missing_parents(logged)
                    }),
                );
            }
            for ChildKey { child, key } in catalog::children(catalog, &logged.table) {
                checks.extend(
                    Reference::new(tables, &child, &key, &logged.table)
                        .and_then(|reference| reference.remaining_children(logged)),
                );
            }
        }
        checks
    }

    /// The checks for entries that depend on others which have been left.
    pub(crate) fn of_left_entries(tables: &[LoggedTable]) -> Vec<Self> {
        let pairs = tables.iter().flat_map(|logged| tables.iter().map(move |other| (logged, other)));
        let check = |(logged, other): (&LoggedTable, &LoggedTable)| {
            if logged.table == other.table { earlier_change(logged, other) } else { only_copy(logged, other) }
        };
        pairs.filter_map(check).collect()
    }
}

/// An earlier change to a row whose later one has been left. The application's value could equal the job's earlier one by chance.
fn earlier_change(logged: &LoggedTable, later: &LoggedTable) -> Option<ConflictCheck> {
    let is_updated_later =
        |at: usize| later.updated().any(|theirs| later.columns[theirs].name == logged.columns[at].name);
    let mut ways = vec!["e.has_new = 0"];
    if logged.updated().any(is_updated_later) {
        ways.push("e.has_old = 1");
    }
    let left = format!("e.left_at > :position AND ({})", ways.join(" OR "));
    let query = matching_left_entries(logged, "e.has_new = 1 AND e.has_old = 1", later, &left, &logged.identity())?;
    Some(ConflictCheck::new(logged, query, "a later change to it has been left"))
}

/// A row that the job has inserted as a copy of one which it has deleted, and which could not be put back.
fn only_copy(logged: &LoggedTable, source: &LoggedTable) -> Option<ConflictCheck> {
    let in_copy = |at: &usize| Some(logged.positions([&source.columns[*at].name])?[0]);
    let copied: Vec<_> = source.stored().iter().filter_map(in_copy).collect();
    if !logged.log.has_inserts || !source.log.has_deletes || copied.len() * 2 <= source.stored().len() {
        return None;
    }
    let key = source.identity().iter().map(in_copy).collect::<Option<Vec<_>>>();
    let compared = key.filter(|_| !source.has_no_declared_key()).unwrap_or(copied);
    let query =
        matching_left_entries(logged, "e.has_old = 0", source, "e.left_at >= :position AND e.has_new = 0", &compared)?;
    Some(ConflictCheck::new(
        logged,
        query,
        format!("it is the only copy of a row that could not go back to `{}`", source.table.sql()),
    ))
}

/// The entries at hand whose new values in some columns are the old values of an entry in another log.
fn matching_left_entries(
    logged: &LoggedTable,
    condition: &str,
    other: &LoggedTable,
    is_left: &str,
    columns: &[usize],
) -> Option<String> {
    let dialect = logged.dialect();
    let theirs = other.positions(columns.iter().map(|at| &logged.columns[*at].name))?;
    let left = format!("FROM {} AS e WHERE {is_left}", other.log.name);
    let (own, theirs) =
        (dialect.digest(&logged.values(columns, Side::New)), dialect.digest(&other.values(&theirs, Side::Old)));
    let condition = format!("{condition} AND {own} IN (SELECT {theirs} {left})");
    // With nothing left, which is usual, no entry is read.
    Some(format!(
        "SELECT e.id FROM (SELECT 1 {left} LIMIT 1) AS any_left CROSS JOIN {} AS e WHERE {} AND {condition}",
        logged.log.name,
        logged.at_hand()
    ))
}

/// A foreign key, among some logs.
struct Reference<'a> {
    tables: &'a [LoggedTable],
    child: &'a Table,
    child_columns: Vec<String>,
    parent: &'a Table,
    parent_columns: Vec<String>,
    /// The description of each of those.
    referred: Vec<&'a Column>,
}

impl<'a> Reference<'a> {
    fn new(tables: &'a [LoggedTable], child: &'a Table, key: &ForeignKey, parent: &'a Table) -> Option<Self> {
        let (child_columns, parent_columns): (Vec<_>, Vec<_>) =
            key.pairs(child, parent).into_iter().map(|pair| (pair.child, pair.parent)).unzip();
        let referred = parent_columns.iter().map(|name| parent.column(name)).collect::<Option<Vec<_>>>()?;
        referred.first()?;
        Some(Self { tables, child, child_columns, parent, parent_columns, referred })
    }

    /// For each log of a table, a query for the values of some columns that its entries have on one side only. Putting the
    /// entries back makes those of the old side appear, and those of the new side vanish.
    fn values_only_on(&self, side: Side, table: &Table, names: &[String]) -> Vec<String> {
        let query = |logged: &LoggedTable| {
            let columns = logged.positions(names)?;
            Some(logged.select(&logged.values(&columns, side).join(", "), &logged.has_only(side, &columns)?))
        };
        self.tables.iter().filter(|logged| logged.table.overlaps(table)).filter_map(query).collect()
    }

    /// The ids of a log's entries that pass any of some tests, less those whose `values` are among the keys that appear.
    fn unless_key_appears(
        &self,
        logged: &LoggedTable,
        candidate: &str,
        values: &[String],
        tests: Vec<String>,
    ) -> String {
        let ids = |test: &String| logged.select("e.id", &format!("{candidate} AND e.was_broken IS NULL AND {test}"));
        let mut query = tests.iter().map(ids).collect::<Vec<_>>().join("\nUNION ");
        for appearing in self.values_only_on(Side::Old, self.parent, &self.parent_columns) {
            query += &format!("\nEXCEPT {}", ids(&is_among(values, &self.referred, &appearing)));
        }
        query
    }

    /// For a log of the child: the entries that would make a row refer to one which is not there.
    fn missing_parents(&self, logged: &LoggedTable) -> Option<ConflictCheck> {
        let dialect = logged.dialect();
        let columns = logged.positions(&self.child_columns)?;
        let candidate = logged.has_only(Side::Old, &columns)?;
        let values = logged.values(&columns, Side::Old);
        // SQLite's `+` has the value converted as the parent's column would, and so lets its index be used.
        let plus = if dialect.enforces_column_types() { "" } else { "+" };
        let is_equal = |(column, value): (&&Column, &String)| {
            format!("p.{} {} {plus}{value}", dialect.ident(&column.name), column.operator("="))
        };
        let is_parent = all_of(self.referred.iter().zip(&values).map(is_equal).collect());
        let parent = self.parent.sql();
        let mut tests = vec![if self.parent.is_distributed() {
            // Citus cannot look a row up for each one of a local table.
            let keys: Vec<_> = self.parent_columns.iter().map(|name| format!("p.{}", dialect.ident(name))).collect();
            let is_needed = is_among(&keys, &self.referred, &logged.select(&values.join(", "), &candidate));
            let needed = format!("SELECT {} FROM {parent} AS p WHERE {is_needed}", keys.join(", "));
            format!("NOT ({})", is_among(&values, &self.referred, &needed))
        } else {
            format!("NOT EXISTS (SELECT 1 FROM {parent} AS p WHERE {is_parent})")
        }];
        let vanishing = self.values_only_on(Side::New, self.parent, &self.parent_columns);
        tests.extend(vanishing.iter().map(|query| is_among(&values, &self.referred, query)));
        // If the parent could not go back, a row that has its key is another.
        for of_parent in self.tables.iter().filter(|other| other.table.overlaps(self.parent)) {
            if let Some(columns) = of_parent.positions(&self.parent_columns)
                && let Some(is_gone) = of_parent.has_only(Side::Old, &columns)
            {
                let (keys, log) = (of_parent.values(&columns, Side::Old).join(", "), &of_parent.log.name);
                let left = format!("SELECT {keys} FROM {log} AS e WHERE e.left_at >= :position AND {is_gone}");
                tests.push(is_among(&values, &self.referred, &left));
            }
        }
        let query = self.unless_key_appears(logged, &candidate, &values, tests);
        let lock = format!(
            "SELECT count(*) FROM (SELECT FROM {parent} AS p WHERE EXISTS ({}) FOR KEY SHARE) AS locked",
            logged.select("1", &format!("{candidate} AND {is_parent}"))
        );
        let check =
            ConflictCheck::new(logged, query, format!("the row of `{parent}` that it referred to is not there"));
        Some(ConflictCheck {
            lock_parents: if dialect.writer_locks_database() || self.parent.is_distributed() {
                None
            } else {
                Some(lock)
            },
            ..check
        })
    }

    /// For a log of the parent: the entries that would take away a key to which rows go on referring.
    fn remaining_children(&self, logged: &LoggedTable) -> Option<ConflictCheck> {
        let dialect = logged.dialect();
        let columns = logged.positions(&self.parent_columns)?;
        let candidate = logged.has_only(Side::New, &columns)?;
        let values = logged.values(&columns, Side::New);
        let own: Vec<_> = self.child_columns.iter().map(|name| format!("c.{}", dialect.ident(name))).collect();
        let names: Vec<_> = (1..=own.len()).map(|number| format!("k{number}")).collect();
        let named: Vec<_> = own.iter().zip(&names).map(|(column, name)| format!("{column} AS {name}")).collect();
        let refers = is_among(&own, &self.referred, &logged.select(&values.join(", "), &candidate));
        let child = self.child.sql();
        let mut counted = format!("SELECT {}, 1 AS change FROM {child} AS c WHERE {refers}", named.join(", "));
        for vanishing in self.values_only_on(Side::New, self.child, &self.child_columns) {
            counted += &format!("\n  UNION ALL SELECT *, -1 FROM ({vanishing}) AS vanishing");
        }
        let remaining =
            format!("SELECT {0} FROM ({counted}) AS counted GROUP BY {0} HAVING sum(change) > 0", names.join(", "));
        let query =
            self.unless_key_appears(logged, &candidate, &values, vec![is_among(&values, &self.referred, &remaining)]);
        let lock = format!(
            "SELECT 1 FROM {}, {} AS t WHERE {} AND {candidate} AND {} FOR UPDATE OF t",
            logged.located(),
            logged.table.sql(),
            logged.at_hand(),
            logged.is_row()
        );
        let check = ConflictCheck::new(logged, query, format!("rows of `{child}` refer to it"));
        Some(ConflictCheck { lock_rows: if dialect.writer_locks_database() { None } else { Some(lock) }, ..check })
    }
}
