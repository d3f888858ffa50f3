//! Transactions as values. One that is dropped without a commit is rolled back, on every path.

use super::Connection;
use crate::base::{Fault, FaultKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// May write temporary tables only. It can be nested in a write, and leaves no lock behind.
    Read,
    Write,
    /// A write to the records of runs, by one process at a time.
    Records,
}

/// An open transaction that may write. While it lives, nothing else can use its connection.
pub struct Transaction<'c> {
    connection: &'c mut dyn Connection,
    has_committed: bool,
}

/// An open transaction that only reads.
pub struct Snapshot<'c>(Transaction<'c>);

impl<'c> Transaction<'c> {
    pub fn begin(connection: &'c mut dyn Connection) -> Result<Self, Fault> {
        Self::begin_with(connection, Access::Write)
    }

    fn begin_with(connection: &'c mut dyn Connection, access: Access) -> Result<Self, Fault> {
        connection.begin(access)?;
        Ok(Self { connection, has_committed: false })
    }

    pub fn connection(&mut self) -> &mut dyn Connection {
        self.connection
    }

    pub fn commit(self) -> Result<(), Fault> {
        self.commit_and_then(|_| Ok(()))
    }

    /// Commits, and has some more work done on the connection.
    pub fn commit_and_then(mut self, work: impl FnOnce(&mut dyn Connection) -> Result<(), Fault>) -> Result<(), Fault> {
        self.connection.commit()?;
        self.has_committed = true;
        work(self.connection)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.has_committed {
            self.connection.rollback();
        }
    }
}

impl<'c> Snapshot<'c> {
    pub fn begin(connection: &'c mut dyn Connection) -> Result<Self, Fault> {
        Transaction::begin_with(connection, Access::Read).map(Self)
    }

    pub fn connection(&mut self) -> &mut dyn Connection {
        self.0.connection()
    }
}

impl dyn Connection + '_ {
    /// Keeps what `work` did in the open transaction if it gives true. Takes that back if it gives false, or a fault in the
    /// data, which the transaction then outlives.
    pub fn in_savepoint(
        &mut self,
        work: impl FnOnce(&mut dyn Connection) -> Result<bool, Fault>,
    ) -> Result<bool, Fault> {
        const NAME: &str = "rowmill_attempt";
        self.execute_all([format!("SAVEPOINT {NAME}")])?;
        let result = work(self);
        match &result {
            Ok(true) => {}
            Err(fault) if fault.kind != FaultKind::Data => return result,
            Ok(false) | Err(_) => self.roll_back_to(NAME)?,
        }
        self.execute_all([format!("RELEASE {NAME}")])?;
        result
    }

    /// Commits what `work` did if it succeeds, and else rolls it back.
    pub fn in_transaction<T, E: From<Fault>>(
        &mut self,
        access: Access,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = Transaction::begin_with(self, access)?;
        let value = work(transaction.connection())?;
        transaction.commit()?;
        Ok(value)
    }
}
