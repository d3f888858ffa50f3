//! `rowmill run`

use std::path::PathBuf;

use rowmill_runtime::sqlite::tenants;
use rowmill_runtime::{Options, Request, target};

use super::runs::{self, Runs, Work};
use crate::exit::Exit;
use crate::job_file::JobFile;
use crate::output::error::CommandError;
use crate::output::summary::WaysOn;
use crate::{args, databases, text_file};

pub fn run(args: &args::Run, extensions: &[PathBuf]) -> Exit {
    let file = match JobFile::load(&args.job.file, target::dialect(&args.databases.db[0])) {
        Ok(file) => file,
        Err(error) => return runs::refuse(&args.conduct, &error),
    };
    match prepare(args, extensions, &file) {
        Ok(runs) => runs.run(&|engine, options, interrupt, events| {
            let request = Request { options, interrupt, ..file.request(&args.job) };
            rowmill_runtime::run(engine, &request, events)
        }),
        Err(error) => runs::refuse(&args.conduct, &error),
    }
}

fn prepare<'a>(args: &'a args::Run, extensions: &[PathBuf], file: &JobFile) -> Result<Runs<'a>, CommandError> {
    let request = file.request(&args.job);
    let databases = databases::expand(&args.databases.db, Some(&request))?;
    tenants::check_archives_are_distinct(&request, &databases.targets).map_err(|error| file.error(error))?;
    let options = Options {
        again: args.again,
        abandon: args.abandon,
        amend: args.amend,
        same_keys: args.same_keys,
        postpone_swap: args.postpone_swap,
        redo: args.redo.clone(),
        only: args.only.clone(),
        reviewed: args.reviewed.as_ref().map(|path| text_file::read_sql(path)).transpose()?,
        ..Options::default()
    };
    let job = &file.job;
    let undo = runs::command_line("undo", &job.name, &args.databases, extensions);
    let work = Work {
        job: job.name.clone(),
        text: file.text.clone(),
        may_create: args.create,
        ways_on: WaysOn {
            resume: resume_command(args, extensions),
            undo: if job.undoable { Some(shell_words::join(undo)) } else { None },
            is_repeatable: job.repeatable,
            is_undo: false,
        },
        options,
    };
    Ok(Runs::new(&args.conduct, databases, work))
}

/// The command that carries on, without the flags that would start over or stop again.
fn resume_command(args: &args::Run, extensions: &[PathBuf]) -> String {
    let mut words = runs::command_line("run", &args.job.file.display().to_string(), &args.databases, extensions);
    for (name, value) in &args.job.settings {
        words.extend(["--set".to_owned(), format!("{name}={value}")]);
    }
    if let Some(path) = &args.reviewed {
        words.extend(["--reviewed".to_owned(), path.display().to_string()]);
    }
    shell_words::join(words)
}
