//! The end of a step that deletes its rows in an order in which the application can move them. It finds those that have
//! moved behind the checkpoints, and deletes them too. That needs no checkpoint, since a deleted row is not found again.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{BatchRows, RowSearch};

use super::range::BatchRange;
use crate::base::{Fault, FaultKind};
use crate::chunking::matches::{self, Match};
use crate::chunking::seek;
use crate::context::{RunningStep, StepConnection};
use crate::db::{Access, Connection, RangeAndKeys};
use crate::pace::{BatchSize, Pacer};
use crate::records::{ChunkId, chunks};
use crate::steps::{ReadStats, RowSelection, RowSource};

const MOST_MATCHES: usize = 50_000;
/// How many rows each statement reads at first, if one for the whole table takes too long.
const ROWS_IN_A_READ: u64 = 500_000;

pub struct Sweep<'a> {
    step: RunningStep<'a>,
    /// The row keys that the last search has found, and that no batch has had yet.
    found: VecDeque<Bound>,
    /// Whether rows may be left after those.
    must_search: bool,
    /// Whether that search has stopped at its limit, so that another is due once one of its rows has gone.
    was_cut_short: bool,
    /// Absent while one statement may search the whole table.
    rows_in_a_read: Option<u64>,
    pacer: Pacer,
}

impl<'a> Sweep<'a> {
    pub fn new(step: RunningStep<'a>) -> Self {
        let pacer = Pacer::new(1);
        Self { step, found: VecDeque::new(), must_search: true, was_cut_short: false, rows_in_a_read: None, pacer }
    }

    /// Runs one search or one batch. False if none is left.
    pub fn run_more(&mut self, connection: &mut StepConnection) -> Result<bool, Fault> {
        if !self.found.is_empty() {
            self.run_batch(connection)?;
            return Ok(true);
        }
        let Some(search) = self.step.compiled().search.as_ref().filter(|_| self.must_search) else { return Ok(false) };
        connection.wait_for_throttles()?;
        let matches = self.search(connection.sql(), search)?;
        self.must_search = false;
        self.was_cut_short = matches.len() >= MOST_MATCHES;
        let mut seen = HashSet::new();
        self.found = matches.into_iter().map(|found| found.row_key).filter(|key| seen.insert(key.0.clone())).collect();
        Ok(true)
    }

    /// After a statement that was given up. Says whether the next is shorter.
    pub fn note_overrun(&mut self) -> bool {
        if self.found.is_empty() {
            let rows = self.rows_in_a_read.map_or(ROWS_IN_A_READ, |rows| rows / 4);
            self.rows_in_a_read = Some(rows.max(1));
            return rows > 0;
        }
        let rows = self.next_size();
        self.pacer.note_overrun(rows);
        rows > 1
    }

    /// All the matches in one snapshot, since one could move between two. Those past the step's last key are newer than it.
    fn search(&mut self, connection: &mut dyn Connection, search: &RowSearch) -> Result<Vec<Match>, Fault> {
        let step = self.step;
        let keyed = &step.compiled().keyed;
        let last = step.started.chunks.last().and_then(|chunk| chunk.range.hi.clone());
        let range = KeyRange::new(None, if keyed.key.is_by_storage() { None } else { last });
        let Some(rows) = self.rows_in_a_read else {
            let read =
                |connection: &mut dyn Connection| matches::by_index(connection, keyed, search, &range, MOST_MATCHES);
            let matches = matches::within_time_limit(connection, read)?;
            return matches
                .ok_or_else(|| FaultKind::TooLong.fault("the search for rows that have moved took too long"));
        };
        let read_in_parts = |connection: &mut dyn Connection| {
            let mut matches = Vec::new();
            let Some(end) = seek::last(connection, keyed, &range)? else { return Ok(matches) };
            let mut rest = range.up_to(Some(end));
            loop {
                step.run.check_not_stopped()?;
                let part = BatchRange::cut(step, connection, rest.clone(), rows, None)?;
                matches.extend(matches::by_walking(connection, keyed, search, &part.keys)?);
                if part.ends_chunk || matches.len() >= MOST_MATCHES {
                    return Ok(matches);
                }
                rest.lo = part.keys.hi;
            }
        };
        // Such a snapshot would keep the application from committing.
        if connection.readers_block_writers() {
            read_in_parts(connection)
        } else {
            connection.in_transaction(Access::Read, read_in_parts)
        }
    }

    fn next_size(&self) -> u64 {
        self.pacer.size().min(self.step.most_rows_in_a_batch()).min(self.found.len() as u64)
    }

    fn run_batch(&mut self, connection: &mut StepConnection) -> Result<(), Fault> {
        let step = self.step;
        let chunked = step.compiled();
        let rows = self.next_size();
        let keys: Vec<_> = self.found.iter().take(rows as usize).cloned().collect();
        let permit = connection.wait_for_permit(rows)?;
        let selection = RowSelection { source: RowSource::Keys(keys.clone()), ..step.rows_in(KeyRange::default()) };
        let prepared = step.executor().prepare(connection.sql(), selection, &mut ReadStats::default())?;

        let mut transaction = connection.begin()?;
        let hold = step.context.lock_share.start_hold();
        transaction.verify_keys(&chunked.keyed)?;
        let sql = transaction.connection();
        let has_moved = chunked.keyed.row_key.is_by_storage() && !lock_in_place(step, sql, &keys)?;
        let target = step.hold(sql);
        let changed = sql.with_time_limit(self.pacer.time_limit(rows, target), |sql| prepared.apply(sql))?.changed;
        chunks::add_rows(sql, ChunkId { step: step.id(), number: step.started.chunks.len() }, changed)?;
        transaction.renew_key_fingerprint(chunked, None)?;
        transaction.commit()?;

        self.pacer.observe(BatchSize::full(rows), hold.end(), target);
        permit.spend(changed);
        step.context.rows.fetch_add(changed, Relaxed);
        self.found.drain(..keys.len());
        self.must_search |= has_moved || (self.was_cut_short && changed > 0);
        Ok(())
    }
}

/// Locks the rows of a table with no key. False if one of them is no longer where it was found.
fn lock_in_place(step: RunningStep, connection: &mut dyn Connection, places: &[Bound]) -> Result<bool, Fault> {
    let keyed = &step.compiled().keyed;
    let query = keyed.fill(&keyed.lock_rows(), BatchRows::KeyArrays);
    let locked: HashSet<_> =
        connection.rows(&query, &RangeAndKeys::new(&KeyRange::default(), places))?.into_iter().collect();
    Ok(places.iter().all(|place| locked.contains(&place.0)))
}
