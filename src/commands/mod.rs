//! One file for each command.

pub mod compile;
pub mod forget;
pub mod plan;
pub mod query;
pub mod report;
pub mod run;
pub mod status;
pub mod steer;
pub mod trial;

use rowmill_runtime::engine::Engine;
use rowmill_runtime::target;

use crate::args::Named;
use crate::job_file::job_name;
use crate::output::error::Problem;

/// The database and the name of the job that a command is about.
fn open(args: &Named) -> Result<(Box<dyn Engine>, String), Problem> {
    let engine = target::open(&args.database.db, false)?;
    let job = job_name(&args.job, engine.dialect())?;
    Ok((engine, job))
}
