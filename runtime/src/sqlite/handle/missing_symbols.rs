//! The functions that rusqlite links to and that a system's SQLite may lack. Without these, rowmill would not link to
//! a library older than 3.44, nor start in order to say that one is too old.

#![expect(unsafe_code, reason = "it stands in for C functions that an older SQLite lacks")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::LazyLock;

use rusqlite::ffi::{self, sqlite3, sqlite3_module, sqlite3_vtab};

static NO_TABLE: sqlite3_module = sqlite3_module {
    xConnect: Some(refuse_to_connect),
    // SAFETY: every other field is a number or an optional function.
    ..unsafe { std::mem::zeroed() }
};

extern "C" fn refuse_to_connect(
    _db: *mut sqlite3,
    _data: *mut c_void,
    _count: c_int,
    _arguments: *const *const c_char,
    _table: *mut *mut sqlite3_vtab,
    _error: *mut *mut c_char,
) -> c_int {
    ffi::SQLITE_ERROR
}

/// rusqlite gives this the closure of each hook, only to have it freed when it is replaced or its connection closes.
/// Every version does the same for the data of a virtual table module, so each name gets a module that makes no table.
///
/// # Safety
/// As for SQLite's own: the connection must be open, and the name must end with a NUL.
#[unsafe(no_mangle)]
unsafe extern "C" fn sqlite3_set_clientdata(
    db: *mut sqlite3,
    name: *const c_char,
    data: *mut c_void,
    free: Option<unsafe extern "C" fn(*mut c_void)>,
) -> c_int {
    // SAFETY: the caller guarantees that the name is a C string.
    let name = unsafe { CStr::from_ptr(name) };
    let Ok(module) = CString::new([b"rowmill_", name.to_bytes()].concat()) else { return ffi::SQLITE_MISUSE };
    // SAFETY: the caller guarantees that the connection is open, and SQLite copies the name.
    unsafe { ffi::sqlite3_create_module_v2(db, module.as_ptr(), &NO_TABLE, data, free) }
}

/// Defines a function of a connection as the library's own, or else as a fallback.
macro_rules! define_with_fallback {
    ($name:ident -> $result:ty, $fallback:expr) => {
        /// # Safety
        /// The connection must be open.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(db: *mut sqlite3) -> $result {
            type Function = unsafe extern "C" fn(*mut sqlite3) -> $result;
            // SAFETY: the name ends with a NUL, and what is found under it is null or a function of this type.
            static FROM_LIBRARY: LazyLock<Option<Function>> = LazyLock::new(|| unsafe {
                let found = libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                std::mem::transmute::<*mut c_void, Option<Function>>(found)
            });
            // SAFETY: the caller guarantees that the connection is open.
            unsafe {
                match *FROM_LIBRARY {
                    Some(function) => function(db),
                    None => $fallback(db),
                }
            }
        }
    };
}

// Since 3.38. To SQLite, -1 is an error that points at no part of the statement.
define_with_fallback!(sqlite3_error_offset -> c_int, |_| -1);
// Since 3.37.
define_with_fallback!(sqlite3_changes64 -> i64, |db| i64::from(ffi::sqlite3_changes(db)));
define_with_fallback!(sqlite3_total_changes64 -> i64, |db| i64::from(ffi::sqlite3_total_changes(db)));

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rusqlite::Connection;

    #[test]
    fn a_hook_is_freed_when_it_is_replaced_and_when_its_connection_closes() {
        let held = Arc::new(());
        let mut db = Connection::open_in_memory().unwrap();
        for _ in 0..3 {
            let held = held.clone();
            db.busy_handler(Some(move |_| Arc::strong_count(&held) == 0)).unwrap();
        }
        assert_eq!(Arc::strong_count(&held), 2);
        drop(db);
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
