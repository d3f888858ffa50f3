//! `rowmill run`

use std::path::PathBuf;

use rowmill_runtime::sqlite::tenants;
use rowmill_runtime::{Error, Event, Options, Request, target};

use super::runs::{self, Runs, Work};
use crate::exit::Exit;
use crate::job_input::{Contents, JobInput};
use crate::output::error::CommandError;
use crate::output::summary::WaysOn;
use crate::{args, databases, text_file};

pub fn run(args: &args::Run, extensions: &[PathBuf]) -> Exit {
    try_run(args, extensions).unwrap_or_else(|error| runs::refuse(&args.conduct, &error))
}

fn try_run(args: &args::Run, extensions: &[PathBuf]) -> Result<Exit, CommandError> {
    let input = JobInput::load(&args.job, target::dialect(&args.databases.db[0]))?;
    Ok(prepare(args, extensions, &input)?.run(&|engine, options, interrupt, events| {
        let job = input.for_database(engine, Some(&options))?;
        if !job.long_locks.is_empty() {
            return Err(Error::Job(job.long_locks));
        }
        for warning in &job.warnings {
            events(Event::warning(warning.clone()));
        }
        let mut located = |event| match event {
            Event::Warning { diagnostic, .. } => events(Event::warning(job.locate(*diagnostic))),
            other => events(other),
        };
        let request = Request { options, interrupt, ..job.request() };
        rowmill_runtime::run(engine, &request, &mut located).map_err(|error| job.locate_error(error))
    }))
}

fn prepare<'a>(args: &'a args::Run, extensions: &[PathBuf], input: &JobInput) -> Result<Runs<'a>, CommandError> {
    // Plain SQL attaches no files, and is never `repeatable`.
    let file = if let Contents::Job(job) = &input.contents { Some(job) } else { None };
    let request = file.map(|job| input.request(job));
    let databases = databases::expand(&args.databases.db, request.as_ref())?;
    if let Some(request) = &request {
        tenants::check_archives_are_distinct(request, &databases.targets).map_err(|error| input.error(error))?;
    }
    let options = Options {
        again: args.again,
        abandon: args.abandon,
        amend: args.amend,
        same_keys: args.same_keys,
        postpone_swap: args.postpone_swap,
        redo: args.redo.clone(),
        only: args.only.clone(),
        reviewed: args.reviewed.as_ref().map(|path| text_file::read_sql(path)).transpose()?,
        has_tried_ddl: file.is_none(),
        ..Options::default()
    };
    let undo = runs::command_line("undo", &[input.name()], &args.databases, extensions);
    let is_undoable = file.map_or(args.job.undoable, |job| job.undoable);
    let work = Work {
        job: input.name().to_owned(),
        text: input.text.clone(),
        may_create: args.create,
        refuses_if_finished: args.job.sql.is_some(),
        ways_on: WaysOn {
            resume: resume_command(args, extensions, input.name()),
            undo: if is_undoable { Some(shell_words::join(undo)) } else { None },
            is_repeatable: file.is_some_and(|job| job.repeatable),
            is_undo: false,
        },
        options,
    };
    Ok(Runs::new(&args.conduct, databases, work))
}

/// The command that carries on, without the flags that would start over or stop again.
fn resume_command(args: &args::Run, extensions: &[PathBuf], job_name: &str) -> String {
    let job = &args.job;
    let mut words = match &job.file {
        Some(path) => runs::command_line("run", &[&path.display().to_string()], &args.databases, extensions),
        None => runs::command_line("run", &["-c", job.sql.as_deref().unwrap_or_default()], &args.databases, extensions),
    };
    for (name, value) in &job.settings {
        words.extend(["--set".to_owned(), format!("{name}={value}")]);
    }
    if job.name.is_some() {
        words.extend(["--name".to_owned(), job_name.to_owned()]);
    }
    for rule in &job.allow {
        words.extend(["--allow".to_owned(), rule.name().to_owned()]);
    }
    if job.undoable {
        words.push("--undoable".to_owned());
    }
    if let Some(path) = &args.reviewed {
        words.extend(["--reviewed".to_owned(), path.display().to_string()]);
    }
    shell_words::join(words)
}
