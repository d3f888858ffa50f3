//! A child process that never outlives its test.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};

pub struct Running {
    child: Child,
    stdout: File,
    stderr: tempfile::NamedTempFile,
}

#[derive(Debug)]
pub struct Output {
    /// Absent if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let stdout = tempfile::tempfile().unwrap();
        let stderr = tempfile::NamedTempFile::new().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> i32 {
        self.child.id() as i32
    }

    #[expect(unsafe_code, reason = "the standard library sends no signals")]
    pub fn send(&self, signal: i32) {
        // SAFETY: a plain system call, on a child that has not been waited for.
        unsafe { libc::kill(self.id(), signal) };
    }

    pub fn signal(self, signal: i32) -> Output {
        self.send(signal);
        self.wait()
    }

    pub fn is_suspended(&self) -> bool {
        std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap().contains("T (stopped)")
    }

    /// Waits until it has printed the words on standard error.
    #[track_caller]
    pub fn wait_for(&mut self, words: &str) {
        super::eventually(|| self.has_ended() || self.stderr_so_far().contains(words));
        assert!(self.stderr_so_far().contains(words), "it ended without {words:?}:\n{}", self.stderr_so_far());
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stderr_so_far(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn wait(mut self) -> Output {
        let code = self.child.wait().unwrap().code();
        let mut stdout = String::new();
        self.stdout.rewind().unwrap();
        self.stdout.read_to_string(&mut stdout).unwrap();
        Output { code, stdout, stderr: self.stderr_so_far() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{self}");
        self
    }

    #[track_caller]
    pub fn stdout_has(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "no {words:?} on standard output:\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} on standard error:\n{self}");
        self
    }

    /// Asserts that neither stream has the words.
    #[track_caller]
    pub fn never_prints(self, words: &str) -> Self {
        assert!(!self.stderr.contains(words) && !self.stdout.contains(words), "{words:?} was printed:\n{self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "-- standard output\n{}-- standard error\n{}", self.stdout, self.stderr)
    }
}
