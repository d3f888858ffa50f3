//! Standard output, for results, and standard error, for messages. A reader that goes away is no error.

use std::io::{self, IsTerminal, Write};

use rowmill_runtime::Error;

use super::error::CommandError;
use super::{escape, passwords};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Prints a result for people to read.
pub fn print_text(text: &str) -> Result<(), CommandError> {
    write_stdout(&escape::for_terminal(text))
}

/// Prints a result that a program may read: exactly as it is, unless it goes to a terminal.
pub fn print_data(text: &str) -> Result<(), CommandError> {
    if io::stdout().is_terminal() { print_text(text) } else { write_stdout(text) }
}

/// Replaces what is on the screen with a text.
pub fn redraw(text: &str) -> Result<(), CommandError> {
    write_stdout(&format!("{CLEAR_SCREEN}{}", escape::for_terminal(text)))
}

fn write_stdout(text: &str) -> Result<(), CommandError> {
    flush_after(io::stdout().write_all(text.as_bytes()))
}

/// Flushes standard output after a write to it, and reports an error of either, unless the reader has gone away.
pub fn flush_after(written: io::Result<()>) -> Result<(), CommandError> {
    match written.and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(CommandError::failed(Error::refused(format!("cannot write the output: {error}"), "")))
        }
        _ => Ok(()),
    }
}

/// Prints a line of progress, or a warning.
pub fn message(line: &str) {
    styled_message(&format!("{}\n", escape::for_terminal(line)));
}

/// Prints a message that is escaped already. Its colours are dropped unless it goes to a terminal.
pub fn styled_message(text: &str) {
    let _ = anstream::stderr().write_all(passwords::hide(text).as_bytes());
}

/// Prints a line of the JSON log.
pub fn json_message(mut event: serde_json::Value) {
    passwords::hide_in_json(&mut event);
    let _ = io::stderr().write_all(escape::json_for_terminal(&format!("{event}\n")).as_bytes());
}
