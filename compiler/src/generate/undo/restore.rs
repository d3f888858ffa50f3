//! The statements that put a batch's entries back. Each changes a row only if that is as the job left it.

use super::ConflictCheck;
use super::log::{LoggedTable, Side};
use crate::catalog::key::{Key, all_of};
use crate::sql::tree::OnConflict;

/// The action of the step that takes a run back.
pub struct Undo {
    /// In the order of their numbers.
    pub tables: Vec<LoggedTable>,
    /// They are made before the entries are put back, and again whenever more have been left.
    pub checks: Vec<ConflictCheck>,
    /// On SQLite, the statements that make the only triggers which are to fire.
    pub upkeep: Vec<String>,
}

impl Undo {
    /// The statements for some of the logs, each with its log. A unique value is given up before it is taken again.
    pub fn statements<'t>(tables: &[&'t LoggedTable]) -> Vec<(&'t LoggedTable, String)> {
        let mut parents_first = tables.to_vec();
        let mut children_first = tables.to_vec();
        if !Self::takes_one_query(tables) {
            parents_first.sort_by_key(|logged| logged.parent_depth(tables, tables.len()));
            children_first = parents_first.iter().rev().copied().collect();
        }
        let mut statements = Vec::new();
        for logged in children_first.into_iter().filter(|logged| logged.log.has_inserts) {
            statements.push((logged, logged.remove()));
        }
        for logged in parents_first.iter().filter(|logged| logged.log.has_updates) {
            statements.push((logged, logged.revert()));
        }
        for logged in parents_first.iter().filter(|logged| logged.log.has_deletes) {
            statements.push((logged, logged.reinsert()));
        }
        statements
    }

    /// Citus checks foreign keys after each part of [such a query](Self::as_one_query).
    pub fn takes_one_query(tables: &[&LoggedTable]) -> bool {
        !tables.iter().any(|logged| logged.table.is_distributed())
    }

    /// On PostgreSQL, those as one query for the number of rows that they change. Foreign keys are checked at its end.
    pub fn as_one_query(tables: &[&LoggedTable]) -> String {
        let statements = Self::statements(tables);
        let numbered = || (1..).zip(statements.iter().map(|(_, sql)| sql));
        let parts: Vec<_> =
            numbered().map(|(number, sql): (u32, _)| format!("rowmill_{number} AS (\n{sql}\nRETURNING 1)")).collect();
        let counts: Vec<_> = numbered().map(|(number, _)| format!("(SELECT count(*) FROM rowmill_{number})")).collect();
        format!("WITH {}\nSELECT {}", parts.join(", "), counts.join(" + "))
    }
}

impl LoggedTable {
    /// The longest chain of foreign keys that leads from its table to others of these, up to some length.
    fn parent_depth(&self, tables: &[&LoggedTable], most: usize) -> usize {
        if most == 0 {
            return 0;
        }
        let is_parent = |other: &&&LoggedTable| {
            other.table != self.table && self.table.foreign_keys.iter().any(|key| key.refers(&other.table))
        };
        tables.iter().filter(is_parent).map(|parent| parent.parent_depth(tables, most - 1) + 1).max().unwrap_or(0)
    }

    /// A query for the distribution values of the entries at hand. Absent if its table has none.
    pub fn distribution_values(&self) -> Option<String> {
        let column = self.positions([&self.table.distribution_column()?.name])?[0];
        Some(self.select(&format!("DISTINCT to_jsonb({}) #>> '{{}}'", self.value(column, Side::Old)), "1 = 1"))
    }

    /// A row that the table would ignore or replace must be an error.
    fn or_abort(&self) -> &'static str {
        if self.table.on_conflict.is_some_and(|how| how != OnConflict::Fail) { " OR ABORT" } else { "" }
    }

    fn has_new_value(&self, at: usize) -> String {
        self.are_identical(at, &format!("t.{}", self.ident(at)), &self.value(at, Side::New))
    }

    /// True of an insert's entry and its row, if that has not changed since.
    fn is_inserted_row(&self) -> String {
        let mut terms = vec![self.at_hand(), "e.has_old = 0".to_owned(), self.is_row()];
        terms.extend(self.stored().into_iter().map(|at| self.has_new_value(at)));
        all_of(terms)
    }

    /// The updated columns that can be set.
    fn reverted(&self) -> Vec<usize> {
        self.updated().filter(|at| self.columns[*at].generated_from.is_none()).collect()
    }

    /// True of an update's entry and its row, if what that changed has not changed since.
    fn is_updated_row(&self) -> String {
        let mut terms = vec![self.at_hand(), "e.has_old = 1 AND e.has_new = 1".to_owned(), self.is_row()];
        if self.has_no_declared_key() {
            terms.extend(self.stored().into_iter().map(|at| self.has_new_value(at)));
        } else {
            terms.extend(
                self.reverted()
                    .into_iter()
                    .map(|at| format!("({} OR {})", self.has_new_value(at), self.is_unchanged(at))),
            );
        }
        all_of(terms)
    }

    fn remove(&self) -> String {
        let (table, entries, condition) = (self.table.sql(), self.located(), self.is_inserted_row());
        match Key::of_rows(&self.table).filter(|_| self.dialect().has_clustered_tables()) {
            Some(key) => {
                let named: Vec<_> = key.parts.iter().map(|part| format!("t.{0} AS {0}", part.sql())).collect();
                let rows =
                    format!("(SELECT {} FROM {entries} CROSS JOIN {table} AS t WHERE {condition})", named.join(", "));
                format!("DELETE FROM {table} WHERE {}", key.is_in("", &rows, &key))
            }
            None if self.key.is_none() && self.table.is_distributed() => self.remove_equal_rows(),
            None => format!("DELETE FROM {table} AS t USING {entries}\nWHERE {condition}"),
        }
    }

    /// On Citus, one of several equal rows cannot be picked. So all are deleted, and those that have no entry inserted again. The
    /// last part changes nothing, and counts the entries that had a row.
    fn remove_equal_rows(&self) -> String {
        let (table, entries) = (self.table.sql(), self.numbered_entries());
        let names = self.stored().iter().map(|at| self.ident(*at)).collect::<Vec<_>>().join(", ");
        let image = self.row_image("t.");
        format!(
            "WITH rowmill_deleted AS (DELETE FROM {table} AS t WHERE {} RETURNING {names}),\n\
             rowmill_numbered AS MATERIALIZED (SELECT t.*, {image} AS rowmill_image, \
             row_number() OVER (PARTITION BY {image}) AS rowmill_nth FROM rowmill_deleted AS t),\n\
             rowmill_kept AS (INSERT INTO {table} ({names}){} SELECT {names} FROM rowmill_numbered \
             WHERE (rowmill_image, rowmill_nth) NOT IN (SELECT image, nth FROM {entries}) RETURNING 1)\n\
             UPDATE {} SET conflict = NULL WHERE id IN (SELECT id FROM {entries} \
             WHERE (image, nth) IN (SELECT rowmill_image, rowmill_nth FROM rowmill_numbered))",
            self.has_image_of_entry(),
            self.dialect().override_identity(),
            self.log.name
        )
    }

    fn revert(&self) -> String {
        let reverted = self.reverted();
        let assignment = |at: &usize| {
            let (column, old) = (self.ident(*at), self.value(*at, Side::Old));
            // An update that changes nothing has no entry.
            if reverted.len() == 1 {
                format!("{column} = {old}")
            } else {
                format!("{column} = CASE WHEN {} THEN t.{column} ELSE {old} END", self.is_unchanged(*at))
            }
        };
        let assignments: Vec<_> = reverted.iter().map(assignment).collect();
        let table = self.table.sql();
        format!(
            "UPDATE{} {table} AS t SET {}\nFROM {} WHERE {}",
            self.or_abort(),
            assignments.join(", "),
            self.located(),
            self.is_updated_row()
        )
    }

    fn reinsert(&self) -> String {
        let (table, stored) = (self.table.sql(), self.stored());
        let mut names: Vec<_> = stored.iter().map(|at| self.ident(*at)).collect();
        let mut values = self.values(&stored, Side::Old);
        let mut order = "e.id".to_owned();
        // A hidden rowid that has been taken is no conflict. Its row comes last, and gets a new one.
        if let Some(rowid) = self.hidden_rowid() {
            let (name, value) = (self.ident(rowid), self.value(rowid, Side::Old));
            let is_taken = format!("EXISTS (SELECT 1 FROM {table} AS t WHERE t.{name} = {value})");
            values.push(format!("CASE WHEN NOT {is_taken} THEN {value} END"));
            order = format!("{is_taken}, {order}");
            names.push(name);
        }
        let rows = self.select(&values.join(", "), "e.has_new = 0");
        format!(
            "INSERT{} INTO {table} ({}){}\n{rows} ORDER BY {order}",
            self.or_abort(),
            names.join(", "),
            self.dialect().override_identity()
        )
    }

    /// The check for entries whose rows are no longer as the job left them.
    pub fn changed_rows(&self) -> ConflictCheck {
        let mut query = self.select("e.id", "e.has_new = 1");
        for (has_any, condition) in
            [(self.log.has_inserts, self.is_inserted_row()), (self.log.has_updates, self.is_updated_row())]
        {
            if has_any {
                query += &format!(
                    "\nEXCEPT SELECT e.id FROM {} CROSS JOIN {} AS t WHERE {condition}",
                    self.located(),
                    self.table.sql()
                );
            }
        }
        ConflictCheck::new(self, query, "the row has been changed or deleted since the job changed it")
    }

    /// A query for the number of entries at hand, and the id of the last.
    pub fn count_entries(&self) -> String {
        self.select("count(*), max(e.id)", "1 = 1")
    }

    /// Leaves the entry `:1` of the batch at `:2`, for the reason `:3`.
    pub fn leave_entry(&self) -> String {
        format!("UPDATE {} SET left_at = :2, conflict = :3 WHERE id = :1", self.log.name)
    }

    /// Puts the entries of a range that have been left at hand again.
    pub fn take_up_left(&self) -> String {
        format!("UPDATE {} AS e SET left_at = NULL, conflict = NULL WHERE e.left_at = :position", self.log.name)
    }

    pub fn delete_entries(&self) -> String {
        format!("DELETE FROM {} AS e WHERE {}", self.log.name, self.at_hand())
    }

    /// The results that give the key of an entry's row as it is now, or was when it was deleted.
    fn shown_key(&self) -> String {
        let key = self.identity();
        let value = |at: &usize| {
            format!(
                "CASE WHEN e.has_new = 1 THEN {} ELSE {} END",
                self.value(*at, Side::New),
                self.value(*at, Side::Old)
            )
        };
        key.iter().map(value).collect::<Vec<_>>().join(", ")
    }

    /// A query for the reason and the key of each entry that has been left of the batch at `:position`.
    pub fn left_entries(&self) -> String {
        format!(
            "SELECT e.conflict, {} FROM {} AS e WHERE e.left_at = :position ORDER BY e.id",
            self.shown_key(),
            self.log.name
        )
    }

    /// A query for the digests of the deleted rows that have been left after `:1`, over some columns that are ready for SQL.
    pub fn digests_of_left_rows(&self, columns: &[String]) -> Option<String> {
        let position = |name: &String| self.all().find(|at| self.ident(*at) == *name);
        let columns: Vec<_> = columns.iter().map(position).collect::<Option<_>>()?;
        let digest = self.dialect().digest(&self.values(&columns, Side::Old));
        Some(format!("SELECT {digest} FROM {} AS e WHERE e.left_at > :1 AND e.has_new = 0", self.log.name))
    }

    /// A query for the number of entries of each kind: `has_old`, `has_new` and the count.
    pub fn count_by_kind(&self) -> String {
        format!("SELECT has_old, has_new, count(*) FROM {} GROUP BY has_old, has_new", self.log.name)
    }

    /// A query for the last entries of the kind `:1` and `:2`, each with the old value of every column and then the new.
    pub fn last_entries(&self, most: usize) -> String {
        let all: Vec<_> = self.all().collect();
        let values = [self.values(&all, Side::Old), self.values(&all, Side::New)].concat().join(", ");
        format!(
            "SELECT {values} FROM {} AS e WHERE has_old = :1 AND has_new = :2 ORDER BY id DESC LIMIT {most}",
            self.log.name
        )
    }
}
