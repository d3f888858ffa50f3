//! `rowmill forget`

use rowmill_runtime::target;

use crate::args;
use crate::exit::Exit;
use crate::job_input::job_name;
use crate::output::error::CommandError;
use crate::output::terminal;

pub fn forget(args: &args::Forget) -> Result<Exit, CommandError> {
    let engine = target::open(&args.subject.database.db, false)?;
    let job = job_name(&args.subject.job, engine.dialect())?;
    let interrupted_moves = rowmill_runtime::forget(&*engine, &job, args.force)?;
    for step in interrupted_moves {
        terminal::message(&format!(
            "warning: step `{step}` was killed while moving rows, so those of its last batch may be in both files"
        ));
    }
    terminal::print_text(&format!("job {job} is forgotten\n"))?;
    Ok(Exit::Finished)
}
