//! Saves the keys that a step picks before its first change, in batches as short as any other.

use std::time::Instant;

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{BatchRows, ChunkedStep, SavedKeys, TempTable};

use super::{Labourer, Shift};
use crate::base::{Fault, FaultKind};
use crate::chunking::{planner, seek};
use crate::db::{Connection, params};
use crate::pace::pacer::Pacer;
use crate::records::steps::{self, StepRecord, StepState};

const SNAPSHOT: &str = "rowmill_snapshot";

pub struct Staging {
    pacer: Pacer,
    /// How many rows of the snapshot have been copied, once it is taken.
    copied: Option<u64>,
    pub is_over: bool,
}

impl Default for Staging {
    fn default() -> Self {
        Self { pacer: Pacer::new(256), copied: None, is_over: false }
    }
}

/// The columns that tell whether a row has changed. A partition's saved rows need none.
pub fn digested(chunked: &ChunkedStep) -> Vec<String> {
    let has_digest = chunked.saved_keys.as_ref().is_some_and(|saved_keys| saved_keys.filter_once.is_some());
    chunked
        .keyed
        .table
        .visible_columns()
        .filter(|column| has_digest && column.generated_from.is_none())
        .map(|column| column.name.clone())
        .collect()
}

fn definitions(chunked: &ChunkedStep) -> String {
    let digest = if chunked.keyed.key.dialect.is_postgres() { "TEXT" } else { "INTEGER" };
    format!(
        "{}, {}, digest {digest}",
        chunked.order().numbered('k', None).definitions(),
        chunked.keyed.row_key.numbered('r', None).definitions()
    )
}

/// The values of a saved row.
fn results(chunked: &ChunkedStep) -> String {
    let dialect = chunked.keyed.key.dialect;
    let columns: Vec<_> = digested(chunked).iter().map(|column| dialect.ident(column)).collect();
    format!(
        "{}, {}, {}",
        chunked.order().columns(""),
        chunked.keyed.row_key.columns(""),
        if columns.is_empty() { "NULL".to_owned() } else { dialect.digest(&columns) }
    )
}

fn snapshot_query(chunked: &ChunkedStep, filter: &str) -> String {
    format!("SELECT {} FROM {} WHERE {filter}", results(chunked), chunked.keyed.table.sql())
}

impl Labourer<'_> {
    fn create_picks(&mut self) -> Result<(), Fault> {
        let track = super::labour::track(self.chunked, self.step);
        let table = &track.table.name;
        self.connection.execute(&format!("DROP TABLE IF EXISTS {table}"), params![])?;
        self.connection.create_step_table(table, &definitions(self.chunked))?;
        let index = format!("CREATE INDEX {table}_order ON {table} ({})", track.key.order_by(""));
        self.connection.execute(&index, params![])?;
        steps::set_digested(self.connection, self.step, &digested(self.chunked))
    }

    /// Saves all the rows that pass a filter, in one statement.
    fn save_all_picks(&mut self, filter: &str) -> Result<(), Fault> {
        let (source, table) = (&self.chunked.keyed.table, steps::picks_table(self.step));
        if self.connection.has_exact_output()? {
            let sql = format!("INSERT INTO {table} {}", snapshot_query(self.chunked, filter));
            return self.connection.execute(&sql, params![]).map(drop);
        }
        // The filter needs the session's output formats, and the digests the exact ones.
        let copy =
            format!("CREATE TEMP TABLE {SNAPSHOT} ON COMMIT DROP AS SELECT * FROM {} WHERE {filter}", source.sql());
        self.connection.execute(&copy, params![])?;
        let sql = format!("INSERT INTO {table} SELECT {} FROM {SNAPSHOT}", results(self.chunked));
        self.connection.exactly(|connection| connection.execute(&sql, params![])).map(drop)
    }

    /// Saves the rows of a range of the source that pass a filter.
    fn save_picks(&mut self, range: &KeyRange, filter: Option<&str>) -> Result<(), Fault> {
        let (keyed, table) = (&self.chunked.keyed, steps::picks_table(self.step));
        let query = keyed.select(&results(self.chunked), filter);
        let segments = seek::segments(self.connection, &keyed.key, range)?;
        segments.iter().try_for_each(|segment| {
            self.connection
                .execute(&format!("INSERT INTO {table} {}", keyed.fill(&query, BatchRows::Range(segment))), range)
                .map(drop)
        })
    }
}

/// How a transaction that saves rows has ended.
#[derive(Clone, Copy, PartialEq)]
enum Saved {
    Some,
    All,
    /// Another host is at it.
    Nothing,
}

impl Shift<'_> {
    /// Saves some more. False if another host is at it.
    pub(super) fn stage(
        &mut self,
        chunked: &ChunkedStep,
        saved_keys: &SavedKeys,
        staging: &mut Staging,
    ) -> Result<bool, Fault> {
        let (id, is_shared, size) = (self.site.id, self.crew.engine.is_shared(), staging.pacer.size());
        // SQLite's snapshot goes to a temporary table first, since one big insert would hold the write lock.
        if let Some(filter) = saved_keys.filter_once.as_ref().filter(|_| !is_shared && staging.copied.is_none()) {
            take_snapshot(self.connection, chunked, filter)?;
        }
        let mut since = Instant::now();
        let saved = self.transact(|shift, standing| {
            since = Instant::now();
            let Some(record) = steps::claim(shift.connection, id)? else { return Ok(Saved::Nothing) };
            if record.state != StepState::Pending || (is_shared && record.is_saved) {
                return Ok(Saved::All);
            }
            let is_first =
                if saved_keys.filter_once.is_some() { staging.copied.is_none() } else { record.staged.is_none() };
            if is_first {
                shift.labourer(chunked).create_picks()?;
            } else {
                shift.verify_keys(chunked, standing)?;
            }
            let saved = match &saved_keys.filter_once {
                Some(filter) if is_shared => {
                    shift.labourer(chunked).save_all_picks(filter)?;
                    steps::set_staged(shift.connection, id, None, true).map(|()| Saved::All)?
                }
                Some(_) => shift.copy_from_snapshot(&record, staging.copied, size)?,
                None => shift.save_groups(chunked, record.staged, size)?,
            };
            shift.bear_witness(chunked, record.ticket)?;
            if saved == Saved::All {
                shift.connection.filled(&steps::picks_table(id))?;
            }
            Ok(saved)
        })?;
        if saved == Saved::Nothing {
            return Ok(false);
        }
        staging.pacer.observe(size, saved == Saved::Some, since.elapsed(), self.hold());
        staging.copied = Some(staging.copied.unwrap_or_default() + size);
        staging.is_over = saved == Saved::All;
        Ok(true)
    }

    /// Copies the next `size` rows of the connection's snapshot.
    fn copy_from_snapshot(&mut self, record: &StepRecord, copied: Option<u64>, size: u64) -> Result<Saved, Fault> {
        let as_stored = |rows: u64| Bound(vec![rows.into()]);
        if copied.is_some_and(|copied| record.staged != Some(as_stored(copied))) {
            return Err(FaultKind::Outdated.fault("some of the saved rows have been lost"));
        }
        let (table, copied) = (steps::picks_table(record.id), copied.unwrap_or_default());
        let sql = format!("INSERT INTO {table} SELECT * FROM {SNAPSHOT} WHERE rowid > :1 ORDER BY rowid LIMIT :2");
        let is_over = self.connection.execute(&sql, params![copied, size])? < size;
        steps::set_staged(self.connection, record.id, Some(&as_stored(copied + size)), is_over)?;
        Ok(if is_over { Saved::All } else { Saved::Some })
    }

    /// Saves the key and the group of the next `size` rows of the source.
    fn save_groups(&mut self, chunked: &ChunkedStep, staged: Option<Bound>, size: u64) -> Result<Saved, Fault> {
        let mut range = KeyRange { lo: staged, hi: None };
        let full = seek::nth(self.connection, &chunked.keyed, None, &range, size)?;
        let is_over = full.is_none();
        range.hi = if is_over { seek::last(self.connection, &chunked.keyed, &range)? } else { full };
        if range.hi.is_some() {
            self.labourer(chunked).save_picks(&range, planner::matches(chunked).as_deref())?;
        }
        steps::set_staged(self.connection, self.site.id, range.hi.or(range.lo).as_ref(), is_over)?;
        Ok(if is_over { Saved::All } else { Saved::Some })
    }
}

fn take_snapshot(connection: &mut dyn Connection, chunked: &ChunkedStep, filter: &str) -> Result<(), Fault> {
    connection.scratch(&TempTable::new(connection.dialect(), SNAPSHOT, &definitions(chunked), ""))?;
    connection.execute(&format!("INSERT INTO {SNAPSHOT} {}", snapshot_query(chunked, filter)), params![]).map(drop)
}
