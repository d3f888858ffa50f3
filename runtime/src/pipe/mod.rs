//! Sends one batch through the user's program: JSON lines in, JSON lines out.

mod launch;
mod output;
mod process;
mod streams;
mod subreaper;
mod supervisor;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::Pipe;
use rowmill_compiler::sql::lexer::Kind;

pub use self::output::Output;
use crate::base::{Error, Fault, FaultKind};
use crate::db::{ResultColumn, json};

/// The rows of a batch, as `read` gave them.
pub struct Input {
    pub headings: Vec<ResultColumn>,
    /// Row after row.
    pub values: Vec<Value>,
}

impl Input {
    pub fn rows(&self) -> std::slice::Chunks<'_, Value> {
        self.values.chunks(self.headings.len().max(1))
    }

    fn lines(&self) -> Result<Vec<u8>, Fault> {
        let mut lines = Vec::new();
        for row in self.rows() {
            json::write_object(&mut lines, &self.headings, row)?;
            lines.push(b'\n');
        }
        Ok(lines)
    }
}

/// The file that a command would run.
pub fn locate(command: &[String], folder: &Path) -> Result<PathBuf, Error> {
    let folder = std::path::absolute(folder.join(".")).unwrap_or_default();
    which::which_in(&command[0], std::env::var_os("PATH"), &folder).map_err(|_| {
        let help = match folder.join(&command[0]).is_file() {
            true if command[0].contains('/') => format!("make it executable: chmod +x {}", command[0]),
            true => format!("write ./{} for the file beside the job", command[0]),
            false => "install it, or give its path, which is relative to the job file".to_owned(),
        };
        Error::refused(format!("cannot run the program `{}`", command[0]), help)
    })
}

/// `writes` are the statements that the output is for.
pub fn run(
    pipe: &Pipe,
    writes: &[String],
    dialect: Dialect,
    folder: &Path,
    input: &Input,
    interrupt: &AtomicBool,
) -> Result<Output, Fault> {
    let parameters = writes
        .iter()
        .flat_map(|sql| dialect.tokens(sql))
        .filter(|token| token.kind == Kind::Parameter && token.text != ":now");
    let lines = input.lines()?;
    let mut output = Output::new(dialect, parameters.map(|token| token.text), lines.len());
    if !lines.is_empty() {
        let program = locate(&pipe.command, folder).map_err(|error| FaultKind::Fatal.fault(error.to_string()))?;
        process::Process { program: &program, pipe, folder, interrupt }.run(&lines, &mut |line| output.push(line))?;
    }
    Ok(output)
}
