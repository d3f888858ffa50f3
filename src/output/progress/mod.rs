//! Shows a run as it goes, on standard error: as text for people, or with every event as JSON.

mod json;
mod quiet;
mod screen;
mod text;

use std::io::IsTerminal;

use rowmill_runtime::Event;

use self::json::JsonDisplay;
use self::quiet::QuietDisplay;
use self::screen::{LogScreen, Screen, TerminalScreen};
use self::text::TextDisplay;
use super::error::CommandError;
use super::job_text::JobText;
use crate::exit::Exit;

/// `db` names a database without its password. It is empty for what concerns the whole command.
pub trait ProgressDisplay: Send {
    fn event(&mut self, db: &str, event: Event);

    fn error(&mut self, db: &str, error: &CommandError);

    /// The run on one database has ended, having changed so many rows.
    fn database_ended(&mut self, db: &str, exit: Exit, rows: u64);
}

pub fn as_text(job_text: JobText, databases: usize) -> Box<dyn ProgressDisplay> {
    let screen: Box<dyn Screen> =
        if std::io::stderr().is_terminal() { Box::<TerminalScreen>::default() } else { Box::<LogScreen>::default() };
    Box::new(TextDisplay::new(job_text, databases, screen))
}

pub fn as_json(job_text: JobText) -> Box<dyn ProgressDisplay> {
    Box::new(JsonDisplay::new(job_text))
}

pub fn quiet(display: Box<dyn ProgressDisplay>) -> Box<dyn ProgressDisplay> {
    Box::new(QuietDisplay(display))
}
