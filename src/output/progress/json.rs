//! `--log json`: one object a line, each with `time`, `db` and `event`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rowmill_runtime::Event;
use serde_json::{Value, json};

use super::{Context, Display};
use crate::Exit;
use crate::output::error::Problem;
use crate::output::terminal;

pub struct Json {
    context: Context,
    /// When the progress of each database's step was last written.
    written: HashMap<(String, String), Instant>,
}

impl Json {
    pub fn new(context: Context) -> Self {
        Self { context, written: HashMap::new() }
    }
}

fn write(db: &str, event: Value) {
    let mut line = serde_json::Map::from_iter([
        ("time".to_owned(), format!("{:.3}", jiff::Timestamp::now()).into()),
        ("db".to_owned(), db.into()),
    ]);
    line.extend(event.as_object().cloned().unwrap_or_default());
    terminal::log(Value::Object(line));
}

impl Display for Json {
    fn event(&mut self, db: &str, event: Event) {
        if let Event::Progress(progress) = &event {
            let key = (db.to_owned(), progress.step.clone());
            if self.written.get(&key).is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
                return;
            }
            self.written.insert(key, Instant::now());
        }
        write(
            db,
            if let Event::Warning { diagnostic, .. } = &event {
                self.context.source.event(diagnostic)
            } else {
                json!(event)
            },
        );
    }

    fn problem(&mut self, db: &str, problem: &Problem) {
        problem.events().into_iter().for_each(|event| write(db, event));
    }

    fn ended(&mut self, db: &str, exit: Exit, rows: u64) {
        write(
            db,
            json!({"event": "run_ended", "state": format!("{exit:?}").to_lowercase(), "exit": exit.code(), "rows": rows}),
        );
    }
}
