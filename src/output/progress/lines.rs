//! The display for people. With many databases it tells only what is out of the ordinary, and counts the rest.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rowmill_runtime::Event;

use super::{Context, Display};
use crate::Exit;
use crate::output::error::Problem;
use crate::output::format;
use crate::output::terminal::{self, harmless};

/// After this many, skipped rows are only counted.
const SKIPS_TOLD: usize = 10;

/// Where the lines go, and how progress is shown between them.
pub trait Screen: Send {
    /// Text that is ready for a terminal.
    fn write(&mut self, text: &str);

    /// Something named is so far along; with no total, it is only under way.
    fn gauge(&mut self, name: &str, done: usize, total: usize, detail: String);

    fn remove(&mut self, name: Option<&str>);
}

pub struct Lines<S> {
    context: Context,
    screen: S,
    warned: HashSet<String>,
    skips: usize,
    ended: usize,
    rows: u64,
}

impl<S: Screen> Lines<S> {
    pub fn new(context: Context, screen: S) -> Self {
        Self { context, screen, warned: HashSet::new(), skips: 0, ended: 0, rows: 0 }
    }

    fn count_databases(&mut self) {
        let (ended, all) = (self.ended, self.context.databases);
        self.screen.gauge("databases", ended, all, format!("{ended}/{all} ended, {}", format::many(self.rows, "row")));
    }
}

impl<S: Screen> Display for Lines<S> {
    fn event(&mut self, db: &str, event: Event) {
        let is_one = self.context.databases == 1;
        self.skips += usize::from(matches!(event, Event::Skipped { .. }));
        match &event {
            Event::Warning { message, diagnostic } if self.warned.insert(message.clone()) => {
                self.screen.write(&(self.context.source.render(diagnostic) + "\n"))
            }
            Event::Skipped { .. } if self.skips == SKIPS_TOLD + 1 => {
                return self.screen.write("more are skipped; the view rowmill_skipped has them all\n");
            }
            Event::Skipped { .. } if self.skips > SKIPS_TOLD => return,
            Event::Progress(_) | Event::RunStarted { .. } if !is_one => return self.count_databases(),
            Event::StepStarted { .. } | Event::StepDone { left_alone: 0, .. } if !is_one => return,
            Event::StepStarted { step, chunks: None, .. } => {
                self.screen.gauge(step, 0, 0, "running in one go".to_owned())
            }
            Event::Progress(progress) => {
                self.screen.gauge(&progress.step, progress.chunks_done, progress.chunks, format::progress(progress))
            }
            Event::StepDone { step, .. } => self.screen.remove(Some(step)),
            _ => {}
        }
        if let Some(line) = super::describe(&event) {
            self.screen.write(&harmless(&if is_one { format!("{line}\n") } else { format!("{db}: {line}\n") }));
        }
    }

    fn problem(&mut self, db: &str, problem: &Problem) {
        let place =
            if self.context.databases > 1 && !db.is_empty() { harmless(&format!("{db}:\n")) } else { String::new() };
        self.screen.write(&(place + &problem.render()));
    }

    fn ended(&mut self, _db: &str, _exit: Exit, rows: u64) {
        (self.ended, self.rows) = (self.ended + 1, self.rows + rows);
        if self.ended == self.context.databases { self.screen.remove(None) } else { self.count_databases() }
    }
}

/// A file or a pipe. The lines of progress grow rarer as a step goes on.
#[derive(Default)]
pub struct Log {
    /// When each gauge was first seen, and when it is next due.
    gauges: HashMap<String, (Instant, Duration)>,
}

impl Screen for Log {
    fn write(&mut self, text: &str) {
        terminal::styled(text);
    }

    fn gauge(&mut self, name: &str, _done: usize, total: usize, detail: String) {
        let (since, due) = self.gauges.entry(name.to_owned()).or_insert((Instant::now(), Duration::from_secs(1)));
        if total > 0 && since.elapsed() >= *due {
            *due += (*due).min(Duration::from_secs(30));
            terminal::say(&format!("{name}: {detail}"));
        }
    }

    fn remove(&mut self, _name: Option<&str>) {}
}
