//! Cuts a batch from what is left of a chunk.

use rowmill_compiler::catalog::key::KeyRange;

use crate::base::Fault;
use crate::chunking::{seek, storage};
use crate::context::RunningStep;
use crate::db::Connection;
use crate::pace::BatchSize;
use crate::steps::Preparation;

#[derive(Clone)]
pub struct BatchRange {
    pub keys: KeyRange,
    pub size: BatchSize,
    pub ends_chunk: bool,
}

impl BatchRange {
    /// The first `rows` rows of `rest` that pass a filter. They are counted among the saved keys, if the step has any.
    pub fn cut(
        step: RunningStep,
        connection: &mut dyn Connection,
        rest: KeyRange,
        rows: u64,
        filter: Option<&str>,
    ) -> Result<Self, Fault> {
        let saved = step.saved_rows();
        let keyed = saved.as_ref().map_or(&step.compiled().keyed, |saved| saved.keyed());
        if keyed.key.is_by_storage()
            && let Some(keys) = storage::at_most(&rest, rows)
        {
            let ends_chunk = keys.hi == rest.hi;
            return Ok(Self { keys, size: BatchSize { rows, is_full: !ends_chunk }, ends_chunk });
        }
        if let Some(hi) = seek::nth(connection, keyed, filter, &rest, rows)? {
            let ends_chunk = rest.hi.as_ref() == Some(&hi);
            return Ok(Self { keys: KeyRange { hi: Some(hi), ..rest }, size: BatchSize::full(rows), ends_chunk });
        }
        let size = BatchSize { rows, is_full: false };
        // Rows may be added after the last one between a read and its commit. So a batch that is read beforehand
        // ends at the last row that there is now, and only an empty one ends the chunk.
        if rest.hi.is_none()
            && step.executor().preparation() != Preparation::Nothing
            && let Some(last) = seek::last(connection, keyed, &rest)?
        {
            return Ok(Self { keys: KeyRange { hi: Some(last), ..rest }, size, ends_chunk: false });
        }
        Ok(Self { keys: rest, size, ends_chunk: true })
    }

    /// Adds the range that follows this one.
    pub fn extend(&mut self, next: Self) {
        self.keys.hi = next.keys.hi;
        self.size = BatchSize { rows: self.size.rows + next.size.rows, is_full: next.size.is_full };
        self.ends_chunk = next.ends_chunk;
    }
}
