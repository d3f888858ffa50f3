//! The command line. It reads the arguments, and each file in `commands` calls the compiler and the runtime and hands
//! what they return to `output`.

mod args;
mod commands;
mod databases;
mod exit;
mod job_input;
mod output;
mod signals;
mod text_file;

use std::process::ExitCode;

use clap::Parser;
use rowmill_runtime::target;

use self::args::Cli;
use self::exit::Exit;
use self::output::error::CommandError;
use self::output::{escape, passwords, terminal};

fn main() -> ExitCode {
    let exit = match Cli::try_parse() {
        Ok(cli) => execute(&cli),
        Err(error) if error.use_stderr() => {
            terminal::styled_message(&usage_error(&error));
            Exit::Refused
        }
        // clap gives the text of `--help` and `--version` as an error too.
        Err(help) => help.exit(),
    };
    exit.code().into()
}

fn execute(cli: &Cli) -> Exit {
    let result = match set_up_sqlite(cli) {
        Ok(()) => commands::execute(cli),
        Err(error) => Err(CommandError::from(error)),
    };
    result.unwrap_or_else(|error| {
        terminal::styled_message(&error.render());
        error.exit
    })
}

fn set_up_sqlite(cli: &Cli) -> Result<(), rowmill_runtime::Error> {
    target::check_sqlite_version()?;
    if cli.load_extension.is_empty() { Ok(()) } else { target::load_sqlite_extensions(&cli.load_extension) }
}

/// clap quotes the arguments that it objects to, so its message is made anew from ones that are safe to show.
fn usage_error(error: &clap::Error) -> String {
    let arguments = passwords::arguments_to_show().into_iter().map(|argument| escape::for_terminal(&argument));
    match Cli::try_parse_from(arguments) {
        Err(error) if error.use_stderr() => error.render().ansi().to_string(),
        _ => format!("error: {}\n", error.kind()),
    }
}
