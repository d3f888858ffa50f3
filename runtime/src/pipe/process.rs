//! Runs a program, feeding and draining it at the same time. It succeeds only once the program has exited and every
//! process has closed its output. Neither the program nor anything that it starts outlives the call.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rowmill_compiler::generate::Pipe;
use rowmill_compiler::job::pacing::spell_duration;

use super::launch::Launch;
use super::streams::{self, ErrorTail, Feed, LineSink, Lines};
use super::supervisor::{Program, Supervisor};
use crate::base::{Fault, FaultKind};

/// With no `timeout`, how long something that the program left running may keep its output open and print no line.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// How often the clock and the interrupt are looked at.
const TICK: Duration = Duration::from_millis(25);
/// A program that flushes each line would wake this thread for each, so a read of few lines is followed by a pause.
const FEW_LINES: usize = 16;
const PAUSE: Duration = Duration::from_micros(500);

pub struct Process<'a> {
    pub program: &'a Path,
    pub pipe: &'a Pipe,
    pub folder: &'a Path,
    pub interrupt: &'a AtomicBool,
}

struct Running<'a> {
    supervisor: Supervisor,
    feed: Feed<'a>,
    lines: Lines,
    errors: ErrorTail,
}

enum Failure {
    Interrupted,
    /// What the program did wrong, to follow its name.
    Program(String),
}

impl From<String> for Failure {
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
        drop(running.supervisor);
        let problem = match result {
            Ok(()) => return Ok(()),
            Err(Failure::Interrupted) => return Err(Fault::stopped()),
            Err(Failure::Program(problem)) => problem,
        };
        let mut message = format!("`{name}` {problem}");
        let errors = running.errors.into_text();
        if !errors.is_empty() {
            message += &format!("; its standard error ended with:\n{errors}");
        }
        Err(FaultKind::Program.fault(message))
    }

    fn start<'a>(&self, input: &'a [u8]) -> io::Result<Running<'a>> {
        let launch = Launch::queue();
        let (mut feed, stdin) = Feed::new(input)?;
        let (lines, stdout) = Lines::new()?;
        let (errors, stderr) = ErrorTail::new()?;
        let sent = feed.send()?;
        let arguments = &self.pipe.command[1..];
        let supervisor =
            Supervisor::start(Program { path: self.program, arguments, folder: self.folder, stdin, stdout, stderr })?;
        launch.end_at_first_read(&feed, sent);
        Ok(Running { supervisor, feed, lines, errors })
    }

    fn exchange(&self, running: &mut Running, sink: LineSink) -> Result<(), Failure> {
        let Running { supervisor, feed, lines, errors } = running;
        let began = Instant::now();
        let mut has_exited = false;
        // The later of the program's exit and the last line.
        let mut last_news = began;
        loop {
            if self.interrupt.load(Ordering::Relaxed) {
                return Err(Failure::Interrupted);
            }
            let exit = if has_exited { None } else { Some(supervisor.descriptor()) };
            let [has_output, has_errors, has_status] =
                streams::wait(feed.descriptor(), [lines.descriptor(), errors.descriptor(), exit], TICK);
            let sent = feed.send().map_err(|error| format!("could not be given its rows: {error}"))?;
            if has_errors {
                errors.receive();
            }
            if has_output {
                let count = lines.receive(sink)?;
                if count > 0 {
                    last_news = Instant::now();
                }
                if (1..FEW_LINES).contains(&count) && lines.has_room() && sent == 0 && !has_status {
                    std::thread::sleep(PAUSE);
                }
            }
            if has_status {
                let status = supervisor.exit_status().map_err(|error| format!("was lost: {error}"))?;
                if !status.success() {
                    return Err(format!("ended with {status}").into());
                }
                has_exited = true;
                last_news = Instant::now();
            }
            if has_exited && lines.descriptor().is_none() {
                break;
            }
            self.check_time(began, has_exited, last_news)?;
        }
        lines.finish(sink)?;
        if !feed.is_all_read() {
            return Err("exited before it had read all its rows".to_owned().into());
        }
        Ok(())
    }

    fn check_time(&self, began: Instant, has_exited: bool, last_news: Instant) -> Result<(), String> {
        let waited = match self.pipe.timeout {
            Some(timeout) if began.elapsed() > timeout => format!("its timeout of {}", spell_duration(timeout)),
            None if has_exited && last_news.elapsed() > LONGEST_SILENCE => {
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
