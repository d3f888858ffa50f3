//! Compares what this process remembers with the database, in every transaction that writes.
//!
//! A failover or a restore takes the database back to an earlier commit, and the application may change its schema at
//! any time. Either is found here before anything is built on it, and is [`FaultKind::Outdated`].

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use rowmill_compiler::program::Task;

use super::Shift;
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::engine::{Fingerprints, settings_part};
use crate::records::steps::{self, Standing};
use crate::records::{self, chunks::ChunkRecord};
use crate::schedule::scheduler::Duty;

/// What this process has seen committed for a step. The records may be ahead of it, but never behind.
#[derive(Default)]
pub struct Seen {
    /// Absent until the step's plan has been read.
    started_at: Option<String>,
    gated: usize,
    /// By their numbers.
    open_chunks: BTreeSet<usize>,
}

impl Seen {
    pub fn of_plan(record: &steps::StepRecord, chunks: &[ChunkRecord]) -> Self {
        Self {
            started_at: record.started_at.clone(),
            gated: record.gated,
            open_chunks: chunks.iter().filter(|chunk| !chunk.state.has_ended()).map(|chunk| chunk.number).collect(),
        }
    }

    pub fn done(&mut self, duty: Duty) {
        match duty {
            Duty::Chunk(index) => drop(self.open_chunks.remove(&(index + 1))),
            Duty::Gate(wave) => self.gated = wave,
            Duty::Start | Duty::Finish => {}
        }
    }

    /// Waves, gates, the order of chunks and the end of the step all depend on the first open chunk alone. A later one
    /// that was lost is found when that has moved past it.
    fn summary(&self) -> Self {
        let open_chunks = self.open_chunks.first().copied().into_iter().collect();
        Self { started_at: self.started_at.clone(), gated: self.gated, open_chunks }
    }

    fn is_ahead_of(&self, stored: &Standing) -> bool {
        let first_open = |chunk: Option<usize>| chunk.unwrap_or(usize::MAX);
        stored.started_at != self.started_at
            || stored.gated < self.gated
            || first_open(stored.first_open_chunk) < first_open(self.open_chunks.first().copied())
    }
}

impl Shift<'_> {
    /// Fails unless the records still have all that this step goes by.
    pub(super) fn verify_progress(&mut self) -> Result<Standing, Fault> {
        // Taken first, since other workers commit meanwhile.
        let seen = lock(&self.site.seen).summary();
        let stored = steps::standing(self.connection, self.site.id)?;
        if stored.revision != self.site.revision {
            return Err(records::replaced());
        }
        let has_lost_commits = if seen.started_at.is_some() {
            seen.is_ahead_of(&stored)
        } else if self.site.waits_for.is_empty() {
            false
        } else {
            let finished = steps::finished(self.connection, &self.crew.run.job, self.crew.run.number)?;
            !self.site.waits_for.is_subset(&finished.into_iter().collect())
        };
        if has_lost_commits {
            self.crew.has_lost_commits.store(true, Relaxed);
            return Err(FaultKind::Outdated.fault("the database has lost commits"));
        }
        Ok(stored)
    }

    /// Fails unless the rules have judged the step's tables as they are now, under the same settings.
    pub(super) fn verify_schema(&mut self) -> Result<(), Fault> {
        let now = self.connection.fingerprints(Some(&self.site.tables))?;
        let is_like = |judged: &Fingerprints| {
            now.iter().all(|(part, fingerprint)| judged.get(part).map_or("", String::as_str) == fingerprint)
        };
        if lock(&self.crew.judged_schemas).iter().any(is_like) {
            return Ok(());
        }
        Err(FaultKind::Outdated.fault("the schema has changed"))
    }

    /// Fails unless the connection has the settings that the run began with.
    pub(super) fn verify_settings(&mut self) -> Result<(), Fault> {
        let now = self.connection.fingerprints(Some(&[]))?.remove(&settings_part());
        if lock(&self.crew.judged_schemas).iter().any(|judged| judged.get(&settings_part()) == now.as_ref()) {
            return Ok(());
        }
        Err(FaultKind::Outdated.fault("the settings have changed"))
    }

    /// Where DDL does not wait for a transaction to end, only for its locks, the schema is verified once the work has
    /// taken those. A `once` step may change the schema itself, and so may a trigger.
    pub(super) fn verifies_schema_last(&self) -> bool {
        self.crew.engine.is_shared() && self.step.chunked().is_some() && !self.site.has_met_new_schema.load(Relaxed)
    }

    /// The next attempt verifies the schema first, which tells someone else's DDL from that of the work itself.
    pub(super) fn verify_schema_after_work(&mut self) -> Result<(), Fault> {
        match self.verify_schema() {
            Err(fault) if fault.kind == FaultKind::Outdated => {
                self.site.has_met_new_schema.store(true, Relaxed);
                Err(FaultKind::Stale.fault(fault.message))
            }
            verified => verified,
        }
    }

    /// After a `once` step on SQLite, whose DDL was replayed for the steps that follow it.
    pub(super) fn accept_own_ddl(&mut self) -> Result<(), Fault> {
        let now = self.connection.fingerprints(None)?;
        let mut judged = lock(&self.crew.judged_schemas);
        if !judged.contains(&now) {
            judged.push(now);
        }
        Ok(())
    }

    /// An error may only show that the database has moved on, and then that is the fault to act on.
    pub(super) fn cause_of(&mut self, fault: Fault) -> Fault {
        if self.connection.has_table("rowmill_step").is_ok_and(|has_records| !has_records) {
            return records::replaced();
        }
        // A statement that fails outside a transaction can leave DDL of its own behind, such as an invalid index.
        let is_atomic = !matches!(&self.step.task, Task::Once(once) if once.outside_transaction);
        match self.verify_progress().and_then(|_| if is_atomic { self.verify_schema() } else { Ok(()) }) {
            Err(cause) if cause.kind == FaultKind::Outdated => cause,
            _ => fault,
        }
    }
}
