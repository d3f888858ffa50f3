//! What can go wrong while a job runs, sorted by what to do about it.

use std::fmt;

use rowmill_compiler::catalog::key::KeyRange;

use super::ResultSet;

/// Something that the database, or the user's program, would not do.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
    /// The first rows that a check or a gate returned, if that is the fault.
    pub rows: Option<Box<ResultSet>>,
    /// Who holds the lock, if the fault is `Busy` and that is known.
    pub blocker: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// rowmill is holding back of its own accord, for as long as it takes.
    Waiting,
    /// Someone else has a lock. After a few seconds of that it may count as `Transient`.
    Busy,
    /// The batch ran far past its time, or was too big in some other way.
    TooLong,
    /// The batch must be cut anew, as when rows have changed while the user's program had them.
    CutAgain,
    /// A full disk, a lost connection and the like, which `retry` is for.
    Transient,
    /// The user's program failed: retried, and then up to `on error`.
    Pipe,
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
        Fault { kind: self, message: message.into(), rows: None, blocker: None }
    }
}

impl Fault {
    pub(crate) fn stopped() -> Self {
        FaultKind::Stopped.fault("the run was stopped")
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.blocker {
            Some(blocker) => write!(f, "{} ({blocker} holds the lock)", self.message),
            None => f.write_str(&self.message),
        }
    }
}

/// Where and why a run failed.
#[derive(Debug)]
pub struct Failure {
    pub step: String,
    /// Absent unless a chunk of a chunked step has failed.
    pub batch: Option<FailedBatch>,
    pub fault: Fault,
}

#[derive(Debug)]
pub struct FailedBatch {
    /// The number of its chunk.
    pub chunk: usize,
    pub range: KeyRange,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "step `{}` failed", self.step)?;
        if let Some(FailedBatch { chunk, range }) = &self.batch {
            write!(f, " in chunk {chunk}, {range}")?;
        }
        write!(f, ": {}", self.fault)
    }
}
