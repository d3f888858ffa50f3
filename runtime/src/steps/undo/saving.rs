//! Saves the changes of one transaction of an `undoable` job, inside that transaction.

use rowmill_compiler::base::value::Value;
use rowmill_compiler::generate::undo::{Capture, CapturedTable, MERGED};
use xxhash_rust::xxh3::xxh3_64;

use super::merge::{Change, merge};
use super::ranges::Ranges;
use crate::base::Fault;
use crate::db::{Connection, Row};
use crate::engine::Engine;
use crate::records::undo::{self, Entries, Pass};

/// Where entries can be taken back apart from each other, so many at most are listed as one batch.
const ENTRIES_IN_A_PART: i64 = 4_096;

/// It lasts from the start of a transaction until its last change.
pub struct ChangeSaver<'a> {
    engine: &'a dyn Engine,
    job: &'a str,
    pass: Pass,
    capture: &'a Capture,
    begun: Vec<i64>,
}

/// Makes what a step needs to save its changes, in the caller's transaction. Says whether that has changed the schema.
pub fn set_up(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    job: &str,
    pass: Pass,
    capture: &Capture,
) -> Result<bool, Fault> {
    for table in &capture.tables {
        if !connection.has_table(&table.logged.log.name)? {
            undo::create_log(engine, connection, job, &table.logged)?;
        }
    }
    engine.install_capture(connection, job, pass.step, capture)
}

impl<'a> ChangeSaver<'a> {
    pub fn begin(
        engine: &'a dyn Engine,
        connection: &mut dyn Connection,
        job: &'a str,
        pass: Pass,
        capture: &'a Capture,
    ) -> Result<Self, Fault> {
        Ok(Self { engine, job, pass, capture, begun: engine.begin_capture(connection, job, pass.step, capture)? })
    }

    /// Lists the transaction's entries as a batch. It holds the locks of its rows by now, so any batch that changes one of them
    /// later is also listed later.
    pub fn end(self, connection: &mut dyn Connection) -> Result<(), Fault> {
        let all = self.engine.end_capture(connection, self.capture, &self.begun)?;
        let mut changed: Vec<_> = self.capture.tables.iter().zip(all).collect();
        changed.retain(|(_, entries)| entries.hi > entries.lo);
        if changed.is_empty() {
            return Ok(());
        }
        let ranges = Ranges::new(0, changed.iter().map(|(table, entries)| (&table.logged, entries)));
        for (table, _) in changed.iter().filter(|(table, _)| table.may_repeat) {
            leave_one_entry_for_each_row(connection, table, &ranges)?;
        }
        for sql in &self.capture.note_broken_references {
            connection.execute(sql, &ranges)?;
        }
        match &changed[..] {
            [(table, entries)] if self.capture.is_divisible => {
                for lo in (entries.lo..entries.hi).step_by(ENTRIES_IN_A_PART as usize) {
                    let part = Entries { lo, hi: entries.hi.min(lo + ENTRIES_IN_A_PART), ..entries.clone() };
                    self.add_batch(connection, vec![(table, part)])?;
                }
                Ok(())
            }
            _ => self.add_batch(connection, changed),
        }
    }

    fn add_batch(&self, connection: &mut dyn Connection, ranges: Vec<(&CapturedTable, Entries)>) -> Result<(), Fault> {
        let mut listed = Vec::new();
        let mut count = 0;
        for (table, mut entries) in ranges {
            let sql = table.logged.count_entries();
            let found = connection.map_rows(&sql, &Ranges::new(0, [(&table.logged, &entries)]), |row| {
                Ok((row.at::<u64>(0)?, row.at(1)?))
            })?;
            // SQLite gives the ids of last entries that have been merged away to the next batch.
            if let [(in_log, Some(last_id))] = found[..] {
                count += in_log;
                entries.hi = last_id;
                listed.push(entries);
            }
        }
        if listed.is_empty() { Ok(()) } else { undo::add_batch(connection, self.job, self.pass, &listed, count) }
    }
}

fn leave_one_entry_for_each_row(
    connection: &mut dyn Connection,
    table: &CapturedTable,
    ranges: &Ranges,
) -> Result<(), Fault> {
    if let Some(query) = table.has_repeats()
        && !connection.exists(&query, ranges)?
    {
        return Ok(());
    }
    let digest = |value: &Value| match value {
        Value::Null => None,
        Value::Int(digest) => Some(*digest as u64),
        text => Some(xxh3_64(text.to_string().as_bytes())),
    };
    let read = |row: Row| Ok(Change { id: row.at(0)?, old: digest(&row.values[1]), new: digest(&row.values[2]) });
    let mut changes = Vec::new();
    connection.in_savepoint(|connection| {
        // A digest is of the values' text, and this setting ends with the savepoint.
        if !connection.has_exact_output()? {
            connection.execute_all(["SET LOCAL extra_float_digits = 3", "SET LOCAL DateStyle = ISO"])?;
        }
        changes = connection.map_rows(&table.digests(), ranges, read)?;
        Ok(false)
    })?;
    let merged: Vec<_> = merge(&changes).into_iter().map(|(id, last)| vec![id.into(), last.into()]).collect();
    if merged.is_empty() {
        return Ok(());
    }
    connection.reset_temp_table(&Capture::merged_table(connection.dialect()))?;
    connection.execute_all([format!("DELETE FROM {MERGED}")])?;
    connection.insert(MERGED, &merged)?;
    connection.analyze(MERGED)?;
    for sql in table.merge() {
        connection.execute(&sql, ranges)?;
    }
    Ok(())
}
