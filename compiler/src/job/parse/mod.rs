//! Turns the text of a job file into a [`Job`], with nom. A job is a list of clauses, one to a line, and so is a step.

mod atoms;
mod clause;
mod input;
mod job;
mod number;
mod pacing;
mod param;
mod reader;
mod setting;
mod step;

use std::time::Duration;

use self::input::ParseContext;
pub(crate) use self::param::override_value;
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::dialect::Dialect;
use crate::job::Job;

/// The text of a job file without a byte order mark, and with `\n` for every line break. Spans point into this.
pub fn clean(text: &str) -> String {
    let line_break = if text.contains('\n') { "\r\n" } else { "\r" };
    text.strip_prefix('\u{feff}').unwrap_or(text).replace(line_break, "\n")
}

pub fn parse(text: &str, dialect: Dialect) -> Result<Job, Vec<Diagnostic>> {
    if text.len() > limits::JOB_BYTES {
        let error = Diagnostic::error(format!("the job file is larger than {} MB", limits::JOB_BYTES >> 20));
        return Err(error.help("load bulk data into a table, and read it from there").into());
    }
    job::job(ParseContext { text, dialect })
}

/// A duration as the job language writes it, for the command line.
pub fn duration(text: &str) -> Result<Duration, String> {
    match number::duration(text.trim()) {
        Ok(("", duration)) => Ok(duration),
        _ => Err("write a number and a unit (ms, s, m or h), such as 90s".to_owned()),
    }
}
