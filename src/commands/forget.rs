//! `rowmill forget`

use crate::output::error::Problem;
use crate::output::terminal;
use crate::{Exit, args};

pub fn forget(args: &args::Forget) -> Result<Exit, Problem> {
    let (engine, job) = super::open(&args.named)?;
    for step in rowmill_runtime::forget(&*engine, &job, args.force)? {
        terminal::say(&format!(
            "warning: step `{step}` was killed while moving rows, so those of its last batch may be in both files"
        ));
    }
    terminal::show(&format!("job {job} is forgotten\n")).map(|()| Exit::Finished)
}
