//! The extensions of `--load-extension`, which every connection of the process loads.

#![expect(unsafe_code, reason = "an extension is native code")]

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use rusqlite::{Connection, LoadExtensionGuard};

use crate::base::{Error, Fault, FaultKind};

static PATHS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Must be called before any connection is opened. Refused if one of them cannot be loaded.
pub fn enable(paths: &[PathBuf]) -> Result<(), Error> {
    // The system looks for a bare name among its own libraries, and never in the current folder.
    let located = |path: &PathBuf| {
        let is_here = path.is_file() || path.with_added_extension("so").is_file();
        if is_here { Path::new(".").join(path) } else { path.clone() }
    };
    PATHS.get_or_init(|| paths.iter().map(located).collect());
    match super::open(Path::new("extensions"), "memory", Duration::ZERO) {
        Ok(_) => Ok(()),
        Err(fault) => Err(Error::refused(
            fault.message,
            "name the extension's shared library, as for `.load` in the sqlite3 shell",
        )),
    }
}

fn paths() -> &'static [PathBuf] {
    PATHS.get().map_or(&[], Vec::as_slice)
}

/// Their file names, with no folder or ending, since those differ between machines.
pub fn names() -> Vec<String> {
    paths().iter().map(|path| path.file_prefix().unwrap_or_default().to_string_lossy().into_owned()).collect()
}

/// SQL cannot load any itself, since loading is only allowed for the time of this call.
pub(super) fn load_into(db: &Connection) -> Result<(), Fault> {
    for path in paths() {
        // SAFETY: the user has named the library on the command line, and no SQL runs while loading is allowed.
        let result = unsafe { LoadExtensionGuard::new(db).and_then(|_allowed| db.load_extension(path, None::<&str>)) };
        result.map_err(|error| {
            FaultKind::Fatal.fault(format!("cannot load the extension {}: {}", path.display(), super::message(&error)))
        })?;
    }
    Ok(())
}
