//! The command line: it reads arguments, calls the compiler and the runtime, and prints. Results go to standard
//! output; progress and messages go to standard error.

mod args;
mod commands;
mod databases;
mod job_file;
mod output;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::args::{Cli, Command};
use self::output::error::Problem;
use self::output::{passwords, terminal};

/// In the order in which one database's outcome outweighs another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Failed,
    Refused,
    Stopped,
    Skipped,
    Finished,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Finished => 0,
            Self::Failed => 1,
            Self::Refused => 2,
            Self::Stopped => 3,
            Self::Skipped => 4,
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() {
            terminal::styled(&wrong_call(&error));
            std::process::exit(Exit::Refused.code().into());
        }
        error.exit()
    });
    if let Err(error) = rowmill_runtime::target::check_sqlite_version() {
        terminal::styled(&Problem::from(error).render());
        return Exit::Refused.code().into();
    }
    let result = match cli.command {
        Command::Compile(args) => commands::compile::compile(&args),
        Command::Plan(args) => commands::plan::plan(&args),
        Command::Try(args) => commands::trial::trial(&args),
        Command::Run(args) => Ok(commands::run::run(&args)),
        Command::Status(args) => commands::status::status(&args),
        Command::Pause(args) => commands::steer::steer(&args, &|control| control.paused = true),
        Command::Unpause(args) => commands::steer::steer(&args, &|control| control.paused = false),
        Command::Tune(args) => commands::steer::tune(&args),
        Command::Forget(args) => commands::forget::forget(&args),
        Command::Query(args) => commands::query::query(&args),
        Command::Report(args) => commands::report::report(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rowmill", &mut script);
            terminal::print(&String::from_utf8_lossy(&script)).map(|()| Exit::Finished)
        }
    };
    let exit = result.unwrap_or_else(|problem| {
        terminal::styled(&problem.render());
        problem.exit
    });
    exit.code().into()
}

/// clap quotes the arguments that it objects to, so its message is made anew from ones that are fit to show.
fn wrong_call(error: &clap::Error) -> String {
    let arguments = passwords::arguments_to_show().into_iter().map(|argument| terminal::harmless(&argument));
    match Cli::try_parse_from(arguments) {
        Err(error) if error.use_stderr() => error.render().ansi().to_string(),
        _ => format!("error: {}\n", error.kind()),
    }
}
