//! Finds the row behind "FOREIGN KEY constraint failed", which is all that SQLite says.
//!
//! The work is done again with the checks put off, and rolled back. Temporary triggers note the rows that it leaves with
//! no parent. `PRAGMA foreign_key_check` would read whole tables under the write lock, and find older faults too.

use std::rc::Rc;

use rowmill_compiler::base::quote::ident;
use rowmill_compiler::catalog::key::{Bound, Key};
use rowmill_compiler::catalog::{Catalog, ColumnPair, ForeignKey, ReferentialAction, Table};
use rowmill_compiler::sql::TableName;

use crate::base::Fault;
use crate::db::{Connection, Transaction, params};
use crate::engine::FailedWork;

/// A foreign key, with a temporary table that lists the keys of the child's rows which may break it.
struct WatchedKey {
    child: Rc<Table>,
    parent: Rc<Table>,
    key: ForeignKey,
    pairs: Vec<ColumnPair>,
    row_key: Key,
    suspects: String,
}

/// `tables` are those that the work writes, as SQL.
pub fn find(
    connection: &mut dyn Connection,
    catalog: &dyn Catalog,
    tables: &[&str],
    work: FailedWork,
) -> Result<Option<String>, Fault> {
    let keys = keys_at_risk(catalog, tables);
    let mut transaction = Transaction::begin(connection)?;
    let connection = transaction.connection();
    connection.execute_all(keys.iter().flat_map(WatchedKey::setup))?;
    connection.execute_all(["PRAGMA defer_foreign_keys = on"])?;
    // What it has noted up to another error is still worth a look.
    let _ = work(connection);
    // A row that a later statement has mended is only to blame if no other is.
    for must_still_be_broken in [true, false] {
        for key in &keys {
            if let Some(reference) = key.first_suspect(connection, must_still_be_broken)? {
                return Ok(Some(reference));
            }
        }
    }
    Ok(None)
}

fn keys_at_risk(catalog: &dyn Catalog, written: &[&str]) -> Vec<WatchedKey> {
    let mut keys = Vec::new();
    for child in catalog.tables() {
        for key in &child.foreign_keys {
            if let Some(parent) = catalog.table(&TableName::bare(&key.parent))
                && (written.contains(&&*child.sql()) || written.contains(&&*parent.sql()))
                && let Some(row_key) = Key::of_rows(&child)
            {
                let pairs = key.pairs(&child, &parent);
                let suspects = format!("rowmill_suspects_{}", keys.len());
                keys.push(WatchedKey { child: child.clone(), parent, key: key.clone(), pairs, row_key, suspects });
            }
        }
    }
    keys
}

impl WatchedKey {
    fn list(&self, separator: &str, write: impl Fn(&str, &str) -> String) -> String {
        let terms: Vec<_> = self.pairs.iter().map(|pair| write(&ident(&pair.child), &ident(&pair.parent))).collect();
        terms.join(separator)
    }

    /// True of a row `c` that has no parent. `child_column` gives the SQL for each of its values.
    fn is_orphan(&self, child_column: impl Fn(&str) -> String) -> String {
        let has_values = self.list(" AND ", |child, _| format!("{} IS NOT NULL", child_column(child)));
        let is_parent = self.list(" AND ", |child, parent| format!("p.{parent} = {}", child_column(child)));
        format!("{has_values} AND NOT EXISTS (SELECT 1 FROM {} AS p WHERE {is_parent})", self.parent.sql())
    }

    /// Each row of the table has the child's key as `k1` and so on, and then the values by which it refers.
    fn setup(&self) -> Vec<String> {
        let Self { suspects, child, parent, .. } = self;
        let (child, parent) = (child.sql(), parent.sql());
        let results = |prefix: &str| {
            format!("{}, {}", self.row_key.columns(prefix), self.list(", ", |child, _| format!("{prefix}{child}")))
        };
        let columns = (1..=self.row_key.parts.len() + self.pairs.len()).map(|number| format!("k{number}"));
        let mut statements = vec![format!("CREATE TEMP TABLE {suspects} ({})", columns.collect::<Vec<_>>().join(", "))];
        let mut on = |event: String, table: &str, query: &str| {
            let name = format!("{suspects}_{}", statements.len());
            statements.push(format!(
                "CREATE TEMP TRIGGER {name} AFTER {event} ON {table} BEGIN INSERT INTO {suspects} {query}; END"
            ));
        };
        let new_orphan =
            format!("SELECT {} WHERE {}", results("new."), self.is_orphan(|column| format!("new.{column}")));
        on("INSERT".to_owned(), &child, &new_orphan);
        on(format!("UPDATE OF {}", self.list(", ", |child, _| child.to_owned())), &child, &new_orphan);
        let left_behind = format!(
            "SELECT {} FROM {child} AS c WHERE {} AND {} LIMIT 1",
            results("c."),
            self.list(" AND ", |child, parent| format!("old.{parent} = c.{child}")),
            self.is_orphan(|column| format!("c.{column}"))
        );
        if self.key.on_delete == ReferentialAction::Forbid {
            on("DELETE".to_owned(), &parent, &left_behind);
        }
        if self.key.on_update == ReferentialAction::Forbid {
            on(format!("UPDATE OF {}", self.list(", ", |_, parent| parent.to_owned())), &parent, &left_behind);
        }
        statements
    }

    fn first_suspect(
        &self,
        connection: &mut dyn Connection,
        must_still_be_broken: bool,
    ) -> Result<Option<String>, Fault> {
        let mut sql = format!("SELECT * FROM {} AS s", self.suspects);
        if must_still_be_broken {
            sql += &format!(
                " WHERE EXISTS (SELECT 1 FROM {} AS c WHERE {} AND {})",
                self.child.sql(),
                self.row_key.equals("c.", |part| format!("s.k{}", part + 1)),
                self.is_orphan(|column| format!("c.{column}"))
            );
        }
        let Some(mut key) = connection.row(&sql, params![])? else { return Ok(None) };
        let values = Bound(key.split_off(self.row_key.parts.len()));
        Ok(Some(format!(
            "the row of `{}` with {} = {} has {} = {values}, and `{}` would have no such row",
            self.child.name,
            self.row_key.columns(""),
            Bound(key),
            self.list(", ", |child, _| child.to_owned()),
            self.parent.name
        )))
    }
}
