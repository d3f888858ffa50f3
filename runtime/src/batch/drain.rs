//! Takes apart the family of a source row that does not fit into one batch, from its leaves up.
//!
//! The row is first recorded as going, once nothing is seen to forbid its delete. Each transaction then removes some
//! children of one link, with their own children. A child that is too big by itself is recorded as going in turn. The
//! last transaction removes the source row, and moves the checkpoint past it.
//!
//! The application may delete a going row itself, and give its key to a new one. So each transaction first makes sure
//! that the going rows are still the same, and any that may not be is judged anew.

use std::sync::atomic::Ordering::Relaxed;

use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::{Family, Link, Member};

use super::range::BatchRange;
use super::{ChunkCursor, skip};
use crate::base::Fault;
use crate::context::{AttemptOutcome, RunningStep, StepConnection, TaskOutcome};
use crate::db::Connection;
use crate::pace::{BatchSize, Pacer};
use crate::records::checkpoint::{Advance, Claim};
use crate::records::chunks::{Going, GoingRow, RowCounts, RowIdentity};
use crate::steps::family::{self, FamilyParams};
use crate::steps::{ChangedRow, RowSource};

/// Rows that refer to each other in a chain or a ring are no smaller further down.
const MOST_GOING_ROWS: usize = 16;

/// How far a worker has come with the family after its checkpoint.
pub struct Drain {
    /// As it is stored.
    pub going: Option<Going>,
    /// The position of a source row whose batch has been given up, until it has been looked at.
    too_slow: Option<Bound>,
    /// Whether that look has shown that the row must go in one transaction.
    goes_whole: bool,
    /// The link of the last going row that is being emptied. Those before it are empty.
    link: usize,
    pacer: Pacer,
    /// What the next transaction does about a child that was too slow by itself.
    slow_child: Option<SlowChild>,
}

#[derive(Clone, Copy, PartialEq)]
enum SlowChild {
    TakeApart,
    RemoveWhole,
}

/// What one transaction has done.
enum Progress {
    RemovedChildren {
        rows: u64,
        changed: u64,
    },
    EmptiedLink,
    /// The row that is to go next is a child of the last, or its parent.
    Turned {
        going: Going,
        changed: u64,
    },
    FoundNoChildToTakeApart,
    RemovedSourceRow {
        changed: u64,
    },
}

impl Drain {
    /// `going` counts for nothing if the step has been amended so that it has no family.
    pub fn new(step: RunningStep, going: Option<&Going>) -> Self {
        let going = step.compiled().family.as_ref().and(going).cloned();
        Self { going, too_slow: None, goes_whole: false, link: 0, pacer: Pacer::new(1), slow_child: None }
    }

    /// Whether the chunk's next transaction is one of [`run`], and not an ordinary batch.
    pub fn is_under_way(&self) -> bool {
        self.going.is_some() || self.too_slow.is_some()
    }

    /// Whether a batch is of one row, whose family could go in parts.
    pub fn may_begin_for(&self, step: RunningStep, batch: &BatchRange) -> bool {
        step.compiled().family.is_some() && batch.size.rows == 1 && batch.size.is_full && !self.goes_whole
    }

    /// After a transaction for one source row has been given up. Says whether the next may get further.
    pub fn note_overrun(&mut self, step: RunningStep, batch: Option<&BatchRange>) -> bool {
        let Some(link) = self.current_link(step) else {
            let may_begin = self.going.is_none() && self.too_slow.is_none();
            self.too_slow = batch
                .filter(|batch| may_begin && self.may_begin_for(step, batch))
                .and_then(|batch| batch.keys.hi.clone());
            return self.too_slow.is_some();
        };
        let rows = self.next_size(step);
        if rows > 1 {
            self.pacer.note_overrun(rows);
            return true;
        }
        if self.slow_child.is_some() || !self.can_take_child_apart(link) {
            return false;
        }
        self.slow_child = Some(SlowChild::TakeApart);
        true
    }

    fn next_size(&self, step: RunningStep) -> u64 {
        step.most_rows_in_a_batch().min(self.pacer.size())
    }

    /// That of the last going row. Absent if its table has since left the family.
    fn current_member<'a>(&self, step: RunningStep<'a>) -> Option<&'a Member> {
        let family = step.compiled().family.as_ref()?;
        let going = self.going.as_ref()?;
        member(family, going, going.rows.len() - 1)
    }

    fn current_link<'a>(&self, step: RunningStep<'a>) -> Option<&'a Link> {
        self.current_member(step)?.links.get(self.link)
    }

    fn can_take_child_apart(&self, link: &Link) -> bool {
        link.child.is_some() && self.going.as_ref().is_some_and(|going| going.rows.len() < MOST_GOING_ROWS)
    }

    /// Does the next piece of work, in the caller's transaction.
    fn work(
        &self,
        step: RunningStep,
        connection: &mut dyn Connection,
        family: &Family,
        going: &Going,
    ) -> Result<Progress, Fault> {
        let (last, above) = going.rows.split_last().expect("the source row is going");
        let remove = |connection: &mut dyn Connection, removal, rows| {
            family::remove(connection, step.compiled(), step.executor(), removal, &FamilyParams::new(&last.key, rows))
        };
        let Some(link) = self.current_link(step) else {
            let removed = self.current_member(step).map_or(Ok(0), |member| remove(connection, &member.removal, 1))?;
            let changed = if last.is_counted { removed } else { 0 };
            if above.is_empty() {
                return Ok(Progress::RemovedSourceRow { changed });
            }
            return Ok(Progress::Turned { going: Going { rows: above.to_vec(), ..going.clone() }, changed });
        };
        if let (Some(SlowChild::TakeApart), Some(child)) = (self.slow_child, &link.child) {
            let Some(key) = family::first_child(connection, &link.removal, child, &last.key)? else {
                return Ok(Progress::FoundNoChildToTakeApart);
            };
            let mut going = going.clone();
            going.rows.push(GoingRow {
                table: family.members[child.member].table.clone(),
                key,
                is_counted: link.is_counted,
                identity: RowIdentity::default(),
            });
            return Ok(Progress::Turned { going, changed: 0 });
        }
        let rows = self.next_size(step);
        let may_give_up = rows > 1 || (self.slow_child.is_none() && self.can_take_child_apart(link));
        let time_limit = if may_give_up { Some(self.pacer.longest_time(step.hold(connection))) } else { None };
        Ok(match connection.with_time_limit(time_limit, |connection| remove(connection, &link.removal, rows))? {
            0 => Progress::EmptiedLink,
            removed => Progress::RemovedChildren {
                rows: removed.min(rows),
                changed: if link.is_counted { removed } else { 0 },
            },
        })
    }
}

/// Runs the next transaction of a drain that [is under way](Drain::is_under_way).
pub fn run(cursor: &mut ChunkCursor, connection: &mut StepConnection) -> Result<AttemptOutcome, Fault> {
    let step = cursor.step;
    let family = step.compiled().family.as_ref().expect("only a step with a family drains it");
    let position = cursor.drain.going.as_ref().map(|going| &going.position).or(cursor.drain.too_slow.as_ref());
    let keys = cursor.rest().up_to(position.cloned());
    let batch = BatchRange { ends_chunk: keys.hi == cursor.chunk.range.hi, keys, size: BatchSize::full(1) };
    // It is the row that fails, or is skipped, if one of its children does.
    cursor.range = Some(batch.clone());

    let key = skip::row_key(step.compiled(), &batch.keys).expect("the batch ends at its row");
    if cursor.drain.going.is_none() && !family::can_take_apart(connection.sql(), family, &key)? {
        cursor.drain.too_slow = None;
        cursor.drain.goes_whole = true;
        return Ok(AttemptOutcome::Continue);
    }
    cursor.wait_for_earlier_chunks()?;
    let size = cursor.drain.next_size(step);
    let permit = connection.wait_for_permit(size)?;
    cursor.history.start();

    let mut transaction = connection.begin()?;
    let hold = step.context.lock_share.start_hold();
    transaction.verify_keys(&step.compiled().keyed)?;
    let mut claim = match transaction.claim_chunk(cursor.chunk.number)? {
        Claim::Claimed(claim) => claim,
        Claim::Ended => return Ok(AttemptOutcome::End(TaskOutcome::Done)),
        Claim::Locked => return Ok(AttemptOutcome::End(TaskOutcome::LockedElsewhere)),
    };
    if !cursor.is_level_with(&claim) {
        return Ok(AttemptOutcome::Continue);
    }
    let same_rows = same_rows(claim.connection(), family, cursor.drain.going.as_ref())?;
    let mut changed_rows = Vec::new();
    let progress = match &cursor.drain.going {
        Some(going) if same_rows == going.rows.len() => cursor.drain.work(step, claim.connection(), family, going)?,
        Some(going) if same_rows > 0 => {
            Progress::Turned { going: Going { rows: going.rows[..same_rows].to_vec(), ..going.clone() }, changed: 0 }
        }
        _ => match begin(step, claim.connection(), family, &batch, key, &mut changed_rows)? {
            Some(going) => Progress::Turned { going, changed: 0 },
            None => Progress::RemovedSourceRow { changed: 0 },
        },
    };
    let rows = RowCounts { changed: progress.changed(), left_alone: 0 };
    let mut stored = None;
    match (&progress, &cursor.drain.going) {
        (Progress::RemovedSourceRow { .. }, _) => {
            if let Some(saved) = step.saved_rows() {
                saved.remove(claim.connection(), &batch.keys, &changed_rows)?;
            }
            skip::record_changed_rows(&mut claim, &batch.keys, &changed_rows)?;
            let advance = Advance { checkpoint: batch.keys.hi.as_ref(), ends_chunk: batch.ends_chunk, rows };
            claim.advance(advance, &cursor.history)?;
        }
        (Progress::Turned { going, .. }, _) | (_, Some(going)) => {
            let going = stored.insert(with_identities(claim.connection(), family, going)?);
            claim.set_going(going, rows, &cursor.history)?;
        }
        (_, None) => {}
    }
    transaction.renew_key_fingerprint(step.compiled(), batch.keys.hi.as_ref())?;
    transaction.commit()?;

    let held = hold.end();
    step.context.rows.fetch_add(rows.changed, Relaxed);
    cursor.history.clear_faults();
    permit.spend(if let Progress::RemovedChildren { rows, .. } = progress { rows } else { 0 });
    let drain = &mut cursor.drain;
    drain.slow_child = None;
    drain.going.clone_from(&stored);
    match progress {
        Progress::RemovedChildren { rows, .. } => {
            let size = BatchSize { rows: size, is_full: rows == size };
            drain.pacer.observe(size, held, step.hold(connection.sql()));
            drain.pacer.observe_bytes(size, connection.sql().bytes_written());
        }
        Progress::EmptiedLink => {
            drain.link += 1;
            drain.pacer = Pacer::new(1);
        }
        Progress::Turned { .. } => *drain = Drain::new(step, stored.as_ref()),
        Progress::FoundNoChildToTakeApart => drain.slow_child = Some(SlowChild::RemoveWhole),
        Progress::RemovedSourceRow { .. } => return Ok(cursor.note_single_row(&batch.keys, batch.ends_chunk)),
    }
    Ok(AttemptOutcome::Continue)
}

/// The record for the one row of a batch. Absent if the step no longer acts on that row, which is then done with.
/// It is put in `changed_rows` if that is because it has changed since it was saved.
fn begin(
    step: RunningStep,
    connection: &mut dyn Connection,
    family: &Family,
    batch: &BatchRange,
    key: Bound,
    changed_rows: &mut Vec<ChangedRow>,
) -> Result<Option<Going>, Fault> {
    let mut selection = step.rows_in(batch.keys.clone());
    if matches!(selection.source, RowSource::Range) {
        selection.source = RowSource::Keys(vec![key.clone()]);
    }
    let mut is_match = false;
    let selected = selection.select(connection)?;
    selected.for_each_row(connection, &family.match_query, |_| is_match = true)?;
    *changed_rows = selected.left_alone.changed;
    let Some(position) = batch.keys.hi.clone().filter(|_| is_match) else { return Ok(None) };
    let row = GoingRow { table: family.parent.table.clone(), key, is_counted: true, identity: RowIdentity::default() };
    Ok(Some(Going { position, rows: vec![row] }))
}

/// That of the going row at some depth. Absent if its table has since left the family.
fn member<'a>(family: &'a Family, going: &Going, depth: usize) -> Option<&'a Member> {
    if depth == 0 { Some(&family.parent) } else { family.member(&going.rows[depth].table) }
}

/// How many of the going rows, from the source row down, are known to be those that were recorded.
fn same_rows(connection: &mut dyn Connection, family: &Family, going: Option<&Going>) -> Result<usize, Fault> {
    let Some(going) = going else { return Ok(0) };
    for (depth, row) in going.rows.iter().enumerate() {
        if let Some(member) = member(family, going, depth)
            && !family::is_same_row(connection, member, &row.key, &row.identity)?
        {
            return Ok(depth);
        }
    }
    Ok(going.rows.len())
}

fn with_identities(connection: &mut dyn Connection, family: &Family, going: &Going) -> Result<Going, Fault> {
    let mut renewed = going.clone();
    for (depth, row) in renewed.rows.iter_mut().enumerate() {
        if let Some(member) = member(family, going, depth) {
            row.identity = family::identity(connection, member, &row.key)?;
        }
    }
    Ok(renewed)
}

impl Progress {
    fn changed(&self) -> u64 {
        match self {
            Self::RemovedChildren { changed, .. }
            | Self::Turned { changed, .. }
            | Self::RemovedSourceRow { changed } => *changed,
            Self::EmptiedLink | Self::FoundNoChildToTakeApart => 0,
        }
    }
}
