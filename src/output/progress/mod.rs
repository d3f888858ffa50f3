//! Shows a run as it goes: a bar on a terminal, a plain line now and then in a log, or every event as JSON.

mod bar;
mod json;
mod lines;

use std::io::IsTerminal;

use rowmill_runtime::Event;

use crate::Exit;
use crate::args::TextOrJson;
use crate::output::error::{Problem, Source};
use crate::output::format;

pub trait Display: Send {
    fn event(&mut self, db: &str, event: Event);

    fn problem(&mut self, db: &str, problem: &Problem);

    /// One database has come to its end, having changed so many rows.
    fn ended(&mut self, db: &str, exit: Exit, rows: u64);
}

/// What every display knows.
pub struct Context {
    pub source: Source,
    pub databases: usize,
}

pub fn display(log: TextOrJson, context: Context) -> Box<dyn Display> {
    match log {
        TextOrJson::Json => Box::new(json::Json::new(context)),
        TextOrJson::Text if std::io::stderr().is_terminal() => {
            Box::new(lines::Lines::new(context, bar::Bars::default()))
        }
        TextOrJson::Text => Box::new(lines::Lines::new(context, lines::Log::default())),
    }
}

/// The line that an event is worth, if any.
fn describe(event: &Event) -> Option<String> {
    Some(match event {
        Event::RunStarted { job, run, resumed: true } => format!("job {job}: resuming run {run}"),
        Event::RunStarted { job, run, .. } => format!("job {job}: starting run {run}"),
        Event::StepStarted { step, chunks: Some(chunks), workers } => {
            format!("{step}: {}, {}", format::many(chunks, "chunk"), format::many(workers, "worker"))
        }
        Event::Waiting { reason: Some(reason) } => format!("waiting for {reason}"),
        Event::Retry { step, chunk, error, attempt, delay_seconds } => {
            let place = step
                .iter()
                .map(|step| format!("{step}: "))
                .chain(chunk.map(|chunk| format!("chunk {chunk}: ")))
                .collect::<String>();
            format!("{place}retry {attempt} in {}, after: {error}", format::duration(*delay_seconds))
        }
        Event::Skipped { step, key, error } => format!("{step}: skipped {}: {error}", format::shortened(key, 100)),
        Event::Tuned { change } => format!("on request: {change}"),
        Event::StepDone { step, rows, left_alone, seconds } => {
            let rows = rows.map(|rows| format!(", {}", format::many(rows, "row")));
            let left = (*left_alone > 0).then(|| {
                format!("; left alone: {} that had changed since the step picked them", format::many(left_alone, "row"))
            });
            format!(
                "{step}: done in {}{}{}",
                format::duration(*seconds),
                rows.unwrap_or_default(),
                left.unwrap_or_default()
            )
        }
        _ => return None,
    })
}
