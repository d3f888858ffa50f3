//! The two output streams. A reader that goes away is no error, and data never reaches a terminal as an escape code.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use rowmill_runtime::Error;

use super::passwords;
use crate::Exit;
use crate::output::error::Problem;

/// What a command that redraws the screen starts its text with.
pub const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// A result that a program may read: exactly as it is, unless it goes to a terminal.
pub fn print(text: &str) -> Result<(), Problem> {
    let mut out = io::stdout().lock();
    if !out.is_terminal() {
        return written(out.write_all(text.as_bytes()));
    }
    let shown = match text.strip_prefix(CLEAR_SCREEN) {
        Some(rest) => format!("{CLEAR_SCREEN}{}", harmless(rest)),
        None => harmless(text),
    };
    written(out.write_all(shown.as_bytes()))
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
    let _ = anstream::stderr().write_all(passwords::hide(text).as_bytes());
}

/// A line of the JSON log.
pub fn log(mut event: serde_json::Value) {
    passwords::hide_in_json(&mut event);
    let _ = io::stderr().write_all(harmless_json(&format!("{event}\n")).as_bytes());
}

pub fn harmless(text: &str) -> String {
    text.replace(is_command, "\u{fffd}")
}

/// The same JSON value, with the control characters that JSON allows in a string escaped too.
pub fn harmless_json(json: &str) -> Cow<'_, str> {
    if !json.contains(is_command) {
        return Cow::Borrowed(json);
    }
    let mut escaped = String::new();
    for c in json.chars() {
        if is_command(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// Whether a terminal would act on the character, other than by starting a line or a column.
pub fn is_command(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t')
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
