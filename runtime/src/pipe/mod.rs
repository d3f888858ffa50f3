//! Sends batches through the user's program: JSON lines in, JSON lines out.

mod output;
mod process;
mod start_permit;
mod streams;
mod subreaper;
mod supervisor;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;

pub use self::output::Output;
use self::process::Process;
pub use self::process::Program;
use crate::base::mutex::lock;
use crate::base::{Error, Fault, FaultKind};
use crate::db::is_field;
use crate::db::{ResultColumn, json};

/// How long a reused program has to exit by itself after its last batch.
const TIME_TO_EXIT: Duration = Duration::from_secs(5);

/// A step's program, with those of its processes that are between two batches.
pub struct ProcessPool<'a> {
    program: Program<'a>,
    idle: Mutex<Vec<Process<'a>>>,
}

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

impl<'a> ProcessPool<'a> {
    pub fn new(program: Program<'a>) -> Self {
        Self { program, idle: Mutex::default() }
    }

    /// Has the program answer a batch, unless that is empty. `writes` are the statements that the output is for.
    pub fn run(&self, writes: &[String], dialect: Dialect, input: &Input) -> Result<Output, Fault> {
        let Program { pipe, folder, .. } = self.program;
        let parameters = writes.iter().flat_map(|sql| dialect.tokens(sql)).filter(is_field);
        let mut lines = input.json_lines()?;
        let mut output = Output::new(dialect, parameters.map(|token| token.text), lines.len());
        if lines.is_empty() {
            return Ok(output);
        }
        if pipe.is_reused {
            lines.push(b'\n');
        }
        let idle = lock(&self.idle).pop();
        let process = match idle.map(Process::if_waiting).transpose()?.flatten() {
            Some(mut process) => {
                process.queue_batch(lines);
                process
            }
            None => {
                let path = locate(&pipe.command, folder).map_err(|error| FaultKind::Fatal.fault(error.to_string()))?;
                output.has_started_program = true;
                Process::start(&self.program, &path, lines)?
            }
        };
        let mut kept = process.answer(&self.program, &mut |line| output.push(line))?;
        if output.lines().count() != input.rows().len()
            && let Some(process) = kept.take()
        {
            kept = process.confirm_end_of_batch(&self.program)?;
        }
        lock(&self.idle).extend(kept);
        Ok(output)
    }

    /// Ends the processes that are left after the last batch.
    pub fn close(&self) -> Result<(), Fault> {
        let mut processes = std::mem::take(&mut *lock(&self.idle));
        for process in &mut processes {
            process.close_input();
        }
        let deadline = Instant::now() + TIME_TO_EXIT;
        for process in processes {
            process.wait_for_exit(deadline)?;
        }
        Ok(())
    }
}
