//! Takes a chunk from its checkpoint to its end, one batch at a time.
//!
//! Every batch is one transaction, which claims the chunk, does the work and moves the checkpoint. What comes before
//! that depends on the database, so there are two protocols: [`single_writer`] for SQLite, and
//! [`many_writers`] for PostgreSQL. In both, any return before the commit rolls the transaction back.

mod cursor;
pub mod drain;
mod many_writers;
pub mod match_search;
mod prepared;
mod range;
mod read_in_parts;
mod single_writer;
pub mod skip;
pub mod sweep;

pub use self::cursor::ChunkCursor;
use self::many_writers::ManyWriters;
pub use self::prepared::apply;
use self::single_writer::SingleWriter;
use crate::base::Fault;
use crate::context::{AttemptOutcome, StepConnection};
use crate::engine::Writers;

/// It belongs to one worker on one chunk.
pub trait BatchProtocol<'a> {
    /// Runs the batch that follows the cursor's checkpoint.
    fn run_batch(
        &mut self,
        cursor: &mut ChunkCursor<'a>,
        connection: &mut StepConnection<'a>,
    ) -> Result<AttemptOutcome, Fault>;

    /// After a fault, drops whatever the next attempt cannot use.
    fn discard(&mut self, _fault: &Fault) {}
}

pub fn protocol<'a>(writers: Writers<'a>) -> Box<dyn BatchProtocol<'a> + 'a> {
    match writers {
        Writers::Single => Box::new(SingleWriter::default()),
        Writers::Many(database) => Box::new(ManyWriters { database }),
    }
}
