//! A running program, which is fed and drained at the same time. Neither it nor anything that it starts outlives its
//! [`Process`].
//!
//! A batch ends once the program has exited and every process has closed its output. With `reuse` it ends at an empty
//! line instead, and the program stays for the next.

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
use crate::db::{Notice, NoticeSink};

/// With no `timeout`, how long something that the program left running may keep its output open and print no line.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// After so long without a line, a program under `reuse` may well be waiting for rowmill.
const NOTABLE_SILENCE: Duration = Duration::from_secs(30);
/// How often the clock and the interrupt are looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A program that flushes each line would wake this thread for each, so a read of few lines is followed by a pause.
const FEW_LINES: usize = 16;
const PAUSE_AFTER_FEW_LINES: Duration = Duration::from_micros(500);

const REUSE_PROTOCOL: &str =
    "with `reuse` it must print one empty line after each batch's answers, and flush its output";

/// What all the processes of a step share.
pub struct Program<'a> {
    pub pipe: &'a Pipe,
    pub folder: &'a Path,
    pub interrupt: &'a AtomicBool,
    pub notices: Option<NoticeSink>,
}

pub struct Process<'a> {
    pipe: &'a Pipe,
    supervisor: Supervisor,
    stdin: StdinWriter,
    stdout: StdoutReader,
    stderr: StderrTail,
    has_exited: bool,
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

fn name(pipe: &Pipe) -> String {
    shell_words::join(&pipe.command)
}

impl<'a> Process<'a> {
    /// Starts the file at `path`, with the input of its first batch.
    pub fn start(program: &Program<'a>, path: &Path, input: Vec<u8>) -> Result<Self, Fault> {
        Self::spawn(program, path, input)
            .map_err(|error| FaultKind::Transient.fault(format!("cannot start `{}`: {error}", name(program.pipe))))
    }

    fn spawn(program: &Program<'a>, path: &Path, input: Vec<u8>) -> io::Result<Self> {
        let pipe = program.pipe;
        let permit = StartPermit::acquire();
        let (mut stdin, program_stdin) = StdinWriter::new()?;
        let (stdout, program_stdout) = StdoutReader::new()?;
        let (stderr, program_stderr) = StderrTail::new()?;
        stdin.queue(input, !pipe.is_reused);
        let sent = stdin.send()?;
        let supervisor = Supervisor::start(Invocation {
            path,
            arguments: &pipe.command[1..],
            folder: program.folder,
            stdin: program_stdin,
            stdout: program_stdout,
            stderr: program_stderr,
        })?;
        permit.release_at_first_read(&stdin, sent);
        Ok(Self { pipe, supervisor, stdin, stdout, stderr, has_exited: false })
    }

    /// Gives it back if it is still there to take a batch. Fails if it has printed anything since its last.
    pub fn if_waiting(mut self) -> Result<Option<Self>, Fault> {
        match self.poll(&mut |_| Err(unasked_output()), Duration::ZERO) {
            Ok(_) if self.stdout.is_within_line() => Err(self.into_fault(unasked_output().into())),
            Ok(_) if self.has_exited || self.stdout.descriptor().is_none() => Ok(None),
            Ok(_) => Ok(Some(self)),
            Err(abort) => Err(self.into_fault(abort)),
        }
    }

    pub fn queue_batch(&mut self, input: Vec<u8>) {
        self.stdin.queue(input, false);
        self.stdout.begin_batch();
    }

    /// Sends the batch and takes its answers. Gives the process back if it may take another.
    pub fn answer(mut self, program: &Program, sink: LineSink) -> Result<Option<Self>, Fault> {
        match self.exchange(program, sink) {
            Ok(()) if self.pipe.is_reused => Ok(Some(self)),
            Ok(()) => Ok(None),
            Err(abort) => Err(self.into_fault(abort)),
        }
    }

    /// Makes sure that the empty line which ended a batch was not a stray one, with more answers to follow. The program
    /// is sent a batch with no rows, which it only reads once it has answered all before. Gives it back if it is still there.
    pub fn confirm_end_of_batch(mut self, program: &Program) -> Result<Option<Self>, Fault> {
        self.queue_batch(b"\n".to_vec());
        let mut has_printed = false;
        let result = self.exchange(program, &mut |line| {
            has_printed = !line.trim_ascii().is_empty();
            if has_printed { Err(unasked_output()) } else { Ok(()) }
        });
        match result {
            Ok(()) => Ok(Some(self)),
            // It need not cope with an empty batch. That it has read it is enough.
            Err(Abort::Program(_)) if self.has_exited && !has_printed && self.stdin.is_all_read() => Ok(None),
            Err(abort) => Err(self.into_fault(abort)),
        }
    }

    /// Tells a reused program that no batch follows.
    pub fn close_input(&mut self) {
        self.stdin.close();
    }

    /// Gives it until `deadline` to exit. Answers that it prints meanwhile show that it had fallen behind its batches.
    pub fn wait_for_exit(mut self, deadline: Instant) -> Result<(), Fault> {
        let mut has_printed = false;
        while !(self.has_exited && self.stdout.descriptor().is_none()) && Instant::now() < deadline {
            let mut note = |line: &[u8]| {
                has_printed |= !line.trim_ascii().is_empty();
                Ok(())
            };
            // Every batch has been answered, so its exit status is of no consequence.
            if self.poll(&mut note, POLL_INTERVAL).is_err() {
                break;
            }
        }
        if !has_printed {
            return Ok(());
        }
        let problem =
            format!("printed lines after its last batch, so some answers may not have been written; {REUSE_PROTOCOL}");
        Err(Fault { kind: FaultKind::Fatal, ..self.into_fault(problem.into()) })
    }

    fn into_fault(self, abort: Abort) -> Fault {
        // This kills whatever is left of the program, so that its standard error is complete.
        drop(self.supervisor);
        let Abort::Program(problem) = abort else { return Fault::stopped() };
        let mut message = format!("`{}` {problem}", name(self.pipe));
        let stderr = self.stderr.into_text();
        if !stderr.is_empty() {
            message += &format!("; its standard error ended with:\n{stderr}");
        }
        FaultKind::Pipe.fault(message)
    }

    /// Writes the input and reads the output, until the batch has ended.
    fn exchange(&mut self, program: &Program, sink: LineSink) -> Result<(), Abort> {
        let is_reused = self.pipe.is_reused;
        let began = Instant::now();
        let mut last_activity = began;
        let mut has_seen_empty_line = false;
        while !has_seen_empty_line && (!self.has_exited || self.stdout.descriptor().is_some()) {
            if program.interrupt.load(Ordering::Relaxed) {
                return Err(Abort::Interrupted);
            }
            self.check_time(program, began, last_activity)?;
            let mut take_line = |line: &[u8]| {
                if has_seen_empty_line {
                    return Err(unasked_output());
                }
                has_seen_empty_line = is_reused && line.trim_ascii().is_empty();
                sink(line)
            };
            if self.poll(&mut take_line, POLL_INTERVAL)? {
                last_activity = Instant::now();
            }
        }
        if !is_reused {
            self.stdout.finish(sink)?;
        } else if !has_seen_empty_line {
            return Err(format!("exited in the middle of a batch; {REUSE_PROTOCOL}").into());
        } else if self.stdout.is_within_line() {
            return Err(unasked_output().into());
        }
        if !self.stdin.is_all_read() {
            let ended = if is_reused { "printed an empty line" } else { "exited" };
            return Err(format!("{ended} before it had read all its rows").into());
        }
        Ok(())
    }

    /// Moves what its streams are ready for, within `limit`. Says whether it has printed a line or has just exited.
    fn poll(&mut self, sink: LineSink, limit: Duration) -> Result<bool, Abort> {
        let Self { supervisor, stdin, stdout, stderr, .. } = self;
        let exit = if self.has_exited { None } else { Some(supervisor.descriptor()) };
        let [has_stdout, has_stderr, has_status] =
            streams::wait(stdin.descriptor(), [stdout.descriptor(), stderr.descriptor(), exit], limit);
        let sent = stdin.send().map_err(|error| format!("could not be given its rows: {error}"))?;
        if has_stderr {
            stderr.receive();
        }
        let lines = if has_stdout { stdout.receive(sink)? } else { 0 };
        if (1..FEW_LINES).contains(&lines) && stdout.has_room() && sent == 0 && !has_status {
            std::thread::sleep(PAUSE_AFTER_FEW_LINES);
        }
        if has_status {
            self.has_exited = true;
            let status = supervisor.exit_status().map_err(|error| format!("was lost: {error}"))?;
            if !status.success() {
                return Err(format!("ended with {status}").into());
            }
        }
        Ok(lines > 0 || has_status)
    }

    /// `last_activity` is the later of the program's exit and its last line.
    fn check_time(&self, program: &Program, began: Instant, last_activity: Instant) -> Result<(), String> {
        if self.pipe.is_reused
            && last_activity.elapsed() > NOTABLE_SILENCE
            && self.stdin.is_all_read()
            && let Some(notices) = &program.notices
        {
            let silence = spell_duration(NOTABLE_SILENCE);
            let message =
                format!("`{}` has read its rows, and printed nothing for {silence}; {REUSE_PROTOCOL}", name(self.pipe));
            notices(Notice { is_warning: true, message });
        }
        let waited = match self.pipe.timeout {
            Some(timeout) if began.elapsed() > timeout => format!("its timeout of {}", spell_duration(timeout)),
            None if self.has_exited && last_activity.elapsed() > LONGEST_SILENCE => {
                format!("{} without a line", spell_duration(LONGEST_SILENCE))
            }
            _ => return Ok(()),
        };
        if self.has_exited {
            Err(format!(
                "exited, but a process that it started kept its output open for longer than {waited}, so the output may \
                 not be whole; have the program wait for that process, or start it with >/dev/null"
            ))
        } else if self.pipe.is_reused {
            Err(format!("took longer than {waited}; {REUSE_PROTOCOL}"))
        } else {
            Err(format!("took longer than {waited}"))
        }
    }
}

fn unasked_output() -> String {
    format!("printed more after the empty line that ends a batch; {REUSE_PROTOCOL}")
}
