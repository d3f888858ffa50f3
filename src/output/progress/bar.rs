//! Progress bars, for a terminal.

use std::collections::HashMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::lines::Screen;
use crate::output::terminal;

#[derive(Default)]
pub struct Bars {
    all: MultiProgress,
    bars: HashMap<String, ProgressBar>,
}

impl Screen for Bars {
    fn write(&mut self, text: &str) {
        self.all.suspend(|| terminal::styled(text));
    }

    fn gauge(&mut self, name: &str, done: usize, total: usize, detail: String) {
        let bar = self.bars.entry(name.to_owned()).or_insert_with(|| {
            let template = if total == 0 {
                "{prefix:.bold} {spinner} {msg}, {elapsed}"
            } else {
                "{prefix:.bold} {bar:20.cyan/blue} {wide_msg}"
            };
            let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar =
                self.all.add(ProgressBar::new(total as u64).with_style(style).with_prefix(terminal::harmless(name)));
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        bar.set_position(done as u64);
        bar.set_message(detail);
    }

    fn remove(&mut self, name: Option<&str>) {
        self.bars.extract_if(|own, _| name.is_none_or(|name| name == own)).for_each(|(_, bar)| bar.finish_and_clear());
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.remove(None);
    }
}
