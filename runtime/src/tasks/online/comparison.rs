//! Compares a table with its copy, a range of keys at a time and on several connections. The keys of the rows that differ
//! go into the log, so that they are copied again.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{KeyRange, Segment};
use rowmill_compiler::generate::online::RowMapping;

use super::batches::{begin, leave_gap_for_writers, read_time, side_by_side};
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::chunking::seek;
use crate::context::StepConnection;
use crate::db::{Connection, params};
use crate::pace::{BatchSize, Pacer};

const FIRST_ROWS: u64 = 2_048;
/// So many keys go into the log in one transaction.
const LOGGED_AT_ONCE: usize = 10_000;

pub struct Comparison {
    /// The ranges that are left, and that no connection has.
    left: Mutex<Vec<KeyRange>>,
    pacer: Mutex<Pacer>,
    mismatches: AtomicU64,
}

impl Comparison {
    pub fn new() -> Self {
        Self {
            left: Mutex::new(vec![KeyRange::default()]),
            pacer: Mutex::new(Pacer::new(FIRST_ROWS)),
            mismatches: AtomicU64::new(0),
        }
    }

    /// Gives the number of rows that differ. After a fault it carries on where it was.
    pub fn run(&self, connection: &mut StepConnection, mapping: &RowMapping) -> Result<u64, Fault> {
        let is_small = seek::nth(connection.sql(), &mapping.keyed, None, &KeyRange::default(), FIRST_ROWS)?.is_none();
        // Readers that overlap would never let a writer in.
        let workers = if is_small || connection.sql().readers_block_writers() { 1 } else { usize::MAX };
        side_by_side(connection, workers, &|connection| self.compare_ranges(connection, mapping))?;
        if let Some(query) = mapping.strays_query()
            && connection.sql().exists(&query, params![])?
        {
            return Err(FaultKind::Fatal
                .fault("the comparison found rows in the new table that are no copies; start over with --abandon"));
        }
        Ok(self.mismatches.load(Relaxed))
    }

    fn compare_ranges(&self, connection: &mut StepConnection, mapping: &RowMapping) -> Result<(), Fault> {
        loop {
            connection.wait_for_throttles()?;
            let rows = lock(&self.pacer).size();
            let Some(range) = self.take_range(connection.sql(), mapping, rows)? else { return Ok(()) };
            let began = Instant::now();
            match self.compare_range(connection, mapping, &range) {
                Ok(()) => lock(&self.pacer).observe(BatchSize::full(rows), began.elapsed(), read_time(connection)),
                Err(fault) => {
                    lock(&self.left).push(range);
                    if fault.kind != FaultKind::TooLong || rows == 1 {
                        return Err(fault);
                    }
                    lock(&self.pacer).note_overrun(rows);
                }
            }
            leave_gap_for_writers(connection, began.elapsed())?;
        }
    }

    fn take_range(
        &self,
        connection: &mut dyn Connection,
        mapping: &RowMapping,
        rows: u64,
    ) -> Result<Option<KeyRange>, Fault> {
        let mut left = lock(&self.left);
        let Some(whole) = left.last().cloned() else { return Ok(None) };
        let head = seek::head(connection, &mapping.keyed, &whole, rows)?;
        left.pop();
        if head.hi != whole.hi {
            left.push(whole.after(head.hi.clone()));
        }
        Ok(Some(head))
    }

    fn compare_range(
        &self,
        connection: &mut StepConnection,
        mapping: &RowMapping,
        range: &KeyRange,
    ) -> Result<(), Fault> {
        let segments = seek::segments(connection.sql(), &mapping.keyed.key, range)?;
        let mut keys = found_keys(connection.sql(), range, &segments, |segment| mapping.mismatches(segment))?;
        let mismatches = keys.len() as u64;
        // Reading these again shows whether they are orphans.
        keys.extend(found_keys(connection.sql(), range, &segments, |segment| mapping.orphans(segment))?);
        for keys in keys.chunks(LOGGED_AT_ONCE) {
            let mut transaction = begin(connection)?;
            transaction.connection().insert(&mapping.log_columns(), keys)?;
            transaction.commit()?;
        }
        self.mismatches.fetch_add(mismatches, Relaxed);
        Ok(())
    }
}

fn found_keys(
    connection: &mut dyn Connection,
    range: &KeyRange,
    segments: &[Segment],
    queries: impl Fn(&Segment) -> Vec<String>,
) -> Result<Vec<Vec<Value>>, Fault> {
    let mut keys = Vec::new();
    for query in segments.iter().flat_map(queries) {
        keys.extend(connection.with_exact_output(|connection| connection.rows(&query, range))?);
    }
    Ok(keys)
}
