//! `rowmill report`

use crate::output::error::Problem;
use crate::output::terminal;
use crate::{Exit, args};

pub fn report(args: &args::Report) -> Result<Exit, Problem> {
    let (engine, job) = super::open(&args.named)?;
    let page = crate::output::html::page(&engine.name(), &rowmill_runtime::status::of_job(&*engine, &job)?)?;
    terminal::save(&args.output, &page)?;
    terminal::say(&format!("wrote {}", args.output.display()));
    Ok(Exit::Finished)
}
