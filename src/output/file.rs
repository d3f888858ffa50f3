//! Writes the file that `--output` names. A slip of the shell's completion must not cost a database or a job.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use rowmill_runtime::Error;

pub fn save(path: &Path, text: &str) -> Result<(), Error> {
    let shown = path.display();
    let is_job = path.extension().is_some_and(|extension| extension == "mill");
    if is_job || (path.is_file() && !starts_as_text(path)) {
        return Err(Error::refused(
            format!("{shown} is a job file or a database, and would be overwritten"),
            "name another file",
        ));
    }
    fs::write(path, text).map_err(|error| Error::refused(format!("cannot write {shown}: {error}"), "check its folder"))
}

/// The caller must have no connection open: closing a database file would drop that connection's locks.
fn starts_as_text(path: &Path) -> bool {
    let mut start = [b' '; 16];
    File::open(path).and_then(|mut file| file.read(&mut start)).is_ok() && !start.contains(&0)
}
