//! Runs a program, feeding and draining it at the same time. Neither it nor anything that it starts outlives the call.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rowmill_compiler::generate::Pipe;
use rowmill_compiler::pacing::spell_duration;

use super::launch::Launch;
use crate::{Fault, FaultKind};

/// The most that one process may print.
const MOST_OUTPUT: u64 = 1 << 30;
/// How much of the end of its standard error is kept.
const ERROR_TAIL: usize = 2_000;
/// How long something that the program left running may keep its output open, before it is killed.
const LINGER: Duration = Duration::from_secs(1);

pub struct Process<'a> {
    pub program: &'a Path,
    pub pipe: &'a Pipe,
    pub folder: &'a Path,
    pub interrupt: &'a AtomicBool,
}

enum News {
    Exited(io::Result<ExitStatus>),
    Drained(Result<(), String>),
}

/// The leader of the program's process group. It kills the group when its input closes, which even a `kill -9` of
/// rowmill brings about.
struct Guard(Child);

impl Guard {
    fn new() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", "read line; kill -KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.process_group(0).spawn().map(Self)
    }

    fn kill(&self) {
        // SAFETY: a plain system call. The leader has not been waited for, so the group's id is still this group's.
        unsafe { libc::killpg(self.0.id() as libc::pid_t, libc::SIGKILL) };
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.kill();
        let _ = self.0.wait();
    }
}

impl Process<'_> {
    /// `line` says what is wrong with a line, if anything.
    pub fn run(&self, input: &[u8], line: &mut (dyn FnMut(&[u8]) -> Result<(), String> + Send)) -> Result<(), Fault> {
        let name = shell_words::join(&self.pipe.command);
        let cannot_start = |error: io::Error| FaultKind::Passing.fault(format!("cannot start `{name}`: {error}"));
        let launch = Launch::queue();
        let guard = Guard::new().map_err(cannot_start)?;
        // This end of the input stays open here too, to see whether the program has read it all.
        let (mut unread, mut feed) = io::pipe().map_err(cannot_start)?;
        // Any pipe takes this much with nobody reading.
        let (head, rest) = input.split_at(input.len().min(libc::PIPE_BUF));
        feed.write_all(head).map_err(cannot_start)?;
        let mut child = Command::new(self.program)
            .args(&self.pipe.command[1..])
            .current_dir(self.folder.join("."))
            .stdin(unread.try_clone().map_err(cannot_start)?)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(guard.0.id() as i32)
            .spawn()
            .map_err(cannot_start)?;
        launch.end_at_first_read(&unread, head.len());
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let (sender, news) = mpsc::channel();
        let (problem, errors) = std::thread::scope(|scope| {
            let exits = sender.clone();
            scope.spawn(move || feed.write_all(rest));
            scope.spawn(move || exits.send(News::Exited(child.wait())));
            scope.spawn(move || sender.send(News::Drained(stdout.map_or(Ok(()), |stdout| drain(stdout, line)))));
            let errors = scope.spawn(move || stderr.map(tail).unwrap_or_default());
            let problem = self.watch(&news, &guard);
            drop(guard);
            let left = io::copy(&mut unread, &mut io::sink()).unwrap_or_default();
            let problem = problem
                .map(|problem| problem.or((left > 0).then(|| "exited before it had read all its rows".to_owned())));
            (problem, errors.join().unwrap_or_default())
        });
        let Some(problem) = problem? else { return Ok(()) };
        let errors = Some(errors.trim())
            .filter(|errors| !errors.is_empty())
            .map(|errors| format!("; its standard error ended with:\n{errors}"));
        Err(FaultKind::Program.fault(format!("`{name}` {problem}{}", errors.unwrap_or_default())))
    }

    /// Waits for the end, and says what went wrong, if anything.
    fn watch(&self, news: &mpsc::Receiver<News>, guard: &Guard) -> Result<Option<String>, Fault> {
        let (began, mut exited, mut is_drained) = (Instant::now(), None, false);
        // Told last, since a program that has printed rubbish dies when nobody reads on.
        let mut bad_end = None;
        while !(is_drained && exited.is_some()) {
            match news.recv_timeout(Duration::from_millis(25)) {
                Ok(News::Exited(Ok(status))) => {
                    (exited, bad_end) =
                        (Some(Instant::now()), (!status.success()).then(|| format!("ended with {status}")))
                }
                Ok(News::Exited(Err(error))) => return Ok(Some(format!("was lost: {error}"))),
                Ok(News::Drained(Ok(()))) => is_drained = true,
                Ok(News::Drained(Err(problem))) => return Ok(Some(problem)),
                Err(_) if self.interrupt.load(Ordering::Relaxed) => return Err(Fault::stopped()),
                Err(_) if exited.is_some_and(|exited| exited.elapsed() > LINGER) => guard.kill(),
                Err(_) => {}
            }
            if let Some(timeout) = self.pipe.timeout.filter(|timeout| exited.is_none() && began.elapsed() > *timeout) {
                return Ok(Some(format!("took longer than its timeout of {}", spell_duration(timeout))));
            }
        }
        Ok(bad_end)
    }
}

fn drain(output: impl Read, each: &mut dyn FnMut(&[u8]) -> Result<(), String>) -> Result<(), String> {
    let mut reader = BufReader::with_capacity(1 << 16, output).take(MOST_OUTPUT);
    const FEW_LINES: usize = 16;
    let (mut line, mut lines) = (Vec::new(), 0);
    while reader.read_until(b'\n', &mut line).map_err(|error| format!("could not be read: {error}"))? > 0 {
        if reader.limit() == 0 {
            return Err(format!("printed more than {} GB for one batch", MOST_OUTPUT >> 30));
        }
        each(&line)?;
        lines += 1;
        line.clear();
        // A program that flushes each line would otherwise wake this thread for each.
        if reader.get_ref().buffer().is_empty() && std::mem::take(&mut lines) < FEW_LINES {
            std::thread::sleep(Duration::from_micros(500));
        }
    }
    Ok(())
}

fn tail(mut errors: impl Read) -> String {
    let (mut kept, mut buffer) = (Vec::new(), [0; 8_192]);
    while let Ok(length @ 1..) = errors.read(&mut buffer) {
        kept.extend(&buffer[..length]);
        kept.drain(..kept.len().saturating_sub(ERROR_TAIL));
    }
    String::from_utf8_lossy(&kept).replace('\0', "")
}
