//! Keeps a new table or index up to date with the application's writes.
//!
//! Triggers append the key of each changed row to the *log*, which has no constraint that could fail them. A logged row is
//! first *evicted*: it is removed from the new structure, and its key becomes *due*. Once the log is empty, due rows are
//! read again. So what is there is never out of date at that moment, and a duplicate in it is a real one.

use super::{ObjectKind, OwnNames, OwnObject};
use crate::catalog::key::Key;
use crate::dialect::Dialect;

/// Each statement takes the first `:rows` of the log, or of the due keys.
pub struct ChangeLog {
    /// This and the next are ready for SQL.
    pub log: String,
    pub due: String,
    pub evict: Vec<String>,
    /// The position among those of a statement that computes from logged values, and so can fail on one. What it fails
    /// on is not in the new structure.
    pub fallible: Option<usize>,
    pub refill: Vec<String>,
    /// They follow the refill.
    pub checks: Vec<RowCheck>,
    /// It follows the checks.
    pub forget_due: String,
}

/// A query that gives a row if the new table breaks a constraint which it does not have yet.
pub struct RowCheck {
    pub query: String,
    pub complaint: String,
}

/// The log and the due keys of one table.
pub(crate) struct LogTables<'a> {
    pub names: &'a OwnNames,
    /// The table's row key, under the names that it has in both.
    pub key: Key,
}

/// A key under the names that it has in rowmill's tables, which no column of the application's has.
pub(crate) fn stored_key(key: &Key) -> Key {
    key.numbered("rowmill_k", None)
}

impl<'a> LogTables<'a> {
    pub fn new(names: &'a OwnNames, row_key: &Key) -> Self {
        Self { names, key: stored_key(row_key) }
    }

    pub fn objects(&self) -> [OwnObject; 2] {
        ["log", "due"].map(|role| self.names.object(ObjectKind::Table, role))
    }

    /// `logged` are the definitions of what the log holds beside a key.
    pub fn create(&self, logged: &[String]) -> [String; 2] {
        let key = self.key.definitions();
        let all = [std::slice::from_ref(&key), logged].concat().join(", ");
        let (place, storage) = match self.names.dialect {
            Dialect::Sqlite => (", rowmill_place INTEGER PRIMARY KEY", " WITHOUT ROWID"),
            Dialect::Postgres => ("", ""),
        };
        [
            format!("CREATE TABLE {} ({all}{place})", self.names.sql("log")),
            format!("CREATE TABLE {} ({key}, PRIMARY KEY ({})){storage}", self.names.sql("due"), self.key.columns("")),
        ]
    }

    /// What follows a `FROM` for the rows of the log that are being evicted.
    pub fn taken(&self) -> String {
        match self.names.dialect {
            Dialect::Sqlite => format!("(SELECT * FROM {} ORDER BY rowmill_place LIMIT :rows)", self.names.sql("log")),
            Dialect::Postgres => "rowmill_taken".to_owned(),
        }
    }

    /// The same for the keys that are being refilled.
    pub fn first_due(&self) -> String {
        format!(
            "(SELECT * FROM {} ORDER BY {} LIMIT :rows) AS rowmill_due",
            self.names.sql("due"),
            self.key.columns("")
        )
    }

    /// `removals` delete the [`taken`](Self::taken) rows from the new structure. On PostgreSQL there is one.
    pub fn change_log(&self, removals: Vec<String>, refill: Vec<String>) -> ChangeLog {
        let log = self.names.sql("log");
        let due = self.names.sql("due");
        let keys = format!("SELECT {} FROM {}", self.key.columns(""), self.taken());
        let evict = match self.names.dialect {
            Dialect::Sqlite => {
                let note = format!("INSERT OR IGNORE INTO {due} {keys}");
                let consume = format!(
                    "DELETE FROM {log} WHERE rowmill_place <= (SELECT max(rowmill_place) FROM {})",
                    self.taken()
                );
                [vec![note], removals, vec![consume]].concat()
            }
            // Rows commit out of order, so the log has no position up to which it is done.
            Dialect::Postgres => vec![format!(
                "WITH rowmill_taken AS (\n  DELETE FROM {log} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {log} LIMIT :rows)) RETURNING *\n), \
                 rowmill_noted AS (\n  INSERT INTO {due} {keys} ON CONFLICT DO NOTHING\n)\n{}",
                removals.concat()
            )],
        };
        let forget_due = format!("DELETE FROM {due} WHERE {}", self.key.is_in("", &self.first_due(), &self.key));
        ChangeLog { log, due, evict, fallible: None, refill, checks: Vec::new(), forget_due }
    }

    /// True of a key, under its stored names and a prefix, whose row has changed since it was last read.
    pub fn is_pending(&self, prefix: &str) -> String {
        let is_in = |role: &str| match self.names.dialect {
            Dialect::Sqlite => self.key.is_in(prefix, &self.names.sql(role), &self.key),
            Dialect::Postgres => format!(
                "EXISTS (SELECT FROM {} AS pending WHERE {})",
                self.names.sql(role),
                self.key.equals("pending.", |part| format!("{prefix}{}", self.key.parts[part].sql()))
            ),
        };
        format!("{}\n  OR {}", is_in("due"), is_in("log"))
    }
}

impl ChangeLog {
    /// Counts the rows of the log or the due keys, up to `:rows` and one.
    pub fn count_query(table: &str) -> String {
        format!("SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT CAST(:rows AS bigint) + 1) AS first_rows")
    }
}
