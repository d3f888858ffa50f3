//! What differs in the SQL that rowmill itself runs around the user's.

use super::Dialect;

impl Dialect {
    /// True when two values are equal or both NULL.
    pub fn same(self, one: &str, other: &str) -> String {
        format!("{one} {} {other}", if self.is_postgres() { "IS NOT DISTINCT FROM" } else { "IS" })
    }

    /// A value that changes whenever one of some columns does.
    pub fn digest(self, columns: &[String]) -> String {
        const MOST_ARGUMENTS: usize = 100;
        match self {
            Self::Postgres => format!("md5(ROW({})::text)", columns.join(", ")),
            Self::Sqlite if columns.len() <= MOST_ARGUMENTS => format!("rowmill_digest({})", columns.join(", ")),
            Self::Sqlite => {
                self.digest(&columns.chunks(MOST_ARGUMENTS).map(|part| self.digest(part)).collect::<Vec<_>>())
            }
        }
    }

    /// As [`row_lock`](Self::row_lock), but it leaves out the rows that another host has.
    pub fn claim_lock(self) -> &'static str {
        if self.is_postgres() { " FOR UPDATE SKIP LOCKED" } else { "" }
    }

    /// What ends a query whose rows must stay as they are until the transaction ends. SQLite has one writer anyway.
    pub fn row_lock(self) -> &'static str {
        if self.is_postgres() { " FOR UPDATE" } else { "" }
    }
}
