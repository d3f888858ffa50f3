//! What can go wrong, sorted by what to do about it.

use std::fmt;

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::catalog::key::KeyRange;

use super::ResultSet;

/// Something that the database, or the user's program, would not do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// rowmill is holding back of its own accord, for as long as it takes.
    Waiting,
    /// Someone else has a lock. After a few seconds of that it counts as `Transient`.
    Busy,
    /// The batch ran far past its time, or was too big in some other way.
    TooLong,
    /// The batch must be cut anew, as when rows have changed while the user's program had them.
    Stale,
    /// A full disk, a lost connection and the like, which `retry` is for.
    Transient,
    /// The user's program failed: retried, and then up to `on error`.
    Program,
    /// The SQL failed on some row: up to `on error`.
    Data,
    Fatal,
    /// The database is not as this process last saw it: it has lost commits, or its schema has changed. The records are
    /// read again, and the job is judged again.
    Outdated,
    /// The run is stopping.
    Stopped,
}

impl FaultKind {
    pub fn fault(self, message: impl Into<String>) -> Fault {
        Fault { kind: self, message: message.into() }
    }
}

impl Fault {
    pub(crate) fn stopped() -> Self {
        FaultKind::Stopped.fault("the run was stopped")
    }
}

/// Why a command did nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the job has {} errors", .0.len())]
    Job(Vec<Diagnostic>),
    #[error("{}", .0.message)]
    Refused(Refusal),
    #[error(transparent)]
    Fault(#[from] Fault),
}

#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    /// Such as a diff.
    pub detail: String,
    pub help: String,
}

impl Error {
    pub fn refused(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Refused(Refusal { message: message.into(), detail: String::new(), help: help.into() })
    }

    /// A refusal that shows how one text has become another.
    pub fn differs(
        message: impl Into<String>,
        (old_name, old): (&str, &str),
        (new_name, new): (&str, &str),
        help: impl Into<String>,
    ) -> Self {
        let detail = similar::TextDiff::from_lines(old, new).unified_diff().header(old_name, new_name).to_string();
        Self::Refused(Refusal { message: message.into(), detail, help: help.into() })
    }
}

impl From<Vec<Diagnostic>> for Error {
    fn from(errors: Vec<Diagnostic>) -> Self {
        Self::Job(errors)
    }
}

/// Where and why a run failed.
#[derive(Debug)]
pub struct Failure {
    pub step: String,
    /// The chunk's number, and the keys of the batch that failed.
    pub batch: Option<(usize, KeyRange)>,
    pub fault: Fault,
    /// The first rows that a check or a gate returned.
    pub rows: Option<ResultSet>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "step `{}` failed", self.step)?;
        self.batch.iter().try_for_each(|(chunk, range)| write!(f, " in chunk {chunk}, {range}"))?;
        write!(f, ": {}", self.fault)
    }
}
