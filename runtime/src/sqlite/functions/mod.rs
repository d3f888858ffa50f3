//! The functions that give a connection the answers of the `sqlite3` shell, and rowmill's own digest.

#[cfg(feature = "bundled-sqlite")]
mod floats;
mod math;
mod regexp;
#[cfg(feature = "bundled-sqlite")]
pub mod system;

use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result, ffi};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The flags of a function whose answer depends on its arguments alone, so that an index may use it.
const PURE: FunctionFlags =
    FunctionFlags::SQLITE_UTF8.union(FunctionFlags::SQLITE_DETERMINISTIC).union(FunctionFlags::SQLITE_INNOCUOUS);

/// What SQLite takes in place of a count for a function with any number of arguments.
const ANY_ARGUMENT_COUNT: i32 = -1;

#[expect(unsafe_code, reason = "rusqlite does not wrap `sqlite3_compileoption_used`")]
pub fn register(db: &Connection) -> Result<()> {
    // SAFETY: it only reads the name, which ends with a NUL.
    let has_math = unsafe { ffi::sqlite3_compileoption_used(c"ENABLE_MATH_FUNCTIONS".as_ptr()) } != 0;
    if !has_math {
        math::register(db)?;
    }
    #[cfg(feature = "bundled-sqlite")]
    floats::register(db)?;
    db.create_scalar_function("regexp", 2, PURE, |call| regexp::evaluate(call))?;
    db.create_scalar_function("rowmill_digest", ANY_ARGUMENT_COUNT, PURE, |call| {
        Ok((0..call.len()).map(|index| call.get_raw(index)).fold(0, digest) as i64)
    })
}

/// Adds a value to a digest. Digests are stored, so this is part of the state format.
fn digest(so_far: u64, value: ValueRef) -> u64 {
    match value {
        ValueRef::Null => xxh3_64_with_seed(&[], so_far),
        ValueRef::Integer(int) => xxh3_64_with_seed(&int.to_le_bytes(), so_far ^ 1),
        ValueRef::Real(real) => xxh3_64_with_seed(&real.to_le_bytes(), so_far ^ 2),
        ValueRef::Text(bytes) => xxh3_64_with_seed(bytes, so_far ^ 3),
        ValueRef::Blob(bytes) => xxh3_64_with_seed(bytes, so_far ^ 4),
    }
}
