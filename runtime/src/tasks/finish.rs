//! What comes between a step's waves, and after the last: its gate, a retry of skipped rows, and its merge.

use rowmill_compiler::generate::ChunkedStep;

use super::{Attempt, Cursor, Shift};
use crate::base::{Event, Fault, FaultKind};
use crate::records::skips::{self, Skip};
use crate::records::{chunks, erasure, steps, steps::StepState};
use crate::schedule::scheduler::Report;

impl Shift<'_> {
    pub(super) fn gate(&mut self, wave: usize, cursor: &mut Cursor) -> Attempt {
        let id = self.site.id;
        // Another host may have asked already.
        let is_due = steps::load(self.connection, id)?.gated < wave;
        if let Some(gate) = self.step.gate.as_ref().filter(|_| is_due) {
            self.verify_progress()?;
            self.ask(gate, &format!("after wave {wave}, the gate"), cursor)?;
            self.transact(|shift, _| steps::pass_gate(shift.connection, id, wave))?;
            self.crew.tell(Event::GatePassed { step: self.step.name.clone(), wave });
        }
        Ok(Some(Report::Done))
    }

    pub(super) fn finish(&mut self, cursor: &mut Cursor) -> Attempt {
        let (id, plan, chunked) = (self.site.id, self.plan()?, self.step.chunked());
        if let Some(chunked) = chunked.filter(|_| self.crew.request.options.retry_skipped) {
            let skips = match &mut cursor.mending {
                Some(skips) => skips,
                empty => empty.insert(
                    skips::of_step(self.connection, id)?.into_iter().filter(|skip| !skip.is_chunk).rev().collect(),
                ),
            };
            if let Some(skip) = skips.last() {
                self.mend(chunked, skip)?;
                skips.pop();
                return Ok(None);
            }
            self.step.gate.iter().try_for_each(|gate| self.ask(gate, "after the retry, the gate", cursor))?;
        }
        let report = match chunked {
            None => Report::Done,
            Some(chunked) => self.transact(|shift, _| {
                let Some(record) = steps::claim(shift.connection, id)? else { return Ok(Report::Taken) };
                if record.state == StepState::Done {
                    return Ok(Report::Done);
                }
                let is_held = skips::count(shift.connection, id, record.accepted)? > 0;
                shift.connection.settle_move(id, record.ticket, !is_held)?;
                if is_held {
                    return Ok(Report::Held);
                }
                let merged = shift.labourer(chunked).merge()?;
                chunks::add_rows(shift.connection, id, plan.chunks.len(), merged)?;
                erasure::of_step(shift.connection, id, chunked.order())?;
                steps::finish(shift.connection, id).map(|()| Report::Done)
            })?,
        };
        if matches!(report, Report::Done) {
            let (rows, left_alone) = chunks::totals(self.connection, id)?;
            let rows = (chunked.is_some() || rows > 0).then_some(rows);
            self.crew.tell(Event::StepDone {
                step: self.step.name.clone(),
                rows,
                left_alone,
                seconds: plan.since.elapsed().as_secs_f64(),
            });
        }
        Ok(Some(report))
    }

    /// Runs a skipped row, and removes its record in the same transaction. If it fails again it stays skipped.
    fn mend(&mut self, chunked: &ChunkedStep, skip: &Skip) -> Result<(), Fault> {
        let (id, is_shared) = (self.site.id, self.crew.engine.is_shared());
        self.wait_for_throttles(0)?;
        let mended = self.labourer(chunked).prepare(&skip.range, is_shared, &mut 0).and_then(|load| {
            self.transact(|shift, standing| {
                let (rows, _) = if skips::remove(shift.connection, id, skip.id)? {
                    shift.apply(chunked, standing, &skip.range, &load, None)?
                } else {
                    (0, 0)
                };
                chunks::add_rows(shift.connection, id, skip.chunk, rows)
            })
        });
        match mended {
            Err(fault) if matches!(fault.kind, FaultKind::Data | FaultKind::Program) => {
                self.transact(|shift, _| skips::set_error(shift.connection, id, skip.id, &fault.message))?;
                self.crew.tell(Event::Skipped {
                    step: self.step.name.clone(),
                    key: skip.key.text().unwrap_or_else(|| skip.key.to_string()),
                    error: fault.message,
                });
                Ok(())
            }
            other => other,
        }
    }
}
