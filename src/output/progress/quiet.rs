//! `--quiet`: passes on only warnings and errors, and the rows that are skipped for one.

use rowmill_runtime::Event;

use super::ProgressDisplay;
use crate::exit::Exit;
use crate::output::error::CommandError;

pub struct QuietDisplay(pub Box<dyn ProgressDisplay>);

impl ProgressDisplay for QuietDisplay {
    fn event(&mut self, db: &str, event: Event) {
        if matches!(event, Event::Warning { .. } | Event::Skipped { .. }) {
            self.0.event(db, event);
        }
    }

    fn error(&mut self, db: &str, error: &CommandError) {
        self.0.error(db, error);
    }

    fn database_ended(&mut self, _db: &str, _exit: Exit, _rows: u64) {}
}
