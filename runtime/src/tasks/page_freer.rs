//! `PRAGMA incremental_vacuum`, in transactions that are paced like batches. Freeing pages twice does no harm, so it keeps
//! no checkpoint.

use rowmill_compiler::generate::IncrementalVacuum;

use crate::base::{Fault, FaultKind};
use crate::context::StepConnection;
use crate::db::{Connection, params};
use crate::pace::{BatchSize, Pacer};

const FIRST_PAGES: u64 = 16;

pub struct PageFreer {
    pages_left: u64,
    pacer: Pacer,
}

impl PageFreer {
    pub fn new(vacuum: IncrementalVacuum) -> Self {
        Self { pages_left: vacuum.pages, pacer: Pacer::new(FIRST_PAGES) }
    }

    /// Frees some pages in one transaction. False if none was left to free.
    pub fn free_more(&mut self, connection: &mut StepConnection) -> Result<bool, Fault> {
        if self.pages_left == 0 {
            return Ok(false);
        }
        let step = connection.step;
        let pages = self.pacer.size().min(self.pages_left);
        let permit = connection.wait_for_permit(pages)?;
        let target = connection.run.hold(step, connection.sql());
        let mut transaction = connection.begin()?;
        let hold = step.lock_share.start_hold();
        transaction.connection().set_time_limit(self.pacer.time_limit(pages, target));
        let freed = match free(transaction.connection(), pages) {
            Err(fault) if fault.kind == FaultKind::TooLong && pages > 1 => {
                self.pacer.note_overrun(pages);
                return Ok(true);
            }
            freed => freed?,
        };
        transaction.connection().set_time_limit(None);
        transaction.commit()?;
        self.pacer.observe(BatchSize::full(pages), hold.end(), target);
        self.pacer.observe_bytes(BatchSize::full(pages), connection.sql().bytes_written());
        permit.spend(freed);
        self.pages_left = if freed < pages { 0 } else { self.pages_left - pages };
        Ok(true)
    }
}

/// Gives the number of pages that it has freed.
fn free(connection: &mut dyn Connection, pages: u64) -> Result<u64, Fault> {
    let before: u64 = connection.value("PRAGMA freelist_count", params![])?;
    connection.execute_all([IncrementalVacuum { pages }.statement()])?;
    Ok(before.saturating_sub(connection.value("PRAGMA freelist_count", params![])?))
}
