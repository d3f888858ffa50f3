//! `rowmill report`

use crate::problem::Problem;
use crate::{Exit, args, console};

pub fn report(args: &args::Report) -> Result<Exit, Problem> {
    let (engine, job) = super::open(&args.named)?;
    let page = crate::report::page(&engine.name(), &rowmill_runtime::status::of_job(&*engine, &job)?)?;
    console::save(&args.output, &page)?;
    console::say(&format!("wrote {}", args.output.display()));
    Ok(Exit::Finished)
}
