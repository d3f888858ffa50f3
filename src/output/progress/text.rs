//! The display for people. With many databases it shows only what is out of the ordinary, and counts the rest.

use std::collections::HashSet;

use rowmill_runtime::{Event, OnlinePhase, Progress};

use super::ProgressDisplay;
use super::screen::Screen;
use crate::exit::Exit;
use crate::output::error::CommandError;
use crate::output::job_text::JobText;
use crate::output::{escape, format};

/// After this many, skipped rows are only counted.
const MOST_SKIPS_SHOWN: usize = 10;
const KEY_WIDTH: usize = 100;

pub struct TextDisplay {
    job_text: JobText,
    screen: Box<dyn Screen>,
    databases: usize,
    databases_ended: usize,
    /// The rows changed in the databases that have ended.
    rows: u64,
    /// Each warning is shown once, however many databases give it.
    warnings_shown: HashSet<String>,
    skips: usize,
}

impl TextDisplay {
    pub fn new(job_text: JobText, databases: usize, screen: Box<dyn Screen>) -> Self {
        Self { job_text, screen, databases, databases_ended: 0, rows: 0, warnings_shown: HashSet::new(), skips: 0 }
    }

    fn event_of_only_database(&mut self, event: &Event) {
        match event {
            Event::StepStarted { step, chunks: None, .. } => {
                self.screen.show_progress(step, 0, 0, "running in one go".to_owned());
            }
            Event::Progress(progress) => {
                self.screen.show_progress(&progress.step, progress.chunks_done, progress.chunks, detail(progress));
            }
            Event::Phase { step, phase } if *phase != OnlinePhase::Copying => {
                self.screen.clear_progress(step);
                self.screen.show_progress(step, 0, 0, phase.to_string());
            }
            Event::StepDone { step, .. } => self.screen.clear_progress(step),
            _ => {}
        }
        if let Some(line) = line_for(event) {
            self.screen.write(&escape::for_terminal(&format!("{line}\n")));
        }
    }

    fn event_among_many_databases(&mut self, db: &str, event: &Event) {
        match event {
            Event::Progress(_) | Event::RunStarted { .. } => self.show_databases_ended(),
            Event::StepStarted { .. } | Event::Phase { .. } | Event::StepDone { left_alone: 0, .. } => {}
            _ => {
                if let Some(line) = line_for(event) {
                    self.screen.write(&escape::for_terminal(&format!("{db}: {line}\n")));
                }
            }
        }
    }

    fn show_databases_ended(&mut self) {
        let detail =
            format!("{}/{} ended, {}", self.databases_ended, self.databases, format::counted(self.rows, "row"));
        self.screen.show_progress("databases", self.databases_ended, self.databases, detail);
    }
}

impl ProgressDisplay for TextDisplay {
    fn event(&mut self, db: &str, event: Event) {
        if let Event::Warning { message, diagnostic } = event {
            if self.warnings_shown.insert(message) {
                self.screen.write(&(self.job_text.render(&diagnostic) + "\n"));
            }
            return;
        }
        if let Event::Skipped { .. } = event {
            self.skips += 1;
            if self.skips == MOST_SKIPS_SHOWN + 1 {
                self.screen.write("more are skipped; the view rowmill_skipped has them all\n");
            }
            if self.skips > MOST_SKIPS_SHOWN {
                return;
            }
        }
        if self.databases == 1 {
            self.event_of_only_database(&event);
        } else {
            self.event_among_many_databases(db, &event);
        }
    }

    fn error(&mut self, db: &str, error: &CommandError) {
        let names_database = self.databases > 1 && !db.is_empty();
        let heading = if names_database { escape::for_terminal(&format!("{db}:\n")) } else { String::new() };
        self.screen.write(&(heading + &error.render()));
    }

    fn database_ended(&mut self, _db: &str, _exit: Exit, rows: u64) {
        self.databases_ended += 1;
        self.rows += rows;
        if self.databases_ended == self.databases {
            self.screen.clear_all_progress();
        } else {
            self.show_databases_ended();
        }
    }
}

fn detail(progress: &Progress) -> String {
    let pace = format::pace(progress.rows, Some(progress.rows_per_second), progress.seconds_left);
    format!("{}/{} chunks, {pace}", format::number(progress.chunks_done), format::number(progress.chunks))
}

/// The line that an event gets, if it gets one.
fn line_for(event: &Event) -> Option<String> {
    let line = match event {
        Event::RunStarted { job, run, resumed: true } => format!("job {job}: resuming run {run}"),
        Event::RunStarted { job, run, resumed: false } => format!("job {job}: starting run {run}"),
        Event::StepStarted { step, chunks: Some(chunks), workers } => {
            format!("{step}: {}, {}", format::counted(chunks, "chunk"), format::counted(workers, "worker"))
        }
        Event::Waiting { reason: Some(reason) } => format!("waiting for {reason}"),
        Event::Retry { step, chunk, error, attempt, delay_seconds } => {
            let step = step.as_ref().map(|step| format!("{step}: ")).unwrap_or_default();
            let chunk = chunk.map(|chunk| format!("chunk {chunk}: ")).unwrap_or_default();
            format!("{step}{chunk}retry {attempt} in {}, after: {error}", format::duration(*delay_seconds))
        }
        Event::Skipped { step, key, error } => {
            format!("{step}: skipped {}: {error}", format::shortened(key, KEY_WIDTH))
        }
        Event::Phase { step, phase } => format!("{step}: {phase}"),
        Event::Notice { step, message } => format!("{step}: {message}"),
        Event::Tuned { change } => format!("on request: {change}"),
        Event::StepDone { step, rows, left_alone, seconds } => {
            let mut line = format!("{step}: done in {}", format::duration(*seconds));
            if let Some(rows) = rows {
                line += &format!(", {}", format::counted(rows, "row"));
            }
            if *left_alone > 0 {
                let rows = format::counted(left_alone, "row");
                line += &format!("; left alone: {rows} that had gone since the step picked them");
            }
            line
        }
        _ => return None,
    };
    Some(line)
}
