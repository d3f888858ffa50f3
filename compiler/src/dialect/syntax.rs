//! How each engine spells names, strings and statements.

use super::Dialect;
use crate::base::quote::{self, quoted_ident};
use crate::base::value::Value;

/// The words that PostgreSQL reserves and SQLite does not, between spaces.
const POSTGRES_KEYWORDS: &str = " analyse any array asymmetric authorization binary both collation concurrently \
    current_catalog current_role current_schema current_user fetch freeze grant ilike lateral leading localtime \
    localtimestamp only overlaps placing session_user similar some symmetric system_user tablesample trailing user \
    variadic verbose ";

impl Dialect {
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
}
