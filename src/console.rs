//! The two output streams. A reader that goes away is no error, and data never reaches a terminal as an escape code.

use std::io::{self, Write};
use std::path::Path;

use rowmill_runtime::Error;

use crate::Exit;
use crate::problem::Problem;

/// A result, exactly as it is.
pub fn print(text: &str) -> Result<(), Problem> {
    written(io::stdout().lock().write_all(text.as_bytes()))
}

pub fn written(result: io::Result<()>) -> Result<(), Problem> {
    match result.and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Problem {
            exit: Exit::Failed,
            ..Error::refused(format!("cannot write the output: {error}"), "").into()
        }),
        _ => Ok(()),
    }
}

/// A result for people to read.
pub fn show(text: &str) -> Result<(), Problem> {
    print(&harmless(text))
}

/// A line of progress, or a message.
pub fn say(line: &str) {
    styled(&format!("{}\n", harmless(line)));
}

/// Text that is already harmless, with colours for a terminal.
pub fn styled(text: &str) {
    // A URL that was given in the wrong place may be repeated in an error.
    let urls = std::env::args_os()
        .filter_map(|argument| argument.into_string().ok())
        .filter(|argument| argument.contains("://"));
    let text = urls.fold(text.to_owned(), |text, url| text.replace(&url, &rowmill_runtime::target::shown(&url)));
    let _ = anstream::stderr().write_all(text.as_bytes());
}

pub fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

pub fn save(path: &Path, text: &str) -> Result<(), Problem> {
    // A slip of the shell's completion must not cost a database or a job.
    let is_precious =
        path.extension().is_some_and(|extension| extension == "mill") || (path.is_file() && !starts_as_text(path));
    if is_precious {
        return Err(Error::refused(
            format!("{} is a job file or a database, and would be overwritten", path.display()),
            "name another file",
        )
        .into());
    }
    std::fs::write(path, text)
        .map_err(|error| Error::refused(format!("cannot write {}: {error}", path.display()), "check its folder").into())
}

/// The caller has no connection open: closing a database file would drop that connection's locks.
fn starts_as_text(path: &Path) -> bool {
    let mut start = [b' '; 16];
    std::fs::File::open(path).and_then(|mut file| io::Read::read(&mut file, &mut start)).is_ok() && !start.contains(&0)
}
