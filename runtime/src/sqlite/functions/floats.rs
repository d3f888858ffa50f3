//! Makes the bundled SQLite round and print floats as the system's does.

#![expect(unsafe_code, reason = "rusqlite does not wrap `sqlite3_test_control`")]

use std::sync::LazyLock;

use rowmill_compiler::base::value::Value;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, Error, Result, ToSql};

use super::system::{self, SystemSqlite};
use super::{ANY_ARGUMENT_COUNT, PURE, math};
use crate::sqlite::values::as_value_ref;

/// A function that the system's library computes in place of the bundled one.
struct Delegated {
    name: &'static str,
    arguments: i32,
    /// The name that it has in every version of SQLite.
    system_name: &'static str,
}

/// The functions whose answers differ between versions, as far as the system's library has them.
static DELEGATED: LazyLock<Vec<Delegated>> = LazyLock::new(|| {
    let Some(sqlite) = system::library() else { return Vec::new() };
    let mut functions = vec![
        Delegated { name: "round", arguments: 1, system_name: "round" },
        Delegated { name: "round", arguments: 2, system_name: "round" },
        Delegated { name: "printf", arguments: ANY_ARGUMENT_COUNT, system_name: "printf" },
        Delegated { name: "format", arguments: ANY_ARGUMENT_COUNT, system_name: "printf" },
    ];
    functions.extend(math::unary_names().map(|name| Delegated { name, arguments: 1, system_name: name }));
    functions.extend(math::binary_names().map(|name| Delegated { name, arguments: 2, system_name: name }));
    functions.retain(|function| {
        let nulls = vec![ValueRef::Null; function.arguments.unsigned_abs() as usize];
        sqlite.call(function.system_name, &nulls).is_ok()
    });
    functions
});

/// rusqlite's own values cannot hold text that is not UTF-8.
struct RawResult(Value);

impl ToSql for RawResult {
    fn to_sql(&self, destination: Assign) -> Result<()> {
        as_value_ref(&self.0).to_sql(destination)
    }
}

pub fn register(db: &Connection) -> Result<()> {
    let sqlite = system::library();
    if !sqlite.is_some_and(prints_17_digits) {
        print_15_digits(db);
    }
    let Some(sqlite) = sqlite else { return Ok(()) };
    for function in DELEGATED.iter() {
        db.create_scalar_function(function.name, function.arguments, PURE, move |call| {
            let arguments: Vec<_> = (0..call.len()).map(|index| call.get_raw(index)).collect();
            let result = sqlite.call(function.system_name, &arguments);
            result.map(RawResult).map_err(|message| Error::UserFunctionError(message.into()))
        })?;
    }
    Ok(())
}

/// Every version since 3.52 does.
fn prints_17_digits(sqlite: &'static SystemSqlite) -> bool {
    sqlite.call("lower", &[ValueRef::Real(0.1 + 0.2)]).is_ok_and(|text| text != Value::from("0.3"))
}

/// SQLite has withdrawn `SQLITE_DBCONFIG_FP_DIGITS` for this control, because other digits can leave an index stale.
/// Here they are the digits of the library that made the index, and the rule `sqlite_version` guards it besides.
fn print_15_digits(db: &Connection) {
    use rusqlite::ffi::{SQLITE_TESTCTRL_FP_DIGITS, sqlite3_test_control};
    let unwanted = std::ptr::null_mut::<std::ffi::c_int>();
    // SAFETY: these are the control's three arguments, and it only sets a number in the connection.
    unsafe { sqlite3_test_control(SQLITE_TESTCTRL_FP_DIGITS, db.handle(), 15, unwanted) };
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The control is not a stable part of SQLite's interface, so a new bundled version has to pass this.
    #[test]
    fn the_bundled_library_can_print_15_digits_and_still_quote_exactly() {
        let db = Connection::open_in_memory().unwrap();
        print_15_digits(&db);
        let text: String = db.query_row("SELECT (0.1 + 0.2) || ' ' || quote(0.1 + 0.2)", [], |row| row.get(0)).unwrap();
        assert_eq!(text, "0.3 0.30000000000000004");
    }
}
