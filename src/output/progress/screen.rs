//! Where the text of a run goes, and how progress is shown between its lines: as bars on a terminal, or as a line now
//! and then in a log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::output::{escape, terminal};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
/// In a log, the time between lines of progress doubles from the first of these to the second.
const FIRST_LINE_AFTER: Duration = Duration::from_secs(1);
const LONGEST_LINE_INTERVAL: Duration = Duration::from_secs(30);

pub trait Screen: Send {
    /// Writes text that is escaped already.
    fn write(&mut self, text: &str);

    /// Shows how far the thing with this name has come. With a `total` of 0, it only shows that it is under way.
    fn show_progress(&mut self, name: &str, done: usize, total: usize, detail: String);

    fn clear_progress(&mut self, name: &str);

    fn clear_all_progress(&mut self);
}

#[derive(Default)]
pub struct TerminalScreen {
    group: MultiProgress,
    bars: HashMap<String, ProgressBar>,
}

impl Screen for TerminalScreen {
    fn write(&mut self, text: &str) {
        self.group.suspend(|| terminal::styled_message(text));
    }

    fn show_progress(&mut self, name: &str, done: usize, total: usize, detail: String) {
        let bar = self.bars.entry(name.to_owned()).or_insert_with(|| add_bar(&self.group, name, total));
        bar.set_position(done as u64);
        bar.set_message(detail);
    }

    fn clear_progress(&mut self, name: &str) {
        if let Some(bar) = self.bars.remove(name) {
            bar.finish_and_clear();
        }
    }

    fn clear_all_progress(&mut self) {
        for (_, bar) in self.bars.drain() {
            bar.finish_and_clear();
        }
    }
}

impl Drop for TerminalScreen {
    fn drop(&mut self) {
        self.clear_all_progress();
    }
}

fn add_bar(group: &MultiProgress, name: &str, total: usize) -> ProgressBar {
    let template = if total == 0 {
        "{prefix:.bold} {spinner} {msg}, {elapsed}"
    } else {
        "{prefix:.bold} {bar:20.cyan/blue} {wide_msg}"
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = group.add(ProgressBar::new(total as u64).with_style(style).with_prefix(escape::for_terminal(name)));
    bar.enable_steady_tick(REDRAW_INTERVAL);
    bar
}

/// A file or a pipe. The lines of progress grow rarer as a step goes on.
#[derive(Default)]
pub struct LogScreen {
    schedules: HashMap<String, LineSchedule>,
}

struct LineSchedule {
    first_seen: Instant,
    /// The time after `first_seen` at which the next line is due.
    due: Duration,
}

impl Screen for LogScreen {
    fn write(&mut self, text: &str) {
        terminal::styled_message(text);
    }

    fn show_progress(&mut self, name: &str, _done: usize, total: usize, detail: String) {
        let first = LineSchedule { first_seen: Instant::now(), due: FIRST_LINE_AFTER };
        let schedule = self.schedules.entry(name.to_owned()).or_insert(first);
        if total > 0 && schedule.first_seen.elapsed() >= schedule.due {
            schedule.due += schedule.due.min(LONGEST_LINE_INTERVAL);
            terminal::message(&format!("{name}: {detail}"));
        }
    }

    fn clear_progress(&mut self, _name: &str) {}

    fn clear_all_progress(&mut self) {}
}
