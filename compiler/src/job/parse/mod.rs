//! Job text to [`Job`]. A bad clause is reported and skipped, so that one pass shows every independent mistake.

mod atoms;
mod clause;
mod setting;
mod step;
mod value;

use std::time::Duration;

use nom::Parser;
use nom::combinator::opt;

use self::atoms::{File, Input, Parsed, keyword, name, quoted, symbol};
pub(crate) use self::value::setting;
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::span::Spanned;
use crate::dialect::Dialect;
use crate::job::{Attach, Job};

const JOB_CLAUSES: [&str; 7] = ["job", "param", "repeatable", "attach", "foreign", "setting", "step"];

/// The text of a job file with the marks of other systems' editors removed. Spans point into this.
pub fn clean(text: &str) -> String {
    text.strip_prefix('\u{feff}').unwrap_or(text).replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n")
}

pub fn parse(text: &str, dialect: Dialect) -> Result<Job, Vec<Diagnostic>> {
    if text.len() > limits::JOB_BYTES {
        let error = Diagnostic::error(format!("the job file is larger than {} MB", limits::JOB_BYTES >> 20));
        return Err(error.help("load bulk data into a table, and read it from there").into());
    }
    let mut job = Job {
        text: text.to_owned(),
        dialect,
        name: String::new(),
        params: Vec::new(),
        repeatable: false,
        attachments: Vec::new(),
        foreign_keys: true,
        settings: Vec::new(),
        steps: Vec::new(),
    };
    let mut reader = Reader { file: File { text, dialect }, errors: Vec::new() };
    let mut rest = atoms::skip_blank(text);
    while !rest.is_empty() && reader.errors.len() < limits::ERRORS {
        rest = reader.line(rest, |reader, input| job_clause(reader, input, &mut job));
    }
    let mut errors = reader.errors;
    if errors.is_empty() {
        errors.extend(omissions(&job));
    }
    errors.extend(repeats("parameter", job.params.iter().map(|param| &param.name)));
    errors.extend(repeats("attached file", job.attachments.iter().map(|attach| &attach.name)));
    errors.extend(repeats("setting", job.settings.iter().map(|setting| &setting.name)));
    errors.extend(repeats("step", job.steps.iter().map(|step| &step.name)));
    if errors.is_empty() { Ok(job) } else { Err(errors) }
}

/// A duration as the job language writes it, for the command line.
pub fn duration(text: &str) -> Result<Duration, String> {
    match atoms::duration(text.trim()) {
        Ok(("", duration)) => Ok(duration),
        _ => Err("write a number and a unit (ms, s, m or h), such as 90s".to_owned()),
    }
}

struct Reader<'a> {
    file: File<'a>,
    errors: Vec<Diagnostic>,
}

impl<'a> Reader<'a> {
    /// Reads one clause and the end of its line, or records why not. Returns the start of the next clause.
    fn line(&mut self, input: Input<'a>, clause: impl FnOnce(&mut Self, Input<'a>) -> Parsed<'a, ()>) -> Input<'a> {
        let rest = match clause(self, input).and_then(|(rest, ())| atoms::line_end(rest)) {
            Ok((rest, ())) => rest,
            Err(error) => {
                self.errors.push(atoms::diagnose(self.file, error));
                atoms::skip_clause(self.file.dialect, input)
            }
        };
        atoms::skip_blank(rest)
    }
}

fn job_clause<'a>(reader: &mut Reader<'a>, input: Input<'a>, job: &mut Job) -> Parsed<'a, ()> {
    let file = reader.file;
    let (rest, word) = atoms::one_of(input, "clause", &JOB_CLAUSES).map_err(|error| {
        if atoms::one_of(input, "", &clause::WORDS).is_ok() {
            return atoms::fail(input, Diagnostic::error("this clause belongs to a step").help(STEP_HELP));
        }
        error
    })?;
    let rest = match word {
        "job" if !job.name.is_empty() => {
            let error = Diagnostic::error("a second `job` line").help("a file holds one job");
            return Err(atoms::fail(input, error));
        }
        "job" => {
            let (rest, name) = name(file, "the job's name")(rest)?;
            job.name = name.value;
            rest
        }
        "param" => {
            let (rest, param) = value::param(file, rest)?;
            job.params.push(param);
            rest
        }
        "repeatable" => {
            job.repeatable = true;
            rest
        }
        "attach" => {
            let (rest, (name, path)) = (atoms::sql_name(file), quoted(file, "a path in quotes")).parse(rest)?;
            job.attachments.push(Attach { name, path });
            rest
        }
        "foreign" => {
            let (rest, _) = keyword("keys")(rest)?;
            let (rest, setting) = atoms::one_of(rest, "setting", &["off", "on"])?;
            job.foreign_keys = setting == "on";
            rest
        }
        "setting" => {
            let (rest, clause) = setting::clause(file, rest)?;
            match crate::job::setting::switch(&clause.values[0].value) {
                Some(is_on) if clause.name.value == "foreign_keys" => job.foreign_keys = is_on,
                _ => job.settings.push(clause),
            }
            rest
        }
        _ => {
            let (rest, name) = name(file, "the step's name")(rest)?;
            let (rest, _) = symbol("{")(atoms::skip_blank(rest))?;
            let (rest, step) = step::body(reader, name, rest);
            job.steps.extend(step);
            opt(symbol(";")).parse(rest)?.0
        }
    };
    Ok((rest, ()))
}

const STEP_HELP: &str = "write it inside `step NAME { … }`";

fn omissions(job: &Job) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    if job.name.is_empty() {
        let help = "start the file with `job NAME`; progress is stored under that name";
        errors.push(Diagnostic::error("the job has no name").help(help));
    }
    if job.steps.is_empty() {
        errors.push(Diagnostic::error("the job has no steps").help("add `step NAME { … }`"));
    }
    if let Some(extra) = job.steps.get(limits::STEPS) {
        let error = Diagnostic::error(format!("more than {} steps", limits::STEPS));
        errors.push(error.at(extra.name.span).help("split the job"));
    }
    errors
}

fn repeats<'a>(what: &str, names: impl Iterator<Item = &'a Spanned<String>>) -> Vec<Diagnostic> {
    let mut seen = std::collections::HashSet::new();
    names
        .filter(|name| !seen.insert(name.value.to_lowercase()))
        .take(limits::ERRORS)
        .map(|name| {
            Diagnostic::error(format!("a second {what} named `{}`", name.value)).at(name.span).help("rename it")
        })
        .collect()
}
