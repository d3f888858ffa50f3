//! The task of starting a step: it plans the chunks and stores them, unless an earlier run or another process has, and
//! then loads them from the records.

use std::collections::hash_map::Entry;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::program::plan::Chunk;

use super::online::{self, job_indexes::JobIndexBuilder};
use super::runner::TaskRunner;
use super::save_keys::{KeySaver, SaveProgress, record_key_meaning};
use crate::base::mutex::lock;
use crate::base::{Event, Fault, FaultKind};
use crate::batch::match_search;
use crate::chunking::approach::{self, Approach};
use crate::chunking::matches::IndexSearch;
use crate::chunking::planner::Planner;
use crate::chunking::{shard_query, shards};
use crate::context::{
    AttemptOutcome, ChunkLayout, SearchMethod, SeenProgress, StartedStep, StepConnection, StepContext, StepLayout,
    StepTransaction, TaskOutcome,
};
use crate::db::{Access, PlacedShard};
use crate::records;
use crate::records::chunks::{self, ChunkRecord};
use crate::records::steps::{self, StepRecord, StepState};
use crate::steps::undo::saving;
use crate::steps::{Preparation, SavedRows};

/// The most chunks that one transaction of a single writer stores, so that it holds the lock no longer than a batch.
const CHUNKS_STORED_AT_ONCE: usize = 10_000;

#[derive(Default)]
pub struct StartRunner<'a> {
    /// Present once this task has chosen how a chunked step finds its rows.
    approach: Option<Approach>,
    /// Present while the step's keys are being saved.
    key_saver: Option<KeySaver<'a>>,
    has_saved_keys: bool,
    is_set_up: bool,
    job_indexes: JobIndexBuilder<'a>,
}

impl<'a> TaskRunner<'a> for StartRunner<'a> {
    fn attempt(&mut self, connection: &mut StepConnection<'a>) -> Result<AttemptOutcome, Fault> {
        let since = Instant::now();
        let started_at = records::now();
        if let Some(change) = connection.step.step.online().filter(|_| !self.is_set_up) {
            online::set_up(connection, change)?;
            self.is_set_up = true;
        }
        if connection.verify_progress()?.state == StepState::Pending {
            connection.wait_for_throttles()?;
            // Planning reads the source by its key, which the rules chose.
            connection.verify_schema()?;
            let step = connection.step.step;
            if let (None, Some(chunked)) = (&self.approach, step.chunked()) {
                self.approach = Some(approach::choose(connection.run.engine, connection.sql(), chunked, &step.pacing)?);
            }
            if let (Some(chunked), Some(approach)) = (step.chunked(), &self.approach)
                && approach.may_have_rows()
                && self.job_indexes.build_more(connection, &chunked.job_indexes)?
            {
                return Ok(AttemptOutcome::Continue);
            }
            if let Some(attempt) = self.save_more_keys(connection)? {
                return Ok(attempt);
            }
            let chunks = match &self.approach {
                Some(approach) => plan_chunks(connection, approach)?,
                None => vec![Chunk::whole()],
            };
            if !store_plan(connection, self.approach.as_ref(), &chunks, &started_at)? {
                return Ok(AttemptOutcome::End(TaskOutcome::LockedElsewhere));
            }
        }
        let started = load(connection, self.approach.take(), &started_at, since)?;
        if !started.record.is_done() && !set_up_saving(connection)? {
            return Ok(AttemptOutcome::End(TaskOutcome::LockedElsewhere));
        }
        let layout = layout(connection, &started)?;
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
        let Some(approach) = &self.approach else { return Ok(None) };
        if self.has_saved_keys || approach.chunked.saved_keys.is_none() {
            return Ok(None);
        }
        if self.key_saver.is_none() {
            let id = connection.step.id;
            let record = steps::load(connection.sql(), id)?;
            self.key_saver = KeySaver::new(connection, &record, approach);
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

/// Readies a step of an `undoable` job to save its changes. False if another process is doing that.
fn set_up_saving(connection: &mut StepConnection) -> Result<bool, Fault> {
    let (run, step) = (connection.run, connection.step);
    let Some(capture) = &step.step.capture else { return Ok(true) };
    let mut transaction = connection.begin_ddl()?;
    let Some(record) = transaction.lock_step()? else { return Ok(false) };
    let has_changed_schema = !record.is_done()
        && saving::set_up(run.engine, transaction.connection(), &run.record.job, step.pass(), capture)?;
    transaction.commit()?;
    if has_changed_schema { Err(FaultKind::Outdated.fault("the step has made its triggers")) } else { Ok(true) }
}

fn plan_chunks(connection: &mut StepConnection, approach: &Approach) -> Result<Vec<Chunk>, Fault> {
    let step = connection.step.step;
    let degree = connection.run.degree(step);
    let planner = Planner { engine: connection.run.engine, approach, pacing: &step.pacing, degree };
    match SavedRows::to_save(&approach.chunked, connection.step.id) {
        Some(saved) => planner.chunks_of_saved_keys(connection.sql(), saved.keyed()),
        None => planner.chunks(connection.sql()),
    }
}

/// Stores the chunks, and marks the step as started with the last of them. False if another process is storing its own.
fn store_plan(
    connection: &mut StepConnection,
    approach: Option<&Approach>,
    chunks: &[Chunk],
    started_at: &str,
) -> Result<bool, Fault> {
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
            mark_as_started(&mut transaction, step, approach, &record, chunks.len(), started_at)?;
            transaction.commit()?;
            return Ok(true);
        }
        transaction.commit()?;
    }
}

fn mark_as_started(
    transaction: &mut StepTransaction,
    step: &StepContext,
    approach: Option<&Approach>,
    record: &StepRecord,
    chunks: usize,
    started_at: &str,
) -> Result<(), Fault> {
    let lacks_saved_keys =
        step.step.chunked().is_some_and(|chunked| chunked.saved_keys.is_some()) && !record.has_saved_all;
    if lacks_saved_keys || chunks::count(transaction.connection(), step.id)? != chunks {
        return Err(FaultKind::Outdated.fault("a part of the step's plan has been lost"));
    }
    if let (Some(chunked), Some(approach)) = (&step.chunked, approach) {
        chunked.executor.create_tables(transaction.connection())?;
        transaction.verify_keys(&chunked.sql.keyed)?;
        record_key_meaning(transaction, record, &approach.chunked)?;
        if let Some(search) = chunked.sql.search.as_ref().filter(|_| approach.is_narrowed) {
            steps::set_narrowed_by(transaction.connection(), step.id, &search.statement_terms)?;
        }
    }
    steps::start(transaction.connection(), step.id, started_at)
}

/// Reads the stored plan, and decides how the step is run. `approach` is that of the plan which this task has tried to
/// store, with the time `started_at`.
fn load(
    connection: &mut StepConnection,
    approach: Option<Approach>,
    started_at: &str,
    since: Instant,
) -> Result<StartedStep, Fault> {
    let step = connection.step;
    let (record, chunks) = connection.sql().in_transaction(Access::Read, |connection| {
        Ok::<_, Fault>((steps::load(connection, step.id)?, chunks::of_step(connection, step.id)?))
    })?;
    if record.state == StepState::Pending {
        return Err(FaultKind::Outdated.fault("the step's plan has been lost"));
    }
    let seen = Mutex::new(SeenProgress::new(&record, &chunks));
    let first_matches = Mutex::default();
    let mut started =
        StartedStep { record, chunked: None, chunks, seen, search_method: None, first_matches, is_serial: true, since };
    if let Some(context) = &step.chunked {
        let record = &started.record;
        let chunked = record.resumed(context.sql);
        chunks::verify_places(&started.chunks, &chunked)?;
        if !record.is_done() && context.executor.open(connection.sql(), record)? {
            // A table that has just been made is news to the rules too.
            connection.verify_schema()?;
        }
        // Another process may have stored its plan first.
        let index_search = match approach.filter(|_| record.started_at.as_deref() == Some(started_at)) {
            Some(approach) => approach.index_search,
            None if record.is_done() => None,
            // Its rows may lie beyond the stored chunks, so they are found anew for each.
            None => approach::index_search(connection.run.engine, connection.sql(), &chunked)?
                .map(IndexSearch::without_rows),
        };
        choose_search(connection, &chunked, index_search, &mut started)?;
        started.is_serial = if connection.run.engine.writers().is_single() {
            // Beside a single writer, other workers can only read.
            started.search_method != Some(SearchMethod::Walking)
                && context.executor.preparation() == Preparation::Nothing
        } else {
            chunked.order_reason.is_some() || chunked.table_lock().is_some()
        };
        started.chunked = Some(chunked);
    }
    started.since = report_start(connection, started.chunks.len(), started.is_serial, since);
    Ok(started)
}

fn choose_search(
    connection: &mut StepConnection,
    chunked: &ChunkedStep,
    index_search: Option<IndexSearch>,
    started: &mut StartedStep,
) -> Result<(), Fault> {
    let chunks = &started.chunks;
    let unfinished = chunks.iter().filter(|chunk| !chunk.state.has_ended()).count();
    let may_use_index =
        chunked.narrowing_search().is_some() && chunks.iter().all(|chunk| chunk.range.partition.is_none());
    let degree = connection.run.degree(connection.step.step);
    if chunks.iter().any(|chunk| chunk.range.shard.is_some()) && chunked.saved_keys.is_none() {
        started.search_method = Some(SearchMethod::Shard);
        if let Some(search) = chunked.narrowing_search().filter(|_| unfinished > 0) {
            started.first_matches =
                Mutex::new(shards::matches_of_chunks(connection.sql(), &chunked.keyed, search, chunks)?);
        }
    } else if let Some(index_search) = index_search.filter(|search| may_use_index && search.serves(unfinished as u64)) {
        started.search_method = Some(SearchMethod::Index);
        if let ([only], Some(found)) = (chunks.as_slice(), index_search.found) {
            started.first_matches = Mutex::new([(only.number, found)].into());
        }
    } else if match_search::is_walk_worthwhile(connection.sql(), chunked, chunks, degree)? {
        started.search_method = Some(SearchMethod::Walking);
    }
    Ok(())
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

fn layout(connection: &mut StepConnection, started: &StartedStep) -> Result<StepLayout, Fault> {
    let Some(chunked) = &connection.step.chunked else { return Ok(StepLayout::default()) };
    let shards = connection.sql().shards(&chunked.sql.keyed.table)?;
    Ok(StepLayout {
        chunks: started.chunks.iter().map(|chunk| chunk_layout(chunk, &shards)).collect(),
        last_gated_wave: started.record.last_gated_wave,
        is_serial: started.is_serial,
        is_ordered: chunked.sql.order_reason.is_some(),
    })
}

fn chunk_layout(chunk: &ChunkRecord, placed: &[PlacedShard]) -> ChunkLayout {
    let since_epoch = |time: &String| time.parse::<jiff::Timestamp>().ok()?.as_duration().try_into().ok();
    ChunkLayout {
        wave: chunk.wave,
        has_ended: chunk.state.has_ended(),
        node: chunk.range.shard.as_ref().and_then(|shard| Some(shard_query::containing(placed, shard)?.node)),
        started_at: chunk.started_at.as_ref().and_then(since_epoch),
    }
}
