//! The task of ending a chunked step: a retry of its skipped rows if that was asked for, its sweep if it has one, and its
//! last transaction.

use super::online::{PacedBatches, job_indexes};
use super::runner::TaskRunner;
use crate::base::{Event, Fault, FaultKind};
use crate::batch;
use crate::batch::sweep::Sweep;
use crate::context::{AttemptOutcome, RunningStep, StepConnection, TaskOutcome};
use crate::records::skips::{self, Skip};
use crate::records::{self, ChunkId, chunks, erasure};
use crate::steps::{ChangedRow, ReadStats, check};

pub struct FinishRunner<'a> {
    step: RunningStep<'a>,
    /// The skipped rows that are left to try again, last first. They are read at the first attempt.
    to_retry: Option<Vec<Skip>>,
    sweep: Option<Sweep<'a>>,
    index_removal: PacedBatches,
}

impl<'a> FinishRunner<'a> {
    pub fn new(step: RunningStep<'a>) -> Self {
        let has_sweep =
            step.compiled().ends_with_sweep && !step.started.chunks.is_empty() && !step.started.record.is_done();
        Self {
            step,
            to_retry: None,
            sweep: if has_sweep { Some(Sweep::new(step)) } else { None },
            index_removal: PacedBatches::new(),
        }
    }

    /// Tries the next skipped row again. False if none is left.
    fn retry_next_skip(&mut self, connection: &mut StepConnection) -> Result<bool, Fault> {
        if self.to_retry.is_none() {
            let skips = skips::of_step(connection.sql(), self.step.id())?;
            self.to_retry = Some(skips.into_iter().filter(|skip| !skip.is_chunk).rev().collect());
        }
        let to_retry = self.to_retry.get_or_insert_default();
        let Some(skip) = to_retry.last() else { return Ok(false) };
        connection.wait_for_throttles()?;
        match retry_skip(self.step, connection, skip) {
            Err(fault) if matches!(fault.kind, FaultKind::Data | FaultKind::Pipe) => {
                keep_skip(self.step, connection, skip, fault.message)?;
            }
            result => result?,
        }
        to_retry.pop();
        Ok(true)
    }
}

impl<'a> TaskRunner<'a> for FinishRunner<'a> {
    fn attempt(&mut self, connection: &mut StepConnection<'a>) -> Result<AttemptOutcome, Fault> {
        let step = self.step;
        if step.run.request.options.retry_skipped {
            if self.retry_next_skip(connection)? {
                return Ok(AttemptOutcome::Continue);
            }
            if let Some(gate) = &step.context.step.gate {
                check::expect_no_rows(connection.sql(), gate, "after the retry, the gate")?;
            }
        }
        // A sweep would only meet the skipped rows again.
        if let Some(sweep) = &mut self.sweep
            && skips::count_after(connection.sql(), step.id(), 0)? == 0
            && sweep.run_more(connection)?
        {
            return Ok(AttemptOutcome::Continue);
        }
        if !step.compiled().job_indexes.is_empty()
            && skips::count_after(connection.sql(), step.id(), step.started.record.last_accepted_skip)? == 0
            && job_indexes::remove_more(connection, &mut self.index_removal)?
        {
            self.sweep = None;
            return Ok(AttemptOutcome::Continue);
        }
        step.executor().close()?;
        let outcome = end_step(step, connection)?;
        if matches!(outcome, TaskOutcome::Done) {
            let rows = chunks::totals(connection.sql(), step.id())?;
            let seconds = step.started.since.elapsed().as_secs_f64();
            step.run.emit(Event::StepDone {
                step: step.name(),
                rows: Some(rows.changed),
                left_alone: rows.left_alone,
                seconds,
            });
        }
        Ok(AttemptOutcome::End(outcome))
    }

    /// What the sweep has done may have been lost along with the connection.
    fn note_retry(&mut self, _fault: &Fault) {
        if self.sweep.is_some() {
            self.sweep = Some(Sweep::new(self.step));
        }
    }

    fn shrink_after(&mut self, fault: &Fault) -> bool {
        fault.kind == FaultKind::TooLong && self.sweep.as_mut().is_some_and(Sweep::note_overrun)
    }
}

fn end_step(step: RunningStep, connection: &mut StepConnection) -> Result<TaskOutcome, Fault> {
    let id = step.id();
    let mut transaction = connection.begin()?;
    let Some(record) = transaction.lock_step()? else { return Ok(TaskOutcome::LockedElsewhere) };
    if record.is_done() {
        return Ok(TaskOutcome::Done);
    }
    let connection = transaction.connection();
    if skips::count_after(connection, id, record.last_accepted_skip)? > 0 {
        step.executor().clean_up_after_stop(connection)?;
        transaction.commit()?;
        return Ok(TaskOutcome::HasSkips);
    }
    let changed = step.executor().finish(connection)?;
    chunks::add_rows(connection, ChunkId { step: id, number: step.started.chunks.len() }, changed)?;
    erasure::of_step(connection, id, step.compiled().order())?;
    transaction.finish_step()?;
    transaction.commit()?;
    Ok(TaskOutcome::Done)
}

/// Runs a skipped row. Its record is removed in the same transaction, which is what makes that happen once.
fn retry_skip(step: RunningStep, connection: &mut StepConnection, skip: &Skip) -> Result<(), Fault> {
    let chunk = step.started.chunks.iter().find(|chunk| chunk.number == skip.chunk);
    let range =
        chunk.map_or(skip.range.clone(), |chunk| chunk.range.between(skip.range.lo.clone(), skip.range.hi.clone()));
    let prepared = step.executor().prepare(connection.sql(), step.rows_in(range), &mut ReadStats::default())?;
    let mut transaction = connection.begin()?;
    if !skips::remove(transaction.connection(), step.id(), skip.id)? {
        return Ok(());
    }
    transaction.verify_keys(&step.compiled().keyed)?;
    let rows = batch::apply(step, transaction.connection(), &skip.range, &[prepared])?;
    let is_of_same_table = |row: &ChangedRow| {
        step.compiled().as_undo().is_none() || row.error.split(": ").next() == skip.error.split(": ").next()
    };
    let is_skipped_row =
        |row: &&ChangedRow| records::shown(Some(&row.row_key)).text() == skip.key.text() && is_of_same_table(row);
    if let Some(row) = rows.left_alone.changed.iter().find(is_skipped_row) {
        return Err(FaultKind::Data.fault(&row.error));
    }
    chunks::add_rows(transaction.connection(), ChunkId { step: step.id(), number: skip.chunk }, rows.changed)?;
    transaction.renew_key_fingerprint(step.compiled(), skip.range.hi.as_ref())?;
    transaction.commit()
}

/// For a row that has failed again.
fn keep_skip(step: RunningStep, connection: &mut StepConnection, skip: &Skip, error: String) -> Result<(), Fault> {
    let mut transaction = connection.begin()?;
    skips::set_error(transaction.connection(), step.id(), skip.id, &error)?;
    transaction.commit()?;
    step.run.emit(Event::Skipped { step: step.name(), key: skip.key_text(), error });
    Ok(())
}
