//! Reads the text files that commands are given: jobs, schemas and reviewed SQL.

use std::io::{self, Read};
use std::path::Path;

use rowmill_compiler::job::parse::clean;
use rowmill_runtime::Error;

/// The most that a schema or a listing may hold.
const SQL_FILE_BYTES: usize = 256 << 20;

pub fn read_sql(path: &Path) -> Result<String, Error> {
    read(path, SQL_FILE_BYTES)
}

/// Gives the text without a byte-order mark and with plain line ends. A file of over `limit` bytes is refused.
pub fn read(path: &Path, limit: usize) -> Result<String, Error> {
    let shown = path.display();
    let text = std::fs::File::open(path).and_then(|file| io::read_to_string(file.take(limit as u64 + 1)));
    let not_text = || {
        Error::refused(
            format!("{shown} is not UTF-8 text"),
            "save it as UTF-8; it may be UTF-16 or Latin-1 now, or no text at all",
        )
    };
    match text {
        Ok(text) if text.len() > limit => Err(Error::refused(
            format!("{shown} is larger than {} MB", limit >> 20),
            "load bulk data into a table, and read it from there",
        )),
        Ok(text) if text.contains('\0') => Err(not_text()),
        Ok(text) => Ok(clean(&text)),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(not_text()),
        Err(error) => Err(Error::refused(format!("cannot read {shown}: {error}"), "check the path")),
    }
}
