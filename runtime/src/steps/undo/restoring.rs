//! Puts the entries of one saved batch back, but for those that must be left.
//!
//! They are first tried all at once. If that fails, queries find those that are to blame, and the rest are tried again. Only
//! what no query can foresee, such as a unique key, is found by trying ever fewer entries.

use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::undo::{ConflictCheck, LoggedTable, Undo};

use super::ranges::Ranges;
use crate::base::{Fault, FaultKind};
use crate::db::{Connection, params};
use crate::engine::HeldTriggers;
use crate::records::undo::{Entries, SavedBatch};
use crate::steps::{ChangedRow, route};

/// Some entries of one log.
#[derive(Clone)]
struct Part<'a> {
    logged: &'a LoggedTable,
    entries: Entries,
}

/// A part with one entry, which could not be put back.
struct FailedEntry<'a> {
    part: Part<'a>,
    reason: String,
}

pub struct Restorer<'a> {
    undo: &'a Undo,
    position: i64,
    parts: Vec<Part<'a>>,
}

impl<'a> Restorer<'a> {
    pub fn new(undo: &'a Undo, batch: &SavedBatch) -> Result<Self, Fault> {
        let part = |entries: &Entries| {
            let logged = undo.tables.iter().find(|logged| logged.log.name == entries.log);
            let logged =
                logged.ok_or_else(|| FaultKind::Fatal.fault("the job has saved more since this command began"))?;
            Ok(Part { logged, entries: entries.clone() })
        };
        Ok(Self {
            undo,
            position: batch.position,
            parts: batch.entries.iter().map(part).collect::<Result<_, Fault>>()?,
        })
    }

    /// Gives the number of entries that it has put back and removed, and the rows of those that it has left.
    pub fn restore(
        &self,
        connection: &mut dyn Connection,
        triggers: &HeldTriggers,
    ) -> Result<(u64, Vec<ChangedRow>), Fault> {
        let ranges = self.ranges(&self.parts);
        for part in &self.parts {
            connection.execute(&part.logged.take_up_left(), &ranges)?;
        }
        let checks: Vec<_> = self
            .undo
            .checks
            .iter()
            .filter(|check| self.parts.iter().any(|part| part.logged.number == check.log))
            .cloned()
            .collect();
        for check in &checks {
            if let Some(lock) = &check.lock_rows {
                let logged = &self.undo.tables[check.log - 1];
                route::along_entries(connection, logged, &ranges, |connection| {
                    connection.in_each_shard(|connection| connection.execute(lock, &ranges))
                })?;
            }
            if let Some(lock) = check.lock_parents.as_ref().filter(|_| triggers.has_keys_off) {
                connection.execute(lock, &ranges)?;
            }
        }
        let changed_rows: Vec<_> = self.parts.iter().map(|part| part.logged.changed_rows()).collect();
        // Each round leaves at least one more entry.
        loop {
            while self.leave(connection, &checks)? > 0 {}
            if self.attempt(connection, &self.parts)?.is_none() {
                break;
            }
            if self.leave(connection, &changed_rows)? == 0 && self.restore_in_parts(connection)? {
                break;
            }
        }
        let mut restored = 0;
        let mut left = Vec::new();
        for part in &self.parts {
            restored += connection.execute(&part.logged.delete_entries(), &ranges)?;
            left.extend(self.left_rows(connection, part.logged, &ranges)?);
        }
        Ok((restored, left))
    }

    fn ranges(&self, parts: &[Part]) -> Ranges {
        Ranges::new(self.position, parts.iter().map(|part| (part.logged, &part.entries)))
    }

    /// Gives the number of entries that some checks have left.
    fn leave(&self, connection: &mut dyn Connection, checks: &[ConflictCheck]) -> Result<u64, Fault> {
        let ranges = self.ranges(&self.parts);
        let mut left = 0;
        for check in checks {
            let mut ids = check.query.clone();
            // Citus sends an update of a local table to another node if it reads a reference table.
            if connection.cluster()?.is_some() {
                let found: Vec<String> = connection.column(&ids, &ranges)?;
                if found.is_empty() {
                    continue;
                }
                ids = found.join(", ");
            }
            left += connection.execute(&check.leave(&self.undo.tables, &ids), &ranges)?;
        }
        Ok(left)
    }

    fn count(&self, connection: &mut dyn Connection, parts: &[Part]) -> Result<u64, Fault> {
        let ranges = self.ranges(parts);
        parts.iter().map(|part| connection.value::<u64>(&part.logged.count_entries(), &ranges)).sum()
    }

    /// Puts back all the entries of some parts, or else none and says why.
    fn attempt(&self, connection: &mut dyn Connection, parts: &[Part]) -> Result<Option<String>, Fault> {
        let wanted = self.count(connection, parts)?;
        if wanted == 0 {
            return Ok(None);
        }
        let ranges = self.ranges(parts);
        let tables: Vec<_> = parts.iter().map(|part| part.logged).collect();
        let result = connection.in_savepoint(|connection| {
            let mut changed = 0;
            if connection.server_session().is_some() && Undo::takes_one_query(&tables) {
                changed = connection.value(&Undo::as_one_query(&tables), &ranges)?;
            } else {
                for (logged, sql) in Undo::statements(&tables) {
                    changed += route::along_entries(connection, logged, &ranges, |connection| {
                        connection.execute(&sql, &ranges)
                    })?;
                }
            }
            Ok(changed == wanted)
        });
        match result {
            Ok(true) => Ok(None),
            Ok(false) => Ok(Some("the row is not as the job left it".to_owned())),
            Err(fault) if fault.kind == FaultKind::Data => Ok(Some(fault.message)),
            Err(fault) => Err(fault),
        }
    }

    /// Tries the entries in ever smaller parts, last first, and those that fail again for as long as others go through. If any
    /// is left in the end, it takes the rest back too, since they may depend on that one, and gives false.
    fn restore_in_parts(&self, connection: &mut dyn Connection) -> Result<bool, Fault> {
        let mut failed = Vec::new();
        let is_restored = connection.in_savepoint(|connection| {
            failed = self.find_failures(connection, self.parts.clone())?;
            loop {
                let before = failed.len();
                // What failed first is now tried last.
                failed = self
                    .find_failures(connection, failed.iter().map(|entry: &FailedEntry| entry.part.clone()).collect())?;
                if failed.len() == before {
                    return Ok(failed.is_empty());
                }
            }
        })?;
        for FailedEntry { part, reason } in failed {
            connection.execute(&part.logged.leave_entry(), params![part.entries.hi, self.position, reason])?;
        }
        Ok(is_restored)
    }

    /// Puts back what it can of some parts, starting with the last.
    fn find_failures(
        &self,
        connection: &mut dyn Connection,
        mut parts: Vec<Part<'a>>,
    ) -> Result<Vec<FailedEntry<'a>>, Fault> {
        let mut failed = Vec::new();
        while let Some(part) = parts.pop() {
            let Some(reason) = self.attempt(connection, std::slice::from_ref(&part))? else { continue };
            let Entries { lo, hi, .. } = part.entries;
            if hi - lo == 1 {
                failed.push(FailedEntry { part, reason });
                continue;
            }
            let middle = lo.midpoint(hi);
            for (lo, hi) in [(lo, middle), (middle, hi)] {
                parts.push(Part { entries: Entries { lo, hi, ..part.entries.clone() }, ..part });
            }
        }
        Ok(failed)
    }

    fn left_rows(
        &self,
        connection: &mut dyn Connection,
        logged: &LoggedTable,
        ranges: &Ranges,
    ) -> Result<Vec<ChangedRow>, Fault> {
        let rows = connection.with_exact_output(|connection| connection.rows(&logged.left_entries(), ranges))?;
        let left = rows.into_iter().map(|mut row| {
            let row_key = Bound(row.split_off(1));
            let error = format!("`{}`: {}", logged.table.sql(), row[0].text().unwrap_or_default());
            ChangedRow { position: Bound(vec![self.position.into()]), row_key, error }
        });
        Ok(left.collect())
    }
}
