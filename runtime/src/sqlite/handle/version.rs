//! Which SQLite rowmill runs on.

use crate::base::Error;

/// The first version with `PRAGMA table_list`, from which the schema is read.
const OLDEST: i32 = 3_037_000;

/// The version in use, such as "SQLite 3.40.1, the system's".
pub fn describe() -> String {
    format!("SQLite {}, {}", rusqlite::version(), origin())
}

#[cfg(feature = "bundled-sqlite")]
fn origin() -> String {
    match crate::sqlite::functions::system::library() {
        Some(system) => format!("bundled; floats as in the system's {}", system.version),
        None => "bundled".to_owned(),
    }
}

#[cfg(not(feature = "bundled-sqlite"))]
fn origin() -> String {
    "the system's".to_owned()
}

/// Refuses a system's library that is too old.
pub fn check() -> Result<(), Error> {
    check_number(rusqlite::version_number())
}

/// `number` is as SQLite gives it: 3.40.1 is 3,040,001.
fn check_number(number: i32) -> Result<(), Error> {
    if number >= OLDEST {
        return Ok(());
    }
    let name = |number: i32| format!("{}.{}", number / 1_000_000, number / 1_000 % 1_000);
    Err(Error::refused(
        format!("this rowmill is linked to SQLite {}, and needs {} or later", name(number), name(OLDEST)),
        "build rowmill with its default features, which bundle a SQLite",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_is_too_old_is_refused() {
        assert!(check_number(3_036_000).unwrap_err().to_string().contains("SQLite 3.36, and needs 3.37"));
        assert!(check_number(3_037_000).is_ok());
    }
}
