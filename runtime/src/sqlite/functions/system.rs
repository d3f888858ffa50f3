//! The system's own SQLite library, loaded beside the bundled one to compute single values. It never opens a file.
//!
//! Versions of SQLite disagree on floats: `round(2.675, 2)` is 2.68 before 3.43, and 2.67 since. No one answer is
//! right for everyone, so rowmill asks the library that the machine's `sqlite3` shell and most of its programs use.

#![expect(unsafe_code, reason = "it calls the system's SQLite through its C interface")]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use rowmill_compiler::base::value::Value;
use rusqlite::ffi;
use rusqlite::types::ValueRef;

const FILE: &str = "libsqlite3.so.0";

type Handle = *mut c_void;

/// The functions of SQLite's C interface, without their `sqlite3_`. Their code stays loaded with `_library`.
pub struct SystemSqlite {
    pub version: String,
    open_v2: unsafe extern "C" fn(*const c_char, *mut Handle, c_int, *const c_char) -> c_int,
    close: unsafe extern "C" fn(Handle) -> c_int,
    errmsg: unsafe extern "C" fn(Handle) -> *const c_char,
    prepare_v2: unsafe extern "C" fn(Handle, *const c_char, c_int, *mut Handle, *mut *const c_char) -> c_int,
    step: unsafe extern "C" fn(Handle) -> c_int,
    reset: unsafe extern "C" fn(Handle) -> c_int,
    finalize: unsafe extern "C" fn(Handle) -> c_int,
    bind_null: unsafe extern "C" fn(Handle, c_int) -> c_int,
    bind_int64: unsafe extern "C" fn(Handle, c_int, i64) -> c_int,
    bind_double: unsafe extern "C" fn(Handle, c_int, f64) -> c_int,
    bind_text: unsafe extern "C" fn(Handle, c_int, *const u8, c_int, ffi::sqlite3_destructor_type) -> c_int,
    bind_blob: unsafe extern "C" fn(Handle, c_int, *const u8, c_int, ffi::sqlite3_destructor_type) -> c_int,
    column_type: unsafe extern "C" fn(Handle, c_int) -> c_int,
    column_int64: unsafe extern "C" fn(Handle, c_int) -> i64,
    column_double: unsafe extern "C" fn(Handle, c_int) -> f64,
    column_blob: unsafe extern "C" fn(Handle, c_int) -> *const u8,
    column_bytes: unsafe extern "C" fn(Handle, c_int) -> c_int,
    _library: libloading::Library,
}

/// The system's library, if it has one that threads can share.
pub fn library() -> Option<&'static SystemSqlite> {
    static LOADED: LazyLock<Option<SystemSqlite>> = LazyLock::new(SystemSqlite::load);
    LOADED.as_ref()
}

thread_local! {
    static EVALUATOR: RefCell<Option<Evaluator>> = const { RefCell::new(None) };
}

impl SystemSqlite {
    fn load() -> Option<Self> {
        // SAFETY: loading SQLite runs none of its code.
        let library = unsafe { libloading::Library::new(FILE) }.ok()?;
        // SAFETY: each type is that of the function in `sqlite3.h`, and the version is a static C string.
        unsafe {
            if library.get::<unsafe extern "C" fn() -> c_int>("sqlite3_threadsafe").ok()?() == 0 {
                return None;
            }
            // Counting allocations takes one mutex for all threads.
            let config = library.get::<unsafe extern "C" fn(c_int, ...) -> c_int>("sqlite3_config").ok()?;
            config(ffi::SQLITE_CONFIG_MEMSTATUS, 0);
            let version = library.get::<unsafe extern "C" fn() -> *const c_char>("sqlite3_libversion").ok()?();
            Some(Self {
                version: CStr::from_ptr(version).to_string_lossy().into_owned(),
                open_v2: *library.get("sqlite3_open_v2").ok()?,
                close: *library.get("sqlite3_close").ok()?,
                errmsg: *library.get("sqlite3_errmsg").ok()?,
                prepare_v2: *library.get("sqlite3_prepare_v2").ok()?,
                step: *library.get("sqlite3_step").ok()?,
                reset: *library.get("sqlite3_reset").ok()?,
                finalize: *library.get("sqlite3_finalize").ok()?,
                bind_null: *library.get("sqlite3_bind_null").ok()?,
                bind_int64: *library.get("sqlite3_bind_int64").ok()?,
                bind_double: *library.get("sqlite3_bind_double").ok()?,
                bind_text: *library.get("sqlite3_bind_text").ok()?,
                bind_blob: *library.get("sqlite3_bind_blob").ok()?,
                column_type: *library.get("sqlite3_column_type").ok()?,
                column_int64: *library.get("sqlite3_column_int64").ok()?,
                column_double: *library.get("sqlite3_column_double").ok()?,
                column_blob: *library.get("sqlite3_column_blob").ok()?,
                column_bytes: *library.get("sqlite3_column_bytes").ok()?,
                _library: library,
            })
        }
    }

    /// The value of one of its SQL functions, or its error.
    pub fn call(&'static self, function: &'static str, arguments: &[ValueRef]) -> Result<Value, String> {
        EVALUATOR.with_borrow_mut(|evaluator| {
            let evaluator = match evaluator {
                Some(evaluator) => evaluator,
                None => evaluator.insert(Evaluator::open(self)?),
            };
            evaluator.call(function, arguments)
        })
    }
}

/// One thread's connection to an empty database in memory.
struct Evaluator {
    sqlite: &'static SystemSqlite,
    db: Handle,
    statements: HashMap<Signature, Handle>,
}

#[derive(PartialEq, Eq, Hash)]
struct Signature {
    function: &'static str,
    arguments: usize,
}

impl Evaluator {
    fn open(sqlite: &'static SystemSqlite) -> Result<Self, String> {
        let mut evaluator = Self { sqlite, db: null_mut(), statements: HashMap::new() };
        let flags = ffi::SQLITE_OPEN_READWRITE | ffi::SQLITE_OPEN_NOMUTEX;
        // SAFETY: the name ends with a NUL. The handle is closed on drop, as it must be even after a failure.
        let code = unsafe { (sqlite.open_v2)(c":memory:".as_ptr(), &mut evaluator.db, flags, null()) };
        evaluator.check(code, ffi::SQLITE_OK)?;
        Ok(evaluator)
    }

    fn call(&mut self, function: &'static str, arguments: &[ValueRef]) -> Result<Value, String> {
        let statement = self.statement(Signature { function, arguments: arguments.len() })?;
        let sqlite = self.sqlite;
        for (position, argument) in (1..).zip(arguments) {
            let length = |bytes: &[u8]| c_int::try_from(bytes.len()).map_err(|_| "string or blob too big");
            let copy_bytes = ffi::SQLITE_TRANSIENT();
            // SAFETY: the statement is live and reset, and SQLite copies the bytes before it returns.
            let code = unsafe {
                match *argument {
                    ValueRef::Null => (sqlite.bind_null)(statement, position),
                    ValueRef::Integer(int) => (sqlite.bind_int64)(statement, position, int),
                    ValueRef::Real(real) => (sqlite.bind_double)(statement, position, real),
                    ValueRef::Text(text) => {
                        (sqlite.bind_text)(statement, position, text.as_ptr(), length(text)?, copy_bytes)
                    }
                    ValueRef::Blob(blob) => {
                        (sqlite.bind_blob)(statement, position, blob.as_ptr(), length(blob)?, copy_bytes)
                    }
                }
            };
            self.check(code, ffi::SQLITE_OK)?;
        }
        // SAFETY: the statement is live.
        let code = unsafe { (sqlite.step)(statement) };
        // SAFETY: the value is only read if the statement is on a row.
        let value = self.check(code, ffi::SQLITE_ROW).map(|()| unsafe { self.value(statement) });
        // SAFETY: the statement is live, and its value has been copied.
        unsafe { (sqlite.reset)(statement) };
        value
    }

    fn statement(&mut self, signature: Signature) -> Result<Handle, String> {
        if let Some(statement) = self.statements.get(&signature) {
            return Ok(*statement);
        }
        let sql = format!("SELECT {}({})", signature.function, vec!["?"; signature.arguments].join(", "));
        let sql = CString::new(sql).map_err(|error| error.to_string())?;
        let mut statement = null_mut();
        // SAFETY: the connection is open, and the text ends with a NUL.
        let code = unsafe { (self.sqlite.prepare_v2)(self.db, sql.as_ptr(), -1, &mut statement, null_mut()) };
        self.check(code, ffi::SQLITE_OK)?;
        self.statements.insert(signature, statement);
        Ok(statement)
    }

    /// # Safety
    /// The statement must be on a row.
    unsafe fn value(&self, statement: Handle) -> Value {
        let sqlite = self.sqlite;
        // SAFETY: the bytes last until the statement is reset, and are copied here.
        unsafe {
            let bytes = || {
                let start = (sqlite.column_blob)(statement, 0);
                let length = (sqlite.column_bytes)(statement, 0).unsigned_abs() as usize;
                if start.is_null() { Vec::new() } else { std::slice::from_raw_parts(start, length).to_vec() }
            };
            match (sqlite.column_type)(statement, 0) {
                ffi::SQLITE_INTEGER => Value::Int((sqlite.column_int64)(statement, 0)),
                ffi::SQLITE_FLOAT => Value::Real((sqlite.column_double)(statement, 0).to_bits()),
                ffi::SQLITE_TEXT => Value::Text(bytes()),
                ffi::SQLITE_BLOB => Value::Blob(bytes()),
                _ => Value::Null,
            }
        }
    }

    fn check(&self, code: c_int, wanted: c_int) -> Result<(), String> {
        if code == wanted {
            return Ok(());
        }
        // SAFETY: SQLite gives a message for any handle that `open_v2` gave, even a null one.
        Err(unsafe { CStr::from_ptr((self.sqlite.errmsg)(self.db)) }.to_string_lossy().into_owned())
    }
}

impl Drop for Evaluator {
    fn drop(&mut self) {
        for statement in self.statements.values() {
            // SAFETY: nothing else holds the statement.
            unsafe { (self.sqlite.finalize)(*statement) };
        }
        // SAFETY: nothing else holds the connection, and it has no statements left.
        unsafe { (self.sqlite.close)(self.db) };
    }
}
