//! `rowmill undo`

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rowmill_compiler::job::Job;
use rowmill_runtime::{Options, Request, target, undo};

use super::runs::{self, Runs, Work};
use crate::exit::Exit;
use crate::job_input::job_name;
use crate::output::error::CommandError;
use crate::output::job_text::JobText;
use crate::output::summary::WaysOn;
use crate::output::{self, terminal};
use crate::{args, databases};

pub fn undo(args: &args::Undo, extensions: &[PathBuf]) -> Exit {
    try_undo(args, extensions).unwrap_or_else(|error| runs::refuse(&args.conduct, &error))
}

fn try_undo(args: &args::Undo, extensions: &[PathBuf]) -> Result<Exit, CommandError> {
    let name = job_name(&args.job, target::dialect(&args.databases.db[0]))?;
    let databases = databases::expand(&args.databases.db, None)?;
    if args.dry_run {
        return show(&name, &databases.targets);
    }
    let resume = shell_words::join(runs::command_line("undo", &[&name], &args.databases, extensions));
    let work = Work {
        job: name.clone(),
        text: JobText::default(),
        may_create: false,
        refuses_if_finished: false,
        ways_on: WaysOn { resume, undo: None, is_repeatable: false, is_undo: true },
        // The saved values mean the same under any settings of the session.
        options: Options { amend: true, ..Options::default() },
    };
    Ok(Runs::new(&args.conduct, databases, work).run(&|engine, options, interrupt, events| {
        rowmill_runtime::run(engine, &request(&undo::job(engine, &name)?, options, interrupt), events)
    }))
}

fn show(name: &str, targets: &[String]) -> Result<Exit, CommandError> {
    for db in targets {
        let engine = target::open(db, false)?;
        let job = undo::job(&*engine, name)?;
        let preview = undo::preview(&*engine, &request(&job, Options::default(), Arc::default()))?;
        let heading = if targets.len() > 1 { format!("{}: ", target::shown(db)) } else { String::new() };
        terminal::print_text(&(heading + &output::undo::preview(name, &preview)))?;
    }
    Ok(Exit::Finished)
}

fn request(job: &Job, options: Options, interrupt: Arc<AtomicBool>) -> Request<'_> {
    Request { job, folder: Path::new(""), settings: &[], options, interrupt }
}
