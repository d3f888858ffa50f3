//! Runs a program, feeding and draining it at the same time. It succeeds only once the program has exited and every
//! process has closed its output. Neither the program nor anything that it starts outlives the call.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rowmill_compiler::generate::Pipe;
use rowmill_compiler::job::pacing::spell_duration;

use super::start_permit::StartPermit;
use super::streams::{self, LineSink, StderrTail, StdinWriter, StdoutReader};
use super::supervisor::{Invocation, Supervisor};
use crate::base::{Fault, FaultKind};

/// With no `timeout`, how long something that the program left running may keep its output open and print no line.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// How often the clock and the interrupt are looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A program that flushes each line would wake this thread for each, so a read of few lines is followed by a pause.
const FEW_LINES: usize = 16;
const PAUSE_AFTER_FEW_LINES: Duration = Duration::from_micros(500);

pub struct Process<'a> {
    pub program: &'a Path,
    pub pipe: &'a Pipe,
    pub folder: &'a Path,
    pub interrupt: &'a AtomicBool,
}

struct RunningProgram<'a> {
    supervisor: Supervisor,
    stdin: StdinWriter<'a>,
    stdout: StdoutReader,
    stderr: StderrTail,
}

/// Why an exchange with the program ended early.
enum Abort {
    Interrupted,
    /// What the program did wrong, to follow its name.
    Program(String),
}

impl From<String> for Abort {
    fn from(problem: String) -> Self {
        Self::Program(problem)
    }
}

impl Process<'_> {
    pub fn run(&self, input: &[u8], sink: LineSink) -> Result<(), Fault> {
        let name = shell_words::join(&self.pipe.command);
        let mut running =
            self.start(input).map_err(|error| FaultKind::Transient.fault(format!("cannot start `{name}`: {error}")))?;
        let result = self.exchange(&mut running, sink);
        // This kills whatever is left of the program, so that its standard error is complete.
        drop(running.supervisor);
        let problem = match result {
            Ok(()) => return Ok(()),
            Err(Abort::Interrupted) => return Err(Fault::stopped()),
            Err(Abort::Program(problem)) => problem,
        };
        let mut message = format!("`{name}` {problem}");
        let stderr = running.stderr.into_text();
        if !stderr.is_empty() {
            message += &format!("; its standard error ended with:\n{stderr}");
        }
        Err(FaultKind::Pipe.fault(message))
    }

    fn start<'a>(&self, input: &'a [u8]) -> io::Result<RunningProgram<'a>> {
        let permit = StartPermit::acquire();
        let (mut stdin, program_stdin) = StdinWriter::new(input)?;
        let (stdout, program_stdout) = StdoutReader::new()?;
        let (stderr, program_stderr) = StderrTail::new()?;
        let sent = stdin.send()?;
        let supervisor = Supervisor::start(Invocation {
            path: self.program,
            arguments: &self.pipe.command[1..],
            folder: self.folder,
            stdin: program_stdin,
            stdout: program_stdout,
            stderr: program_stderr,
        })?;
        permit.release_at_first_read(&stdin, sent);
        Ok(RunningProgram { supervisor, stdin, stdout, stderr })
    }

    /// Writes the input and reads the output, until the program has exited and its output has ended.
    fn exchange(&self, running: &mut RunningProgram, sink: LineSink) -> Result<(), Abort> {
        let RunningProgram { supervisor, stdin, stdout, stderr } = running;
        let began = Instant::now();
        let mut has_exited = false;
        // The later of the program's exit and the last line.
        let mut last_activity = began;
        loop {
            if self.interrupt.load(Ordering::Relaxed) {
                return Err(Abort::Interrupted);
            }
            let exit = if has_exited { None } else { Some(supervisor.descriptor()) };
            let [has_stdout, has_stderr, has_status] =
                streams::wait(stdin.descriptor(), [stdout.descriptor(), stderr.descriptor(), exit], POLL_INTERVAL);
            let sent = stdin.send().map_err(|error| format!("could not be given its rows: {error}"))?;
            if has_stderr {
                stderr.receive();
            }
            if has_stdout {
                let lines = stdout.receive(sink)?;
                if lines > 0 {
                    last_activity = Instant::now();
                }
                if (1..FEW_LINES).contains(&lines) && stdout.has_room() && sent == 0 && !has_status {
                    std::thread::sleep(PAUSE_AFTER_FEW_LINES);
                }
            }
            if has_status {
                let status = supervisor.exit_status().map_err(|error| format!("was lost: {error}"))?;
                if !status.success() {
                    return Err(format!("ended with {status}").into());
                }
                has_exited = true;
                last_activity = Instant::now();
            }
            if has_exited && stdout.descriptor().is_none() {
                break;
            }
            self.check_time(began, has_exited, last_activity)?;
        }
        stdout.finish(sink)?;
        if !stdin.is_all_read() {
            return Err("exited before it had read all its rows".to_owned().into());
        }
        Ok(())
    }

    fn check_time(&self, began: Instant, has_exited: bool, last_activity: Instant) -> Result<(), String> {
        let waited = match self.pipe.timeout {
            Some(timeout) if began.elapsed() > timeout => format!("its timeout of {}", spell_duration(timeout)),
            None if has_exited && last_activity.elapsed() > LONGEST_SILENCE => {
                format!("{} without a line", spell_duration(LONGEST_SILENCE))
            }
            _ => return Ok(()),
        };
        if !has_exited {
            return Err(format!("took longer than {waited}"));
        }
        Err(format!(
            "exited, but a process that it started kept its output open for longer than {waited}, so the output may \
             not be whole; have the program wait for that process, or start it with >/dev/null"
        ))
    }
}
