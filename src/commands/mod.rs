//! One file for each command, and one for each thing that several share.

mod compile;
mod completions;
mod forget;
mod init;
mod plan;
mod query;
mod report;
mod run;
mod runs;
mod status;
mod steer;
mod trial;
mod undo;
mod without_database;

use crate::args::{Cli, Command};
use crate::exit::Exit;
use crate::output::error::CommandError;

pub fn execute(cli: &Cli) -> Result<Exit, CommandError> {
    match &cli.command {
        Command::Init(args) => init::init(args),
        Command::Compile(args) => compile::compile(args),
        Command::Plan(args) => plan::plan(args),
        Command::Try(args) => trial::trial(args),
        Command::Run(args) => Ok(run::run(args, &cli.load_extension)),
        Command::Undo(args) => Ok(undo::undo(args, &cli.load_extension)),
        Command::Status(args) => status::status(args),
        Command::Pause(args) => steer::pause(args),
        Command::Unpause(args) => steer::unpause(args),
        Command::Tune(args) => steer::tune(args),
        Command::Forget(args) => forget::forget(args),
        Command::Query(args) => query::query(args),
        Command::Report(args) => report::report(args),
        Command::Completions { shell } => completions::completions(*shell),
    }
}
