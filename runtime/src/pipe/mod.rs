//! Sends one batch through the user's program: JSON lines in, JSON lines out.

mod output;
mod process;
mod start_permit;
mod streams;
mod subreaper;
mod supervisor;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::Pipe;
use rowmill_compiler::sql::lexer::TokenKind;

pub use self::output::Output;
use crate::base::{Error, Fault, FaultKind};
use crate::db::{ResultColumn, json};

/// The rows of a batch, as `read` gave them.
pub struct Input {
    pub columns: Vec<ResultColumn>,
    /// The values of all rows, one row after another.
    pub values: Vec<Value>,
}

impl Input {
    pub fn rows(&self) -> std::slice::Chunks<'_, Value> {
        self.values.chunks(self.columns.len().max(1))
    }

    fn json_lines(&self) -> Result<Vec<u8>, Fault> {
        let mut lines = Vec::new();
        for row in self.rows() {
            json::write_object(&mut lines, &self.columns, row)?;
            lines.push(b'\n');
        }
        Ok(lines)
    }
}

/// The file that a command would run.
pub fn locate(command: &[String], folder: &Path) -> Result<PathBuf, Error> {
    let folder = std::path::absolute(folder.join(".")).unwrap_or_default();
    let name = &command[0];
    if let Ok(path) = which::which_in(name, std::env::var_os("PATH"), &folder) {
        return Ok(path);
    }
    let help = if !folder.join(name).is_file() {
        "install it, or give its path, which is relative to the job file".to_owned()
    } else if name.contains('/') {
        format!("make it executable: chmod +x {name}")
    } else {
        format!("write ./{name} for the file beside the job")
    };
    Err(Error::refused(format!("cannot run the program `{name}`"), help))
}

/// Runs the program on a batch, unless that is empty. `writes` are the statements that the output is for.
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
        .filter(|token| token.kind == TokenKind::Parameter && token.text != ":now");
    let lines = input.json_lines()?;
    let mut output = Output::new(dialect, parameters.map(|token| token.text), lines.len());
    if !lines.is_empty() {
        let program = locate(&pipe.command, folder).map_err(|error| FaultKind::Fatal.fault(error.to_string()))?;
        process::Process { program: &program, pipe, folder, interrupt }.run(&lines, &mut |line| output.push(line))?;
    }
    Ok(output)
}
