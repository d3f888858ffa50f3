//! A transaction that writes for a step. It never commits on records that have lost progress, nor on a schema that the
//! rules have not judged. If it is dropped without a commit, it is rolled back.

use std::sync::atomic::Ordering::Relaxed;

use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::{ChunkedStep, KeyedSource};

use super::{RunContext, StepContext};
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Transaction};
use crate::engine::{KeyVerifier, SchemaWatcher};
use crate::records::ChunkId;
use crate::records::checkpoint::{self, Claim};
use crate::records::steps::{self, StepRecord};
use crate::steps::undo::saving::ChangeSaver;

pub struct StepTransaction<'t> {
    transaction: Transaction<'t>,
    run: &'t RunContext<'t>,
    step: &'t StepContext<'t>,
    schema: &'t mut dyn SchemaWatcher,
    keys: &'t mut dyn KeyVerifier,
    key_fingerprint: Option<String>,
    verifies_schema_at_commit: bool,
    /// Present while its changes are being saved for an undo.
    saver: Option<ChangeSaver<'t>>,
}

/// Whether a transaction runs DDL, and so must verify the schema before its work.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ddl {
    May,
    None,
}

impl<'t> StepTransaction<'t> {
    pub(super) fn begin(
        run: &'t RunContext<'t>,
        step: &'t StepContext<'t>,
        connection: &'t mut dyn Connection,
        schema: &'t mut dyn SchemaWatcher,
        keys: &'t mut dyn KeyVerifier,
        ddl: Ddl,
    ) -> Result<Self, Fault> {
        let mut transaction = Transaction::begin(connection)?;
        // The lock that a single writer was waiting for is the one that it now has.
        if run.engine.writers().is_single() && step.chunked.is_none() {
            run.waits.end_if(|wait| !wait.is_throttle);
        }
        let progress = run.verify_progress(step, transaction.connection())?;
        // With many writers, DDL does not wait for a transaction to end, only for its locks. So the schema is verified
        // once the work has taken those. That cannot be done for one that may change the schema itself.
        let verifies_schema_at_commit =
            !run.engine.writers().is_single() && ddl == Ddl::None && !step.has_met_new_schema.load(Relaxed);
        if !verifies_schema_at_commit {
            run.schemas.verify(&schema.read(transaction.connection())?)?;
        }
        let job = &run.record.job;
        let saver = step
            .capture()
            .map(|capture| ChangeSaver::begin(run.engine, transaction.connection(), job, step.pass(), capture));
        Ok(Self {
            saver: saver.transpose()?,
            transaction,
            run,
            step,
            schema,
            keys,
            key_fingerprint: progress.key_fingerprint,
            verifies_schema_at_commit,
        })
    }

    fn end_saving(&mut self) -> Result<(), Fault> {
        self.saver.take().map_or(Ok(()), |saver| saver.end(self.transaction.connection()))
    }

    /// Marks the step as done, and drops all that it owns. No change to a row may follow.
    pub fn finish_step(&mut self) -> Result<(), Fault> {
        self.end_saving()?;
        steps::finish(self.transaction.connection(), self.step.id)
    }

    pub fn commit(mut self) -> Result<(), Fault> {
        self.end_saving()?;
        if self.verifies_schema_at_commit
            && let Err(changed) = self.run.schemas.verify(&self.schema.read(self.transaction.connection())?)
        {
            // A trigger may have run DDL. The next attempt verifies the schema first, which tells that from another's.
            self.step.has_met_new_schema.store(true, Relaxed);
            return Err(FaultKind::CutAgain.fault(changed.message));
        }
        self.transaction.commit_and_then(|connection| {
            let is_in_doubt = connection.cluster()?.is_some_and(|cluster| cluster.is_commit_in_doubt());
            if is_in_doubt { self.run.wait_for_commits(connection) } else { Ok(()) }
        })?;
        self.run.has_committed.store(true, Relaxed);
        self.run.waits.end_if(|wait| !wait.is_throttle);
        Ok(())
    }

    pub fn connection(&mut self) -> &mut dyn Connection {
        self.transaction.connection()
    }

    /// Locks the step's chunk with this number, and reads its checkpoint.
    pub fn claim_chunk(&mut self, number: usize) -> Result<Claim<'_>, Fault> {
        checkpoint::claim(&mut self.transaction, ChunkId { step: self.step.id, number })
    }

    /// Locks the step's own record. Absent if another process has it.
    pub fn lock_step(&mut self) -> Result<Option<StepRecord>, Fault> {
        steps::lock(self.transaction.connection(), self.step.id)
    }

    /// Fails if the source's keys no longer name the same rows, on an engine where that can happen at any time.
    pub fn verify_keys(&mut self, keyed: &KeyedSource) -> Result<(), Fault> {
        match &self.key_fingerprint {
            Some(fingerprint) if self.keys.is_needed_in_each_batch() => {
                self.keys.verify(self.transaction.connection(), keyed, fingerprint)
            }
            _ => Ok(()),
        }
    }

    /// Stores what it will take to see that the source's keys still name the same rows.
    pub fn store_key_fingerprint(&mut self, keyed: &KeyedSource, checkpoint: Option<&Bound>) -> Result<(), Fault> {
        // Such a step goes by its table's version, and starts over by itself.
        if self.step.step.is_online() {
            return Ok(());
        }
        if self.step.step.chunked().is_some_and(|chunked| chunked.inserts_saved_rows() || chunked.as_undo().is_some()) {
            return Ok(());
        }
        let connection = self.transaction.connection();
        let fingerprint = self.keys.fingerprint(connection, keyed, checkpoint)?;
        steps::set_key_fingerprint(connection, self.step.id, &fingerprint)
    }

    /// The same after a batch, on an engine whose fingerprints go stale.
    pub fn renew_key_fingerprint(&mut self, chunked: &ChunkedStep, checkpoint: Option<&Bound>) -> Result<(), Fault> {
        if !self.keys.is_needed_in_each_batch() {
            return Ok(());
        }
        // The checkpoint of a pipe's groups is no position in the source.
        self.store_key_fingerprint(&chunked.keyed, if chunked.groups().is_some() { None } else { checkpoint })
    }
}
