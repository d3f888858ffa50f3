//! Saves a step's changes with temporary triggers, which no other connection has.

use rowmill_compiler::generate::undo::{Capture, Undo};

use super::Sqlite;
use super::archive::Archive;
use super::files;
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, Setup, params};
use crate::engine::{HeldTriggers, KeptCopies, NeededCopies, UndoSupport};
use crate::records::undo::{Entries, SavedBatch};
use crate::records::{StepId, steps};

fn last_entries(connection: &mut dyn Connection, capture: &Capture) -> Result<Vec<i64>, Fault> {
    let queries =
        capture.tables.iter().map(|table| format!("SELECT coalesce(max(id), 0) FROM {}", table.logged.log.name));
    queries.map(|query| connection.value(&query, params![])).collect()
}

impl UndoSupport for Sqlite {
    fn attach_capture(&self, connection: &mut dyn Connection, capture: &Capture) -> Result<(), Fault> {
        connection.execute_all(capture.tables.iter().flat_map(|table| table.temporary_triggers()))
    }

    fn begin_capture(
        &self,
        connection: &mut dyn Connection,
        _job: &str,
        _step: StepId,
        capture: &Capture,
    ) -> Result<Vec<i64>, Fault> {
        last_entries(connection, capture)
    }

    fn end_capture(
        &self,
        connection: &mut dyn Connection,
        capture: &Capture,
        begun: &[i64],
    ) -> Result<Vec<Entries>, Fault> {
        let ranges = begun.iter().zip(last_entries(connection, capture)?);
        let entries = capture.tables.iter().zip(ranges);
        Ok(entries.map(|(table, (lo, hi))| Entries { log: table.logged.log.name.clone(), lo: *lo, hi }).collect())
    }

    /// The connection was opened with its triggers off, and so with those of any online change.
    fn hold_triggers_off(&self, connection: &mut dyn Connection, undo: &Undo) -> Result<HeldTriggers, Fault> {
        let sql = "SELECT tbl_name FROM sqlite_master WHERE type = 'trigger' AND name GLOB 'rowmill_*'";
        for name in connection.column::<String>(sql, params![])? {
            if undo.tables.iter().any(|logged| logged.table.name.eq_ignore_ascii_case(&name)) {
                return Err(FaultKind::Fatal.fault(format!(
                    "another job is changing `{name}` online, and would miss the rows that go back; finish that job, or give it \
                     up with `rowmill forget --force`"
                )));
            }
        }
        connection.execute_all(&undo.upkeep)?;
        Ok(HeldTriggers::default())
    }

    fn remove_copies(
        &self,
        connection: &mut dyn Connection,
        batch: &SavedBatch,
        needed: NeededCopies,
    ) -> Result<KeptCopies, Fault> {
        let Some(listed) = &batch.copies else { return Ok(KeptCopies::default()) };
        let path = files::resolve(&steps::load(connection, batch.step)?.archive.unwrap_or_default(), self.path());
        let mut archive =
            Archive::new("", &path, self.path(), &Setup::default(), self.hook.clone()).under_source_lock();
        let kept = archive.remove_copies(batch, listed, |columns| needed(connection, columns));
        kept.map_err(|fault| archive.explain(fault))
    }
}
