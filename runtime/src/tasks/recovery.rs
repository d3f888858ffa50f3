//! What a worker does about a fault: wait, halve, retry, skip or fail.

use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::job::pacing::OnError;

use super::{Cursor, Worker};
use crate::base::mutex::lock;
use crate::base::{Event, Failure, Fault, FaultKind};
use crate::pace::pacer;
use crate::records;
use crate::records::chunks::{self, ChunkRecord, ChunkState};
use crate::records::skips::Skip;
use crate::schedule::scheduler::{Duty, Order, Report};

/// As long as SQLite's stock busy timeout. A lock that is held for longer uses up one retry.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// The faults since the last attempt that got somewhere.
#[derive(Default)]
struct Streak {
    retries: u32,
    stale: u32,
    busy_since: Option<Instant>,
}

impl<'a> Worker<'a> {
    pub(super) fn carry_out(&mut self, order: Order) -> Result<Report, Box<Failure>> {
        let mut cursor =
            Cursor { reached: self.chunk(order).and_then(|chunk| chunk.reached.clone()), ..Cursor::default() };
        let mut streak = Streak::default();
        loop {
            let began = Instant::now();
            let fault = match self.crew.go_on().and_then(|()| self.shift(order)?.attempt(order.duty, &mut cursor)) {
                Ok(Some(report)) => return Ok(report),
                Ok(None) => {
                    streak = Streak::default();
                    continue;
                }
                Err(fault) => fault,
            };
            let fault = match fault.kind {
                FaultKind::Fatal | FaultKind::Data => match self.shift(order) {
                    Ok(mut shift) => shift.cause_of(fault),
                    Err(_) => fault,
                },
                _ => fault,
            };
            match self.recover(order, fault, began, &mut cursor, &mut streak) {
                Ok(()) => {}
                Err(fault) if fault.kind == FaultKind::Stopped => return Ok(Report::Halted),
                Err(fault) if fault.kind == FaultKind::Outdated => return Ok(Report::Outdated),
                Err(fault) => return Err(Box::new(self.give_up(order, fault, cursor))),
            }
        }
    }

    fn chunk(&self, order: Order) -> Option<&'a ChunkRecord> {
        let Duty::Chunk(chunk) = order.duty else { return None };
        self.crew.sites[order.step].plan.get()?.chunks.get(chunk)
    }

    /// Readies the next attempt, or hands the fault back if there is to be none.
    fn recover(
        &mut self,
        order: Order,
        fault: Fault,
        began: Instant,
        cursor: &mut Cursor,
        streak: &mut Streak,
    ) -> Result<(), Fault> {
        let crew = self.crew;
        let step = &crew.program.steps[order.step];
        let size = cursor.cut.as_ref().map_or(1, |cut| cut.size);
        let is_lock = matches!(fault.kind, FaultKind::Waiting | FaultKind::Busy);
        if !is_lock || crew.engine.is_shared() {
            cursor.load = None;
        }
        let skips_rows = matches!(step.pacing.on_error, OnError::SkipRows(_)) && cursor.cut.is_some();
        match fault.kind {
            FaultKind::Stopped | FaultKind::Fatal | FaultKind::Outdated => return Err(fault),
            FaultKind::Waiting => crew.set_wait(Some((fault.message, false))),
            FaultKind::Busy if streak.busy_since.get_or_insert(began).elapsed() < LOCK_PATIENCE => {
                crew.set_wait(Some(("a lock that another connection holds".to_owned(), false)));
                crew.sleep(Duration::from_millis(if crew.engine.is_shared() { 750 } else { 1 }))?;
            }
            FaultKind::TooLong if size > 1 => {
                let site = &crew.sites[order.step];
                [&site.reads, &site.writes].into_iter().for_each(|pacer| lock(pacer).overran(size));
            }
            FaultKind::Stale => {
                cursor.ceiling = Some(size.div_ceil(2));
                streak.stale += 1;
                crew.set_wait(
                    (size == 1 && streak.stale > 3)
                        .then(|| ("a row to stay unchanged while the program has it".to_owned(), false)),
                );
            }
            FaultKind::Data | FaultKind::Program if skips_rows && size > 1 => cursor.ceiling = Some(size.div_ceil(2)),
            FaultKind::Busy | FaultKind::Transient | FaultKind::Program if streak.retries < step.pacing.retry.times => {
                self.back_off(order, fault, cursor, streak)?
            }
            FaultKind::Busy | FaultKind::Transient => {
                let retries = format!("{fault}, after {} retries", streak.retries);
                return Err(if streak.retries > 0 { fault.kind.fault(retries) } else { fault });
            }
            FaultKind::Data | FaultKind::Program | FaultKind::TooLong => {
                let skip = self
                    .chunk(order)
                    .zip(step.chunked())
                    .and_then(|(chunk, chunked)| skip(chunked, step.pacing.on_error, chunk, cursor, &fault));
                cursor.skipping = Some(skip.filter(|_| cursor.skipping.is_none()).ok_or(fault)?);
            }
        }
        Ok(())
    }

    fn back_off(&mut self, order: Order, fault: Fault, cursor: &mut Cursor, streak: &mut Streak) -> Result<(), Fault> {
        let step = &self.crew.program.steps[order.step];
        (streak.retries, streak.busy_since) = (streak.retries + 1, None);
        let delay = pacer::backoff(step.pacing.retry, streak.retries);
        let chunk = self.chunk(order).filter(|_| step.chunked().is_some()).map(|chunk| chunk.number);
        self.crew.tell(Event::Retry {
            step: Some(step.name.clone()),
            chunk,
            error: fault.message.clone(),
            attempt: streak.retries,
            delay_seconds: delay.as_secs_f64(),
        });
        self.crew
            .set_wait(Some((format!("a retry after: {}", fault.message.lines().next().unwrap_or_default()), false)));
        cursor.advance.faults += 1;
        // The lines after the first are a program's own, and may quote rows that are about to be erased.
        cursor.advance.error = fault.message.lines().next().map(str::to_owned);
        // What was saved in the connection's temporary tables goes with it.
        (self.connection, cursor.staging) = (None, Default::default());
        self.crew.sleep(delay)?;
        self.crew.set_wait(None);
        Ok(())
    }

    fn give_up(&mut self, order: Order, fault: Fault, mut cursor: Cursor) -> Failure {
        let (step, id) = (&self.crew.program.steps[order.step], self.crew.sites[order.step].id);
        let chunk = self.chunk(order);
        self.crew.halt();
        if let Some(chunk) = chunk {
            cursor.advance.faults += 1;
            cursor.advance.error = Some(fault.message.clone());
            // If the database takes no more writes, the checkpoint is right without this.
            let _ = self.shift(order).and_then(|mut shift| {
                shift.transact(|shift, standing| {
                    let is_open =
                        chunks::claim(shift.connection, id, chunk.number)?.is_some_and(|(state, _)| !state.has_ended());
                    let _ = shift.connection.settle_move(id, standing.ticket, false);
                    if is_open {
                        chunks::advance(shift.connection, id, chunk.number, None, ChunkState::Failed, &cursor.advance)
                    } else {
                        Ok(())
                    }
                })
            });
        }
        let batch = chunk.filter(|_| step.chunked().is_some()).map(|chunk| crate::base::FailedBatch {
            chunk: chunk.number,
            range: cursor.cut.as_ref().map_or_else(|| cursor.rest(chunk), |cut| cut.range.clone()),
        });
        Failure { step: step.name.clone(), batch, fault: Fault { rows: cursor.rows.map(Box::new), ..fault } }
    }
}

/// What `on error` sets aside, if anything.
fn skip(chunked: &ChunkedStep, policy: OnError, chunk: &ChunkRecord, cursor: &Cursor, fault: &Fault) -> Option<Skip> {
    let (is_chunk, range, key) = match (policy, &cursor.cut) {
        (OnError::SkipChunk, _) => {
            (true, cursor.rest(chunk), format!("chunk {}: {}", chunk.number, cursor.rest(chunk)).into())
        }
        (OnError::SkipRows(_), Some(cut)) if cut.is_full => {
            (false, cut.range.clone(), records::shown(row_key(chunked, &cut.range).as_ref()))
        }
        _ => return None,
    };
    Some(Skip { id: 0, chunk: chunk.number, is_chunk, range, key, error: fault.message.clone() })
}

/// The key of the one row in a range, without the columns of `by`; or a pipe's group.
fn row_key(chunked: &ChunkedStep, range: &KeyRange) -> Option<Bound> {
    let place = range.hi.as_ref()?;
    let value = |name: &str| chunked.order().names().position(|part| part == name).map(|part| place.0[part].clone());
    Some(chunked.keyed.row_key.names().map(value).collect::<Option<_>>().map_or(place.clone(), Bound))
}
