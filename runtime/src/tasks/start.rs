//! The task of starting a step: it plans the chunks and stores them, unless an earlier run or another process has, and
//! then loads them from the records.

use std::collections::hash_map::Entry;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::program::plan::Chunk;

use super::runner::TaskRunner;
use super::save_keys::{KeySaver, SaveProgress, record_key_meaning};
use crate::base::mutex::lock;
use crate::base::{Event, Fault, FaultKind};
use crate::batch::match_search;
use crate::chunking::planner::{self, Planner};
use crate::context::{
    AttemptOutcome, ChunkLayout, SeenProgress, StartedStep, StepConnection, StepContext, StepLayout, StepTransaction,
    TaskOutcome,
};
use crate::db::Access;
use crate::records;
use crate::records::chunks::{self, ChunkRecord};
use crate::records::steps::{self, StepRecord, StepState};
use crate::steps::{Preparation, SavedRows};

/// The most chunks that one transaction of a single writer stores, so that it holds the lock no longer than a batch.
const CHUNKS_STORED_AT_ONCE: usize = 10_000;

#[derive(Default)]
pub struct StartRunner<'a> {
    /// Present while the step's keys are being saved.
    key_saver: Option<KeySaver<'a>>,
    has_saved_keys: bool,
}

impl<'a> TaskRunner<'a> for StartRunner<'a> {
    fn attempt(&mut self, connection: &mut StepConnection<'a>) -> Result<AttemptOutcome, Fault> {
        let since = Instant::now();
        let started_at = records::now();
        if connection.verify_progress()?.state == StepState::Pending {
            connection.wait_for_throttles()?;
            // Planning reads the source by its key, which the rules chose.
            connection.verify_schema()?;
            if let Some(attempt) = self.save_more_keys(connection)? {
                return Ok(attempt);
            }
            let chunks = match connection.step.step.chunked() {
                Some(chunked) => plan_chunks(connection, chunked)?,
                None => vec![Chunk::whole()],
            };
            if !store_plan(connection, &chunks, &started_at)? {
                return Ok(AttemptOutcome::End(TaskOutcome::LockedElsewhere));
            }
        }
        let started = load(connection, since)?;
        let layout = layout(connection.step, &started);
        connection.step.rows.store(started.chunks.iter().map(|chunk| chunk.rows).sum(), Relaxed);
        connection.step.started.get_or_init(|| started);
        Ok(AttemptOutcome::End(TaskOutcome::Started(layout)))
    }

    /// What was in the connection's temporary tables goes with it.
    fn note_retry(&mut self, _fault: &Fault) {
        *self = Self::default();
    }
}

impl<'a> StartRunner<'a> {
    /// Absent if there are no keys left to save.
    fn save_more_keys(&mut self, connection: &mut StepConnection<'a>) -> Result<Option<AttemptOutcome>, Fault> {
        if self.has_saved_keys {
            return Ok(None);
        }
        if self.key_saver.is_none() {
            self.key_saver = KeySaver::new(connection);
        }
        let Some(key_saver) = &mut self.key_saver else { return Ok(None) };
        match key_saver.save_more(connection)? {
            SaveProgress::Some => {}
            SaveProgress::All => self.has_saved_keys = true,
            SaveProgress::LockedElsewhere => return Ok(Some(AttemptOutcome::End(TaskOutcome::LockedElsewhere))),
        }
        Ok(Some(AttemptOutcome::Continue))
    }
}

fn plan_chunks(connection: &mut StepConnection, chunked: &ChunkedStep) -> Result<Vec<Chunk>, Fault> {
    let engine = connection.run.engine;
    let step = connection.step.step;
    let degree = connection.run.degree(step);
    // A pipe's groups are only in order among the saved keys.
    if chunked.groups().is_some()
        && let Some(saved) = SavedRows::to_save(chunked, connection.step.id)
    {
        let mut planner = Planner { engine, connection: connection.sql(), keyed: saved.keyed() };
        return planner.chunks(chunked, None, &step.pacing, degree);
    }
    planner::chunks_of_source(engine, connection.sql(), chunked, &step.pacing, degree)
}

/// Stores the chunks, and marks the step as started with the last of them. False if another process is storing its own.
fn store_plan(connection: &mut StepConnection, chunks: &[Chunk], started_at: &str) -> Result<bool, Fault> {
    let step = connection.step;
    let at_once = if connection.run.engine.writers().is_single() { CHUNKS_STORED_AT_ONCE } else { usize::MAX };
    let mut stored = 0;
    loop {
        let mut transaction = connection.begin()?;
        let Some(record) = transaction.lock_step()? else { return Ok(false) };
        if record.state != StepState::Pending {
            return Ok(true);
        }
        if stored == 0 {
            chunks::remove_all(transaction.connection(), step.id)?;
        }
        let rest = &chunks[stored..];
        let part = &rest[..rest.len().min(at_once)];
        chunks::store(transaction.connection(), step.id, part)?;
        stored += part.len();
        if stored == chunks.len() {
            mark_as_started(&mut transaction, step, &record, chunks.len(), started_at)?;
            transaction.commit()?;
            return Ok(true);
        }
        transaction.commit()?;
    }
}

fn mark_as_started(
    transaction: &mut StepTransaction,
    step: &StepContext,
    record: &StepRecord,
    chunks: usize,
    started_at: &str,
) -> Result<(), Fault> {
    let lacks_saved_keys =
        step.step.chunked().is_some_and(|chunked| chunked.saved_keys.is_some()) && !record.has_saved_all;
    if lacks_saved_keys || chunks::count(transaction.connection(), step.id)? != chunks {
        return Err(FaultKind::Outdated.fault("a part of the step's plan has been lost"));
    }
    if let Some(chunked) = &step.chunked {
        chunked.executor.create_tables(transaction.connection())?;
        transaction.verify_keys(&chunked.sql.keyed)?;
        record_key_meaning(transaction, record, chunked.sql)?;
    }
    steps::start(transaction.connection(), step.id, started_at)
}

/// Reads the stored plan, and decides how the step is run.
fn load(connection: &mut StepConnection, since: Instant) -> Result<StartedStep, Fault> {
    let step = connection.step;
    let (record, chunks) = connection.sql().in_transaction(Access::Read, |connection| {
        Ok::<_, Fault>((steps::load(connection, step.id)?, chunks::of_step(connection, step.id)?))
    })?;
    if record.state == StepState::Pending {
        return Err(FaultKind::Outdated.fault("the step's plan has been lost"));
    }
    let mut searches_ahead = false;
    let mut is_serial = true;
    if let Some(chunked) = &step.chunked {
        if !record.is_done() && chunked.executor.open(connection.sql(), &record)? {
            // A table that has just been made is news to the rules too.
            connection.verify_schema()?;
        }
        let degree = connection.run.degree(step.step);
        searches_ahead = match_search::is_worthwhile(connection.sql(), chunked.sql, &chunks, degree)?;
        is_serial = if connection.run.engine.writers().is_single() {
            // Beside a single writer, other workers can only read.
            !searches_ahead && chunked.executor.preparation() == Preparation::Nothing
        } else {
            chunked.sql.order_reason.is_some() || chunked.sql.table_lock().is_some()
        };
    }
    let since = report_start(connection, chunks.len(), is_serial, since);
    let seen = Mutex::new(SeenProgress::new(&record, &chunks));
    Ok(StartedStep { record, chunks, seen, searches_ahead, is_serial, since })
}

/// Reports that the step has started, unless an earlier round has, and gives the time at which it first did.
fn report_start(connection: &StepConnection, chunks: usize, is_serial: bool, since: Instant) -> Instant {
    let run = connection.run;
    let step = connection.step;
    match lock(&run.command.started_steps).entry(step.id) {
        Entry::Occupied(first) => *first.get(),
        Entry::Vacant(entry) => {
            let most_workers = run.request.options.max_workers.unwrap_or(usize::MAX);
            run.emit(Event::StepStarted {
                step: step.step.name.clone(),
                chunks: if step.chunked.is_some() { Some(chunks) } else { None },
                workers: if is_serial { 1 } else { run.degree(step.step).min(most_workers) },
            });
            *entry.insert(since)
        }
    }
}

fn layout(step: &StepContext, started: &StartedStep) -> StepLayout {
    let Some(chunked) = &step.chunked else { return StepLayout::default() };
    StepLayout {
        chunks: started.chunks.iter().map(chunk_layout).collect(),
        last_gated_wave: started.record.last_gated_wave,
        is_serial: started.is_serial,
        is_ordered: chunked.sql.order_reason.is_some(),
    }
}

fn chunk_layout(chunk: &ChunkRecord) -> ChunkLayout {
    let since_epoch = |time: &String| time.parse::<jiff::Timestamp>().ok()?.as_duration().try_into().ok();
    ChunkLayout {
        wave: chunk.wave,
        has_ended: chunk.state.has_ended(),
        started_at: chunk.started_at.as_ref().and_then(since_epoch),
    }
}
