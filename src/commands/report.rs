//! `rowmill report`

use rowmill_runtime::{status, target};

use crate::args;
use crate::exit::Exit;
use crate::job_input::job_name;
use crate::output::error::CommandError;
use crate::output::{file, html, terminal};

pub fn report(args: &args::Report) -> Result<Exit, CommandError> {
    let engine = target::open(&args.subject.database.db, false)?;
    let job = job_name(&args.subject.job, engine.dialect())?;
    let page = html::page(&engine.name(), &status::of_job(&*engine, &job)?)?;
    file::save(&args.output, &page)?;
    terminal::message(&format!("wrote {}", args.output.display()));
    Ok(Exit::Finished)
}
