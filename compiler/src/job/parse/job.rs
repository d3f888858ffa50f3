//! The clauses at the top level of a job file, and the checks on the job as a whole.

use std::collections::HashSet;

use nom::Parser;
use nom::combinator::opt;

use super::atoms::{keyword, name, one_of, quoted, skip_blank, sql_name, symbol};
use super::clause::STEP_CLAUSES;
use super::input::{Input, ParseContext, Parsed, fail};
use super::param::param;
use super::reader::ClauseReader;
use super::setting::{foreign_keys, setting};
use super::step::step_body;
use crate::base::diagnostic::Diagnostic;
use crate::base::limits;
use crate::base::span::Spanned;
use crate::job::{AttachClause, Job};

const JOB_CLAUSES: [&str; 8] = ["job", "param", "repeatable", "undoable", "attach", "foreign", "setting", "step"];

pub fn job(file: ParseContext) -> Result<Job, Vec<Diagnostic>> {
    let mut job = Job {
        text: file.text.to_owned(),
        dialect: file.dialect,
        name: String::new(),
        params: Vec::new(),
        repeatable: false,
        undoable: false,
        attachments: Vec::new(),
        foreign_keys: true,
        settings: Vec::new(),
        steps: Vec::new(),
    };
    let mut reader = ClauseReader { file, errors: Vec::new() };
    let mut rest = skip_blank(file.text);
    while !rest.is_empty() && !reader.has_too_many_errors() {
        rest = reader.line(rest, |reader, input| add_clause(reader, input, &mut job));
    }
    let mut errors = reader.errors;
    // What seems to be missing may be in a clause that was skipped.
    if errors.is_empty() {
        errors.extend(check_name_and_steps(&job));
    }
    errors.extend(duplicates("parameter", job.params.iter().map(|param| &param.name)));
    errors.extend(duplicates("attached file", job.attachments.iter().map(|attach| &attach.name)));
    errors.extend(duplicates("setting", job.settings.iter().map(|setting| &setting.name)));
    for step in &job.steps {
        errors.extend(duplicates("setting", step.settings.iter().map(|setting| &setting.name)));
    }
    errors.extend(duplicates("step", job.steps.iter().map(|step| &step.name)));
    if errors.is_empty() { Ok(job) } else { Err(errors) }
}

fn add_clause<'a>(reader: &mut ClauseReader<'a>, input: Input<'a>, job: &mut Job) -> Parsed<'a, ()> {
    let file = reader.file;
    let (rest, word) = first_word(input)?;
    match word {
        "job" if !job.name.is_empty() => {
            Err(fail(input, Diagnostic::error("a second `job` line").help("a file holds one job")))
        }
        "job" => {
            let (rest, name) = name(file, "the job's name")(rest)?;
            job.name = name.value;
            Ok((rest, ()))
        }
        "param" => {
            let (rest, param) = param(file, rest)?;
            job.params.push(param);
            Ok((rest, ()))
        }
        "repeatable" => {
            job.repeatable = true;
            Ok((rest, ()))
        }
        "undoable" => {
            job.undoable = true;
            Ok((rest, ()))
        }
        "attach" => {
            let (rest, name) = sql_name(file)(rest)?;
            let (rest, path) = quoted(file, "a path in quotes")(rest)?;
            job.attachments.push(AttachClause { name, path });
            Ok((rest, ()))
        }
        "foreign" => {
            let (rest, ()) = keyword("keys")(rest)?;
            let (rest, value) = one_of(rest, "setting", &["off", "on"])?;
            job.foreign_keys = value == "on";
            Ok((rest, ()))
        }
        "setting" => add_setting(file, rest, job),
        _ => add_step(reader, rest, job),
    }
}

fn first_word(input: Input<'_>) -> Parsed<'_, &'static str> {
    let word = one_of(input, "clause", &JOB_CLAUSES);
    if word.is_err() && one_of(input, "clause", &STEP_CLAUSES).is_ok() {
        let error = Diagnostic::error("this clause belongs to a step").help("write it inside `step NAME { … }`");
        return Err(fail(input, error));
    }
    word
}

fn add_setting<'a>(file: ParseContext<'a>, input: Input<'a>, job: &mut Job) -> Parsed<'a, ()> {
    let (rest, clause) = setting(file, input)?;
    match foreign_keys(&clause) {
        Some(is_on) => job.foreign_keys = is_on,
        None => job.settings.push(clause),
    }
    Ok((rest, ()))
}

fn add_step<'a>(reader: &mut ClauseReader<'a>, input: Input<'a>, job: &mut Job) -> Parsed<'a, ()> {
    let (rest, name) = name(reader.file, "the step's name")(input)?;
    let (rest, ()) = symbol("{")(skip_blank(rest))?;
    let (rest, step) = step_body(reader, name, rest)?;
    job.steps.extend(step);
    let (rest, _) = opt(symbol(";")).parse(rest)?;
    Ok((rest, ()))
}

fn check_name_and_steps(job: &Job) -> Vec<Diagnostic> {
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

/// An error for each name that an earlier one has already, in any letter case.
fn duplicates<'a>(what: &str, names: impl Iterator<Item = &'a Spanned<String>>) -> Vec<Diagnostic> {
    let mut seen = HashSet::new();
    names
        .filter(|name| !seen.insert(name.value.to_lowercase()))
        .take(limits::ERRORS)
        .map(|name| {
            Diagnostic::error(format!("a second {what} named `{}`", name.value)).at(name.span).help("rename it")
        })
        .collect()
}
