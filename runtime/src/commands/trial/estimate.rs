//! Samples a step at places across its source, and scales the counts and times up to the whole.

use std::time::Duration;

use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::ChunkedStep;
use rowmill_compiler::job::pacing::OnError;

use super::examples::COMPARED;
use super::sandbox::Bench;
use super::{Sample, Trial};
use crate::base::{Fault, FaultKind};
use crate::chunking::planner::{self, Planner, Shares};
use crate::chunking::seek;
use crate::pace::pacer::Pacer;
use crate::pace::throttle;

const PLACES: usize = 16;
/// A batch that is rolled back writes nothing out. With its commit it was measured to take about this much longer.
const COMMIT_FACTOR: f64 = 1.8;

impl Bench<'_> {
    pub fn chunked(&mut self, chunked: &ChunkedStep) -> Result<Trial, Fault> {
        let keyed = &chunked.keyed;
        let Some(top) = seek::last(self.connection, keyed, &KeyRange::default())? else {
            return Ok(Trial::Untried("its source has no rows yet".to_owned()));
        };
        let cuts = Planner { connection: self.connection, keyed }.auto(
            &top,
            None,
            PLACES as u64,
            Shares::Even { least_rows: 50 },
        )?;
        let ranges = planner::ranges(cuts, Some(top))?;
        let places: Vec<_> = ranges.iter().step_by(ranges.len().div_ceil(PLACES * 2)).collect();
        let weight = ranges.len() as f64 / places.len() as f64;
        let mut sample = Sample { places: places.len(), ..Sample::default() };
        let (mut pacer, mut seconds) = (Pacer::new(1), 0.0);
        for place in &places {
            match self.place(chunked, place, weight, &mut pacer, &mut sample) {
                Ok(share) => seconds += share,
                Err(fault)
                    if matches!(fault.kind, FaultKind::Data | FaultKind::Program)
                        && self.step.pacing.on_error != OnError::Stop
                        && sample.skips.len() + 1 < places.len() =>
                {
                    sample.skips.push(fault.message)
                }
                Err(fault) => return Err(fault),
            }
        }
        // The places that were sampled stand for those with bad rows too.
        let share = places.len() as f64 / (places.len() - sample.skips.len()) as f64;
        let counts = sample.reach.values_mut().flatten();
        counts
            .chain([&mut sample.source_rows, &mut sample.estimated_rows, &mut seconds])
            .for_each(|count| *count *= share);
        let workers = if chunked.pipe().is_some() { self.request.degree(self.step.pacing.degree) } else { 1 };
        let rationed =
            throttle::rate(self.step, &Default::default()).map_or(0.0, |rate| sample.estimated_rows / rate as f64);
        sample.estimated_time = Duration::from_secs_f64((seconds * COMMIT_FACTOR / workers as f64).max(rationed));
        Ok(Trial::Sampled(sample))
    }

    /// Adds one place to the sample, and gives the seconds that the `weight` places which it stands for would take.
    fn place(
        &mut self,
        chunked: &ChunkedStep,
        place: &KeyRange,
        weight: f64,
        pacer: &mut Pacer,
        sample: &mut Sample,
    ) -> Result<f64, Fault> {
        let keyed = &chunked.keyed;
        // A program's time is not the lock's, and each of its samples may be slow.
        let target = if chunked.pipe().is_some() { Duration::from_millis(300) } else { self.hold };
        let rows = seek::count(self.connection, keyed, None, place)?;
        // After an overrun the batch must not grow again, or it would meet the same slow row for ever.
        let mut has_overrun = false;
        let (range, size, (changed, took)) = loop {
            let size = pacer.size().min(rows).max(1);
            let range = seek::head(self.connection, keyed, place, size)?;
            match self.batch(chunked, &range, pacer.limit(size, self.hold), None) {
                Err(fault) if fault.kind == FaultKind::TooLong && size > 1 => {
                    pacer.overran(size);
                    has_overrun = true;
                }
                result => {
                    let result = result?;
                    pacer.observe(size, true, result.1, target);
                    if has_overrun || pacer.size() < size * 4 || size >= rows {
                        break (range, size, result);
                    }
                }
            }
        };
        let scale = weight * rows as f64 / size as f64;
        (sample.rows_read, sample.rows_changed) = (sample.rows_read + size, sample.rows_changed + changed);
        sample.source_rows += weight * rows as f64;
        sample.estimated_rows += changed as f64 * scale;
        // Watching slows the batch down, so it is done apart and on fewer rows.
        let watched = size.div_ceil(4).max(size.min(COMPARED));
        let range = seek::head(self.connection, keyed, &range, watched)?;
        match self.batch(
            chunked,
            &range,
            pacer.limit(watched, self.hold),
            Some((sample, scale * size as f64 / watched as f64)),
        ) {
            Err(fault) if fault.kind != FaultKind::TooLong => Err(fault),
            _ => Ok(took.as_secs_f64() * scale),
        }
    }
}
