//! `--log json`: one object a line, each with `time`, `db` and `event`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rowmill_runtime::Event;
use serde_json::{Map, Value, json};

use super::ProgressDisplay;
use crate::exit::Exit;
use crate::output::error::CommandError;
use crate::output::job_text::JobText;
use crate::output::terminal;

/// The least time between two `progress` events of one step.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub struct JsonDisplay {
    job_text: JobText,
    last_progress: HashMap<StepInDatabase, Instant>,
}

#[derive(PartialEq, Eq, Hash)]
struct StepInDatabase {
    db: String,
    step: String,
}

impl JsonDisplay {
    pub fn new(job_text: JobText) -> Self {
        Self { job_text, last_progress: HashMap::new() }
    }
}

impl ProgressDisplay for JsonDisplay {
    fn event(&mut self, db: &str, event: Event) {
        match &event {
            Event::Warning { diagnostic, .. } => write_line(db, self.job_text.json_event(diagnostic)),
            Event::Progress(progress) => {
                let step = StepInDatabase { db: db.to_owned(), step: progress.step.clone() };
                if self.last_progress.get(&step).is_none_or(|last| last.elapsed() >= PROGRESS_INTERVAL) {
                    self.last_progress.insert(step, Instant::now());
                    write_line(db, json!(event));
                }
            }
            _ => write_line(db, json!(event)),
        }
    }

    fn error(&mut self, db: &str, error: &CommandError) {
        for event in error.json_events() {
            write_line(db, event);
        }
    }

    fn database_ended(&mut self, db: &str, exit: Exit, rows: u64) {
        write_line(db, json!({"event": "run_ended", "state": exit.name(), "exit": exit.code(), "rows": rows}));
    }
}

fn write_line(db: &str, event: Value) {
    let mut line = Map::new();
    line.insert("time".to_owned(), format!("{:.3}", jiff::Timestamp::now()).into());
    line.insert("db".to_owned(), db.into());
    if let Value::Object(fields) = event {
        line.extend(fields);
    }
    terminal::json_message(Value::Object(line));
}
