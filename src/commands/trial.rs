//! `rowmill try`

use rowmill_runtime::trial::{self, Trial};
use rowmill_runtime::{Request, plan, target};

use crate::exit::Exit;
use crate::job_input::JobInput;
use crate::output::error::CommandError;
use crate::output::{self, terminal};
use crate::{args, signals};

pub fn trial(args: &args::Try) -> Result<Exit, CommandError> {
    let engine = target::open(&args.database.db, false)?;
    let input = JobInput::load(&args.job, engine.dialect())?;
    let job = input.for_next_run(&*engine)?;
    let request = Request { interrupt: signals::install_handlers(), ..job.request() };
    let compiled = plan::remainder(&*engine, &request).map_err(|error| job.error(error))?;
    job.print_warnings(&compiled.program);
    let trials = trial::trial(&*engine, &request, &compiled, args.run_programs)?;
    terminal::print_text(&output::trial::text(&trials))?;
    let would_fail = trials.iter().any(|tried| matches!(tried.trial, Trial::Failed(..)));
    Ok(if would_fail { Exit::Failed } else { Exit::Finished })
}
