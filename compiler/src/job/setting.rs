//! The `setting` clause: which settings a job may name, and the value that each connection is given.

use std::fmt;

use crate::base::diagnostic::{Diagnostic, listed};
use crate::base::quote;
use crate::base::span::Span;
use crate::dialect::Dialect;

/// The pragmas that decide what SQL does. `foreign_keys` is read as the `foreign keys` clause.
const PRAGMAS: [&str; 8] = [
    "case_sensitive_like",
    "defer_foreign_keys",
    "foreign_keys",
    "ignore_check_constraints",
    "legacy_alter_table",
    "recursive_triggers",
    "secure_delete",
    "trusted_schema",
];

/// A setting with its parameters filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// The name, in lower case.
    pub name: String,
    /// On PostgreSQL, as `set_config` takes it. On SQLite, one word.
    pub value: String,
}

impl Setting {
    /// See [`Table::has_faulty_pruning`](crate::catalog::Table::has_faulty_pruning).
    pub(crate) fn no_partition_pruning() -> Self {
        Self { name: "enable_partition_pruning".to_owned(), value: "off".to_owned() }
    }

    /// `items` are the values between the commas.
    pub(crate) fn new(dialect: Dialect, name: &str, items: &[String], span: Span) -> Result<Self, Diagnostic> {
        let value = match dialect {
            Dialect::Sqlite => pragma_value(name, &items.join(", ")),
            Dialect::Postgres => postgres_value(name, items),
        };
        Ok(Self { name: name.to_owned(), value: value.map_err(|error| error.at(span))? })
    }

    /// The statement that gives a session this setting.
    pub fn statement(&self, dialect: Dialect) -> String {
        let Self { name, value } = self;
        match dialect {
            Dialect::Sqlite => format!("PRAGMA {name} = {value}"),
            Dialect::Postgres => {
                format!("SELECT pg_catalog.set_config({}, {}, false)", dialect.string(name), dialect.string(value))
            }
        }
    }

    /// The one that gives it the value that it has in a job which does not name it.
    pub(crate) fn reset_statement(&self, dialect: Dialect) -> String {
        let name = &self.name;
        match dialect {
            Dialect::Sqlite => format!("PRAGMA {name} = {}", if is_on_by_default(name) { "on" } else { "off" }),
            Dialect::Postgres => format!("RESET {name}"),
        }
    }
}

/// The `setting` clause that gives some values.
pub(crate) fn clause(name: &str, values: &[String]) -> String {
    let is_word = |value: &str| !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let written = |value: &String| if is_word(value) { value.clone() } else { quote::string(value) };
    format!("setting {name} = {}", values.iter().map(written).collect::<Vec<_>>().join(", "))
}

pub(crate) fn is_pragma_of_job(name: &str) -> bool {
    PRAGMAS.contains(&name)
}

pub(crate) fn is_on_by_default(pragma: &str) -> bool {
    matches!(pragma, "foreign_keys" | "secure_delete" | "trusted_schema")
}

/// Writes the setting as a job would, on one line.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} = {:?}", self.name, self.value)
    }
}

/// Reads a value that both engines take for true or false.
pub(crate) fn boolean(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Some(true),
        "off" | "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

/// SQLite ignores a pragma that it does not know, and takes a value that it does not know for "off".
fn pragma_value(name: &str, value: &str) -> Result<String, Diagnostic> {
    if !PRAGMAS.contains(&name) {
        let error = Diagnostic::error(format!("`{name}` is not a setting of a job on SQLite"));
        return Err(error.help(format!("a job can set {}", listed(PRAGMAS))).suggest(name, PRAGMAS));
    }
    if name == "foreign_keys" {
        let error = Diagnostic::error("`foreign_keys` must be on or off in the job file itself");
        return Err(error.help("write `foreign keys off`, or leave it out"));
    }
    match boolean(value) {
        Some(true) => Ok("on".to_owned()),
        Some(false) => Ok("off".to_owned()),
        None if name == "secure_delete" && value.eq_ignore_ascii_case("fast") => Ok("fast".to_owned()),
        None => Err(Diagnostic::error(format!("`{value}` is not a value of `{name}`")).help("write on or off")),
    }
}

/// PostgreSQL checks names and values itself, so this only refuses the settings that rowmill depends on.
fn postgres_value(name: &str, items: &[String]) -> Result<String, Diagnostic> {
    let value = items.join(", ");
    let help = match name {
        "search_path" => return Ok(search_path(&value)),
        "session_authorization" => "write `setting role = …`",
        "client_encoding" => "remove it: job files are UTF-8, and the server converts them",
        "standard_conforming_strings" if boolean(&value) != Some(true) => "write E'…' where a backslash is an escape",
        _ if name.starts_with("default_transaction_")
            || (name.starts_with("transaction_") && name != "transaction_timeout") =>
        {
            "remove it: rowmill begins each transaction itself, at the level that its checkpoints need"
        }
        _ => return Ok(value),
    };
    Err(Diagnostic::error(format!("a job cannot set `{name}` to `{value}`")).help(help))
}

/// A list of schemas, each in quotes if it needs them.
fn search_path(list: &str) -> String {
    let quoted = |name: &str| if name.starts_with('"') { name.to_owned() } else { Dialect::Postgres.ident(name) };
    let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
    names.map(quoted).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(dialect: Dialect, name: &str, items: &[&str]) -> Result<String, String> {
        let items: Vec<_> = items.iter().map(|item| (*item).to_owned()).collect();
        Setting::new(dialect, name, &items, Span::default()).map(|setting| setting.value).map_err(|error| error.message)
    }

    #[test]
    fn a_pragma_takes_only_a_word_that_sqlite_knows() {
        assert_eq!(value(Dialect::Sqlite, "recursive_triggers", &["TRUE"]), Ok("on".to_owned()));
        assert_eq!(value(Dialect::Sqlite, "secure_delete", &["Fast"]), Ok("fast".to_owned()));
        assert!(value(Dialect::Sqlite, "secure_delete", &["on; DROP TABLE t"]).is_err());
        assert!(value(Dialect::Sqlite, "journal_mode", &["off"]).is_err());
    }

    #[test]
    fn a_search_path_keeps_the_spelling_of_its_schemas() {
        let wanted = Ok(r#""$user", "Shop", public"#.to_owned());
        assert_eq!(value(Dialect::Postgres, "search_path", &["$user", "Shop", "public"]), wanted);
        assert_eq!(value(Dialect::Postgres, "search_path", &[r#""$user", Shop,public"#]), wanted);
    }
}
