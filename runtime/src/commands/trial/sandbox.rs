//! A connection on which all work is rolled back.

use std::time::{Duration, Instant};

use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::Once;
use rowmill_compiler::program::Step;

use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Transaction};
use crate::engine::{Engine, FailedWork};
use crate::pace::WAITING_PAUSE;

/// The time of a sample whose transaction [keeps readers out](Sandbox::keeps_readers_out), and of the gap before it.
pub const HOLD_UNDER_DDL: Duration = Duration::from_millis(10);
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(3);

pub struct Sandbox<'a> {
    /// For reads outside a transaction.
    pub connection: Box<dyn Connection>,
    /// The earlier `once` steps that are run at the start of each transaction.
    pub quick_steps: &'a [&'a Once],
}

impl Sandbox<'_> {
    /// Whether each transaction begins with DDL that keeps even readers out of a table.
    pub fn keeps_readers_out(&self) -> bool {
        let dialect = self.connection.dialect();
        let is_ddl = |sql: &String| {
            dialect.significant_tokens(sql).first().is_some_and(|first| first.is_any(&["ALTER", "DROP", "LOCK"]))
        };
        dialect == Dialect::Postgres && self.quick_steps.iter().flat_map(|once| &once.statements).any(is_ddl)
    }

    /// Runs the quick steps and then `work`, within a time limit, and undoes it all. It fails where a commit would.
    pub fn rolled_back<T>(
        &mut self,
        limit: Option<Duration>,
        work: impl FnOnce(&mut dyn Connection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.keeps_readers_out() {
            std::thread::sleep(HOLD_UNDER_DDL);
        }
        let give_up_at = Instant::now() + LONGEST_LOCK_WAIT;
        loop {
            let mut transaction = match Transaction::begin(&mut *self.connection) {
                Err(fault)
                    if matches!(fault.kind, FaultKind::Busy | FaultKind::Waiting) && Instant::now() < give_up_at =>
                {
                    std::thread::sleep(WAITING_PAUSE);
                    continue;
                }
                transaction => transaction?,
            };
            let connection = transaction.connection();
            connection.set_time_limit(limit);
            run_all(connection, self.quick_steps)?;
            let value = work(connection)?;
            connection.check_deferred_constraints()?;
            // The transaction is dropped without a commit.
            return Ok(value);
        }
    }

    /// See [`Engine::explain_fault`].
    pub fn explain(&mut self, engine: &dyn Engine, step: &Step, fault: Fault, work: FailedWork) -> Fault {
        let tables: Vec<_> = step.footprint.writes.keys().map(String::as_str).collect();
        engine.explain_fault(&mut *self.connection, &tables, fault, &mut |connection| {
            run_all(connection, self.quick_steps)?;
            work(connection)
        })
    }
}

fn run_all(connection: &mut dyn Connection, steps: &[&Once]) -> Result<(), Fault> {
    connection.execute_all(steps.iter().flat_map(|once| &once.statements))
}
