//! Takes in the application's writes in paced transactions, and notices if they come faster than that.

use std::time::{Duration, Instant};

use rowmill_compiler::base::diagnostic::Diagnostic;
use rowmill_compiler::generate::online::ChangeLog;

use super::batches::{PacedBatches, Work, begin_in_one_snapshot, report_phase};
use crate::base::{Event, Fault, OnlinePhase};
use crate::context::StepConnection;
use crate::pace::BatchSize;
use crate::steps::online::change_log;

/// The backlog is counted this often.
const LOOK_EVERY: Duration = Duration::from_secs(3);

pub struct CatchUp {
    batches: PacedBatches,
    /// When it was last counted, and what it was. Absent while there is none.
    backlog: Option<(Instant, u64)>,
    is_behind: bool,
}

impl CatchUp {
    pub fn new() -> Self {
        Self { batches: PacedBatches::new(), backlog: None, is_behind: false }
    }

    /// About how many changes one transaction takes in.
    pub fn size(&self) -> u64 {
        self.batches.size()
    }

    /// Only evicts changed rows, from a copy that has no indexes yet. Says whether none is left.
    pub fn evict(&mut self, connection: &mut StepConnection, log: &ChangeLog) -> Result<bool, Fault> {
        if connection.run.engine.writers().is_single() {
            let evicted = self.batches.run(connection, |connection, limits| {
                let taken = change_log::evict(connection, log, limits.paced)?;
                Ok(Work {
                    size: BatchSize { rows: limits.paced, is_full: !taken.is_all },
                    changed: 0,
                    outcome: taken.is_all,
                })
            })?;
            return Ok(evicted == Some(true));
        }
        // With no index each statement reads the whole copy, and none keeps the application waiting.
        connection.wait_for_throttles()?;
        let mut transaction = begin_in_one_snapshot(connection)?;
        if let Some(session) = transaction.connection().server_session() {
            session.lift_time_limit();
        }
        let taken = change_log::evict(transaction.connection(), log, i32::MAX as u64)?;
        transaction.commit()?;
        Ok(taken.is_all)
    }

    /// Runs one transaction, and says whether that has left nothing to take in. A step's `batch` does not apply, since a
    /// small one could never get there.
    pub fn advance(&mut self, connection: &mut StepConnection, log: &ChangeLog) -> Result<bool, Fault> {
        let is_level = self.batches.run(connection, |connection, limits| {
            let taken = change_log::catch_up(connection, log, limits.paced, limits.throttled)?;
            Ok(Work {
                size: BatchSize { rows: limits.paced, is_full: !taken.is_all },
                changed: taken.rows,
                outcome: taken.is_all,
            })
        })?;
        if is_level != Some(true) {
            return self.watch_backlog(connection, log).map(|()| false);
        }
        self.backlog = None;
        if std::mem::take(&mut self.is_behind) {
            report_phase(connection, OnlinePhase::CatchingUp)?;
        }
        Ok(true)
    }

    fn watch_backlog(&mut self, connection: &mut StepConnection, log: &ChangeLog) -> Result<(), Fault> {
        if self.is_behind || self.backlog.is_some_and(|(at, _)| at.elapsed() < LOOK_EVERY) {
            return Ok(());
        }
        let now = change_log::backlog(connection.sql(), log)?;
        let before = self.backlog.replace((Instant::now(), now));
        if before.is_none_or(|(_, before)| now < before) {
            return Ok(());
        }
        self.is_behind = true;
        let step = &connection.step.step.name;
        let message = format!("the application writes faster than step `{step}` catches up: {now} changes are waiting");
        let help = "it keeps trying; loosen its throttles with `rowmill tune`, or let it run at a quieter time";
        connection.run.emit(Event::warning(Diagnostic::warning(message).help(help)));
        report_phase(connection, OnlinePhase::FallingBehind)
    }
}
