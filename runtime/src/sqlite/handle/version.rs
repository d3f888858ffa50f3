//! Which SQLite rowmill runs on.

use crate::{Fault, FaultKind};

/// The first with `sqlite3_error_offset`, by which errors point into the job's SQL.
const OLDEST: i32 = 3_038_000;

/// Such as "SQLite 3.40.1, the system's".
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

/// `number` is as SQLite gives it: 3.40.1 is 3,040,001.
pub fn check(number: i32) -> Result<(), Fault> {
    if number >= OLDEST {
        return Ok(());
    }
    let name = |number: i32| format!("{}.{}", number / 1_000_000, number / 1_000 % 1_000);
    Err(FaultKind::Fatal.fault(format!(
        "this rowmill is linked to SQLite {}, and needs {} or later: build it with its default features",
        name(number),
        name(OLDEST)
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_is_too_old_is_refused() {
        assert!(check(3_037_002).unwrap_err().message.contains("SQLite 3.37, and needs 3.38"));
        assert!(check(3_038_000).is_ok());
    }
}
