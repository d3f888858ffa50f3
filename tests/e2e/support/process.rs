//! A child process that never outlives its test.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};

pub struct Running {
    child: Child,
    out: File,
    err: tempfile::NamedTempFile,
}

#[derive(Debug)]
pub struct Output {
    /// Absent if a signal ended it.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (out, err) = (tempfile::tempfile().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let child = command
            .stdin(Stdio::null())
            .stdout(out.try_clone().unwrap())
            .stderr(err.reopen().unwrap())
            .spawn()
            .unwrap();
        Self { child, out, err }
    }

    pub fn id(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn send(&self, signal: i32) {
        // SAFETY: a plain system call, on a child that has not been waited for.
        unsafe { libc::kill(self.id(), signal) };
    }

    pub fn signal(self, signal: i32) -> Output {
        self.send(signal);
        self.wait()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Its standard error so far.
    pub fn said(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.err).unwrap()).into_owned()
    }

    pub fn wait(mut self) -> Output {
        let (code, mut out) = (self.child.wait().unwrap().code(), String::new());
        self.out.rewind().and_then(|()| self.out.read_to_string(&mut out)).unwrap();
        Output { code, out, err: self.said() }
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
        assert_eq!(self.code, Some(code), "\n{}{}", self.err, self.out);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.err.contains(words) || self.out.contains(words), "no {words:?} in:\n{}{}", self.err, self.out);
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.err.contains(words) && !self.out.contains(words), "{words:?} is in:\n{}{}", self.err, self.out);
        self
    }
}
