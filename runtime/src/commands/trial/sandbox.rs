//! A connection on which all work is rolled back.

use std::time::{Duration, Instant};

use rowmill_compiler::generate::Once;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Transaction};

const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(5);

pub struct Sandbox<'a> {
    /// For reads outside a transaction.
    pub connection: Box<dyn Connection>,
    /// The earlier `once` steps that are run at the start of each transaction.
    pub quick_steps: &'a [&'a Once],
}

impl Sandbox<'_> {
    /// Runs the quick steps and then `work`, within a time limit, and undoes it all.
    pub fn rolled_back<T>(
        &mut self,
        limit: Option<Duration>,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let give_up_at = Instant::now() + LONGEST_LOCK_WAIT;
        loop {
            let mut transaction = match Transaction::begin(&mut *self.connection) {
                Err(fault) if fault.kind == FaultKind::Busy && Instant::now() < give_up_at => continue,
                transaction => transaction?,
            };
            let connection = transaction.connection();
            connection.set_time_limit(limit);
            for once in self.quick_steps {
                connection.execute_all(&once.statements)?;
            }
            // The transaction is dropped without a commit.
            return work(connection);
        }
    }
}
