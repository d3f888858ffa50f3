//! What a `--db` names: a SQLite file or a PostgreSQL database.

use std::path::Path;

use rowmill_compiler::dialect::Dialect;

use crate::base::Error;
use crate::engine::Engine;
pub use crate::sqlite::handle::extensions::enable as load_sqlite_extensions;
pub use crate::sqlite::handle::version::{check as check_sqlite_version, describe as sqlite_version};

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

/// With `create`, a missing SQLite file is made when there is first something to write.
pub fn open(target: &str, create: bool) -> Result<Box<dyn Engine>, Error> {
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
