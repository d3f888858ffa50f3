//! Chooses between the two forms of a step, of which one saves its result first. That suits an aggregate with many groups,
//! whose merge would hold the write lock for long, and an `UPDATE` whose batches would each read most of the table. A run
//! keeps the form that it has recorded.

use rowmill_compiler::Program;
use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::{ChunkAction, ChunkedStep};
use rowmill_compiler::program::StepBody;

use crate::base::Fault;
use crate::chunking::seek;
use crate::db::{Connection, Setup, params};
use crate::engine::Engine;
use crate::records::steps::{StepKind, StepRecord};
use crate::steps::{SAVED_BY_REWRITE, stored_types};

const SAMPLED_ROWS: u64 = 20_000;
const MANY_GROUPS: u64 = SAMPLED_ROWS / 4;

/// `records` has that of each step, or is empty for a new run.
pub fn choose(engine: &dyn Engine, setup: &Setup, program: &mut Program, records: &[StepRecord]) {
    for (index, step) in program.steps.iter_mut().enumerate() {
        let StepBody::Chunked(chunked) = &mut step.body else { continue };
        let Some(saving_form) = &chunked.other_form else { continue };
        let is_aggregate = matches!(chunked.action, ChunkAction::Aggregate(_));
        let saves_result = match records.get(index).filter(|record| record.kind != StepKind::Unknown) {
            Some(record) if record.key_order.is_some() => {
                // The first form may save the rows of a rewritten filter.
                record.types.get(SAVED_BY_REWRITE) == stored_types(saving_form).get(SAVED_BY_REWRITE)
            }
            Some(record) if is_aggregate => record.kind != StepKind::Aggregate,
            // The sample fails if an earlier step is yet to make the source. Any other error is met again by the run.
            _ => {
                engine.exists()
                    && engine.connect(setup).and_then(|mut own| is_saving_quicker(&mut *own, chunked)).unwrap_or(false)
            }
        };
        if saves_result {
            chunked.take_other_form();
        }
    }
}

fn is_saving_quicker(connection: &mut dyn Connection, chunked: &ChunkedStep) -> Result<bool, Fault> {
    match chunked.other_form.as_ref().and_then(|saved| saved.suits_if.as_ref()) {
        Some(query) => connection.exists(query, params![]),
        None => has_many_groups(connection, chunked),
    }
}

fn has_many_groups(connection: &mut dyn Connection, chunked: &ChunkedStep) -> Result<bool, Fault> {
    let ChunkAction::Aggregate(aggregate) = &chunked.action else { return Ok(false) };
    // One long read would keep the application out too.
    if connection.readers_block_writers() || chunked.batch.is_some() {
        return Ok(false);
    }
    let Some(hi) = seek::nth(connection, &chunked.keyed, None, &KeyRange::default(), SAMPLED_ROWS)? else {
        return Ok(false);
    };
    let sample = KeyRange::new(None, Some(hi));
    let mut groups = 0;
    for query in seek::statements(connection, &chunked.keyed, &aggregate.partial, &sample)? {
        connection.for_each_row(&query, &sample, |_| groups += 1)?;
    }
    Ok(groups > MANY_GROUPS)
}
