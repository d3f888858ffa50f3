//! The two kinds of SQL, and the small pieces of SQL in which they differ.

use crate::base::quote::{self, quoted_ident};
use crate::base::value::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Sqlite,
    Postgres,
}

/// The words that PostgreSQL reserves and SQLite does not, between spaces.
const POSTGRES_KEYWORDS: &str = " analyse any array asymmetric authorization binary both collation concurrently \
    current_catalog current_role current_schema current_user fetch freeze grant ilike lateral leading localtime \
    localtimestamp only overlaps placing session_user similar some symmetric system_user tablesample trailing user \
    variadic verbose ";

impl Dialect {
    pub fn is_postgres(self) -> bool {
        self == Self::Postgres
    }

    /// A name, in quotes only if it needs them.
    pub fn ident(self, name: &str) -> String {
        let needs_quotes = || name.contains(char::is_uppercase) || POSTGRES_KEYWORDS.contains(&format!(" {name} "));
        if self.is_postgres() && needs_quotes() { quoted_ident(name) } else { quote::ident(name) }
    }

    /// A text literal. On PostgreSQL it means the same whatever `standard_conforming_strings` says.
    pub fn string(self, text: &str) -> String {
        if self.is_postgres() && text.contains('\\') {
            return format!("E{}", quote::string(&text.replace('\\', "\\\\")));
        }
        quote::string(text)
    }

    /// A value as a SQL literal. PostgreSQL's values are the server's own text, which takes its type from where it is used.
    pub fn literal(self, value: &Value) -> String {
        match (self, value) {
            (Self::Postgres, Value::Text(text)) => self.string(&String::from_utf8_lossy(text)),
            (Self::Postgres, Value::Blob(bytes)) => format!("decode('{}', 'hex')", Value::hex(bytes)),
            // After a minus, a bare negative number would start a comment.
            (_, Value::Int(_) | Value::Real(_)) if value.to_string().starts_with('-') => format!("({value})"),
            _ => value.to_string(),
        }
    }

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
