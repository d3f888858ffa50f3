//! Whether a database has one writer or many. That is the difference on which the two batch protocols turn.

use crate::base::Fault;
use crate::db::Connection;
use crate::records::StepId;

#[derive(Clone, Copy)]
pub enum Writers<'a> {
    /// One write lock covers the whole database, and one process runs a job.
    Single,
    /// Transactions lock rows, and several processes can work on one job.
    Many(&'a dyn SharedDatabase),
}

/// What only a database with many writers has.
pub trait SharedDatabase: Sync {
    /// How many more connections there is room for, less those that a process needs beside its workers.
    fn free_connections(&self) -> Result<Option<usize>, Fault>;

    /// Takes one of a step's `degree` slots until the transaction ends, so that the degree holds across processes.
    fn try_take_slot(&self, connection: &mut dyn Connection, step: StepId, degree: usize) -> Result<bool, Fault>;

    /// Whether an index that is built outside a transaction is there and valid. What a build that was cut short has
    /// left is dropped.
    fn recover_index(&self, connection: &mut dyn Connection, index: &str, table: &str) -> Result<bool, Fault>;

    /// The [text](rowmill_compiler::catalog::description::TableDescription::text) of a table's description.
    fn description(&self, connection: &mut dyn Connection, table: &str) -> Result<String, Fault>;

    /// Takes back what default privileges have granted on a table that has just been made.
    fn revoke_default_grants(&self, connection: &mut dyn Connection, schema: &str, table: &str) -> Result<(), Fault>;
}

impl Writers<'_> {
    pub fn is_single(self) -> bool {
        matches!(self, Self::Single)
    }

    /// The most workers that a process can have, given the user's own limit.
    pub fn most_workers(self, asked: Option<usize>) -> Result<usize, Fault> {
        let free = match self {
            Self::Single => None,
            Self::Many(database) => database.free_connections()?,
        };
        Ok([asked, free].into_iter().flatten().fold(workers_within_file_limit(), usize::min))
    }
}

/// A worker's connection and its program take up to ten of the files that a process may have open.
#[expect(unsafe_code, reason = "the standard library has no `sysconf`")]
fn workers_within_file_limit() -> usize {
    // SAFETY: it only returns a number, which is -1 if there is no limit.
    let limit = usize::try_from(unsafe { libc::sysconf(libc::_SC_OPEN_MAX) }).unwrap_or(usize::MAX);
    (limit.saturating_sub(24) / 10).max(1)
}
