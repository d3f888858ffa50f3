//! `rowmill completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;
use crate::exit::Exit;
use crate::output::error::CommandError;
use crate::output::terminal;

pub fn completions(shell: Shell) -> Result<Exit, CommandError> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rowmill", &mut script);
    terminal::print_data(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Finished)
}
