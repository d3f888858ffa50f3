//! How each engine spells names, strings and statements.

use super::Dialect;
use crate::base::quote::{self, quoted_ident};
use crate::base::value::Value;

/// The words that PostgreSQL reserves and SQLite does not, between spaces.
const POSTGRES_KEYWORDS: &str = " analyse any array asymmetric authorization binary both collation concurrently \
    current_catalog current_role current_schema current_user fetch freeze grant ilike lateral leading localtime \
    localtimestamp only overlaps placing session_user similar some symmetric system_user tablesample trailing user \
    variadic verbose ";

/// Names and values.
impl Dialect {
    /// A name, in quotes only if it needs them.
    pub fn ident(self, name: &str) -> String {
        match self {
            Self::Postgres if name.contains(char::is_uppercase) || POSTGRES_KEYWORDS.contains(&format!(" {name} ")) => {
                quoted_ident(name)
            }
            Self::Sqlite | Self::Postgres => quote::ident(name),
        }
    }

    /// Whether `"Orders"` and `"orders"` are two names. If so, a name without quotes is folded to lower case.
    pub(crate) fn has_case_sensitive_names(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether two names, as the catalog spells them, are the same name.
    pub(crate) fn is_same_name(self, one: &str, other: &str) -> bool {
        if self.has_case_sensitive_names() { one == other } else { one.eq_ignore_ascii_case(other) }
    }

    /// A text literal. On PostgreSQL it means the same whatever `standard_conforming_strings` says.
    pub fn string(self, text: &str) -> String {
        match self {
            Self::Postgres if text.contains('\\') => format!("E{}", quote::string(&text.replace('\\', "\\\\"))),
            Self::Sqlite | Self::Postgres => quote::string(text),
        }
    }

    /// A value as a SQL literal. PostgreSQL's values are the server's own text, which takes its type from where it is
    /// used.
    pub fn literal(self, value: &Value) -> String {
        match (self, value) {
            (Self::Postgres, Value::Text(text)) => self.string(&String::from_utf8_lossy(text)),
            (Self::Postgres, Value::Blob(bytes)) => format!("decode('{}', 'hex')", Value::hex(bytes)),
            (Self::Sqlite, Value::Text(_) | Value::Blob(_)) | (_, Value::Null) => value.to_string(),
            (_, Value::Int(_) | Value::Real(_)) => quote::number(value.to_string()),
        }
    }

    pub(crate) fn bool_literal(self, value: bool) -> String {
        match self {
            // `TRUE` would name a column called `true`, if there were one.
            Self::Sqlite => u8::from(value).to_string(),
            Self::Postgres => value.to_string(),
        }
    }

    /// The literal for a date that is written as `YYYY-MM-DD`.
    pub(crate) fn date_literal(self, date: &str) -> String {
        match self {
            Self::Sqlite => self.string(date),
            Self::Postgres => format!("DATE {}", self.string(date)),
        }
    }

    /// Whether two strings with only a line break between them are read as one.
    pub(crate) fn joins_adjacent_strings(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `x IN ()` is valid.
    pub(crate) fn allows_empty_in_list(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }
}

/// The parts of the grammar that not every engine has. Where one is missing, its keywords are ordinary names.
impl Dialect {
    /// The words and symbols that can stand before an operand.
    pub(crate) fn prefix_operators(self) -> &'static [&'static str] {
        match self {
            Self::Sqlite => &["NOT", "EXISTS", "-", "+", "~"],
            Self::Postgres => &["NOT", "EXISTS", "-", "+", "~", "@", "|/", "||/", "SYMMETRIC", "ASYMMETRIC"],
        }
    }

    /// Whether `x IN table` is short for `x IN (SELECT * FROM table)`.
    pub(crate) fn allows_table_after_in(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether an aggregate can be followed by `WITHIN GROUP (ORDER BY …)`.
    pub(crate) fn has_within_group(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `SELECT FROM t` is valid.
    pub(crate) fn allows_empty_select_list(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `SELECT … INTO t` makes a table. If not, every `INTO` belongs to an `INSERT` or a `REPLACE`.
    pub(crate) fn has_select_into(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `ONLY` before a table leaves out its partitions and child tables.
    pub(crate) fn has_only_before_table(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `ON` can follow a `CROSS JOIN`, a `NATURAL JOIN` or a comma.
    pub(crate) fn any_join_takes_condition(self) -> bool {
        match self {
            Self::Sqlite => true,
            Self::Postgres => false,
        }
    }

    /// Whether an item of `FROM` can start with `LATERAL`.
    pub(crate) fn has_lateral(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether a function or a subquery in `FROM` can be given columns, as in `f() WITH ORDINALITY AS t (a, n)`.
    pub(crate) fn names_columns_in_from(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `OFFSET n ROWS`, `FETCH FIRST n ROWS ONLY` and `FOR UPDATE` can end a query that has no `LIMIT`.
    pub(crate) fn has_fetch_and_lock_clauses(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `INSERT INTO t (SELECT …)` is valid.
    pub(crate) fn allows_parenthesised_insert_query(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }

    /// Whether `DROP TABLE a, b` is valid.
    pub(crate) fn drops_several_tables_at_once(self) -> bool {
        match self {
            Self::Sqlite => false,
            Self::Postgres => true,
        }
    }
}
