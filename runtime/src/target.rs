//! What a `--db` names: a SQLite file or a PostgreSQL database.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rowmill_compiler::dialect::Dialect;

use crate::base::Error;
use crate::engine::Engine;
pub use crate::sqlite::handle::extensions::enable as load_sqlite_extensions;
pub use crate::sqlite::handle::version::{check as check_sqlite_version, describe as sqlite_version};

/// A string of libpq's has at least one of these.
const KEYWORDS: [&str; 4] = ["host", "dbname", "user", "service"];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub fn is_postgres_url(target: &str) -> bool {
    target.starts_with("postgres://") || target.starts_with("postgresql://")
}

/// The kind of database that a `--db` names.
pub fn dialect(target: &str) -> Dialect {
    if is_postgres_url(target) { Dialect::Postgres } else { Dialect::Sqlite }
}

/// Whether it is some other way to name a server, such as `host=db password=secret` or `ann:secret@db/shop`.
fn is_other_connection_string(target: &str) -> bool {
    if target.contains("://") {
        return true;
    }
    if Path::new(target).exists() {
        return false;
    }
    let has_login = target.split_once(':').is_some_and(|(_, after)| after.contains('@'));
    assigns(target, "password") || assigns(target, "pwd") || (has_login && !target.starts_with(['/', '.']))
}

/// Whether some text has `key=`, in any case and with any blanks before the `=`. `key` is in lower case.
fn assigns(text: &str, key: &str) -> bool {
    text.to_ascii_lowercase().split(key).skip(1).any(|after| after.trim_start().starts_with('='))
}

/// A `--db` as it may be shown: without its password. Where that cannot be distinguished from the rest, nothing is left.
pub fn shown(target: &str) -> String {
    match dialect(target) {
        Dialect::Postgres => crate::postgres::without_password(target),
        Dialect::Sqlite if is_other_connection_string(target) => "…".to_owned(),
        Dialect::Sqlite => target.to_owned(),
    }
}

/// The URL for a string such as `host=db dbname=shop`, without any password. Absent for any other text, and where quotes would
/// make it hard to tell the password from the rest.
fn url_of_keywords(target: &str) -> Option<String> {
    let pairs = target.split_whitespace().map(|pair| pair.split_once('=')).collect::<Option<Vec<_>>>()?;
    let value = |key: &str| {
        pairs.iter().find(|(own, _)| *own == key).map(|(_, value)| utf8_percent_encode(value, RESERVED).to_string())
    };
    if Path::new(target).exists() || target.contains(['\'', '\\']) || KEYWORDS.iter().all(|key| value(key).is_none()) {
        return None;
    }
    let part = |before: &str, key: &str, after: &str| {
        value(key).map(|value| format!("{before}{value}{after}")).unwrap_or_default()
    };
    let options: Vec<_> =
        ["service", "sslmode"].iter().filter_map(|key| Some(format!("{key}={}", value(key)?))).collect();
    let query = if options.is_empty() { String::new() } else { format!("?{}", options.join("&")) };
    Some(format!(
        "postgres://{}{}{}{}{query}",
        part("", "user", "@"),
        part("", "host", ""),
        part(":", "port", ""),
        part("/", "dbname", "")
    ))
}

/// With `create`, a missing SQLite file is made when there is first something to write.
pub fn open(target: &str, create: bool) -> Result<Box<dyn Engine>, Error> {
    if let Some(url) = url_of_keywords(target) {
        let password =
            if assigns(target, "password") { ", and give the password in PGPASSWORD or ~/.pgpass" } else { "" };
        return Err(Error::refused(
            "--db is neither a file nor a postgres:// URL",
            format!("write --db {url}{password}"),
        ));
    }
    Ok(match dialect(target) {
        // The error does not repeat it, since it may hold a password.
        Dialect::Sqlite if is_other_connection_string(target) => {
            return Err(Error::refused(
                "--db is neither a file nor a postgres:// URL",
                "write ./PATH, or postgres://USER@HOST/DATABASE",
            ));
        }
        Dialect::Sqlite => Box::new(crate::sqlite::Sqlite::open(target.as_ref(), create)?),
        Dialect::Postgres => Box::new(crate::postgres::Postgres::open(target)?),
    })
}
