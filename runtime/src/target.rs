//! What a `--db` names: a SQLite file or a PostgreSQL database.

use rowmill_compiler::sql::Dialect;

use crate::Error;
use crate::engine::Engine;

/// The kind of database that a `--db` names.
pub fn dialect(target: &str) -> Dialect {
    if ["postgres://", "postgresql://"].iter().any(|scheme| target.starts_with(scheme)) {
        Dialect::Postgres
    } else {
        Dialect::Sqlite
    }
}

fn is_foreign(target: &str) -> bool {
    target.contains("://") || target.contains("password=")
}

/// A `--db` as it may be shown: without its password.
pub fn shown(target: &str) -> String {
    if is_foreign(target) { crate::postgres::without_password(target) } else { target.to_owned() }
}

/// With `create`, a missing SQLite file is made when there is first something to write.
pub fn open(target: &str, create: bool) -> Result<Box<dyn Engine>, Error> {
    Ok(match dialect(target) {
        // It is not repeated, since it may hold a password.
        Dialect::Sqlite if is_foreign(target) => {
            return Err(Error::refused(
                "--db is neither a file nor a postgres:// URL",
                "write PATH, or postgres://USER@HOST/DATABASE",
            ));
        }
        Dialect::Sqlite => Box::new(crate::sqlite::Sqlite::open(target.as_ref(), create)?),
        Dialect::Postgres => Box::new(crate::postgres::Postgres::open(target)?),
    })
}
