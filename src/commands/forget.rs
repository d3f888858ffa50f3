//! `rowmill forget`

use crate::problem::Problem;
use crate::{Exit, args, console};

pub fn forget(args: &args::Forget) -> Result<Exit, Problem> {
    let (engine, job) = super::open(&args.named)?;
    for step in rowmill_runtime::forget(&*engine, &job, args.force)? {
        console::say(&format!(
            "warning: step `{step}` was killed while moving rows, so those of its last batch may be in both files"
        ));
    }
    console::show(&format!("job {job} is forgotten\n")).map(|()| Exit::Finished)
}
