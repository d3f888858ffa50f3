//! Saves the keys that a step picks before its first change, in batches as short as any other.

use std::time::Instant;

use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{Rows, Scratch};
use rowmill_compiler::program::{Pass, Picks};

use super::{Labourer, Shift};
use crate::engine::{Connection, params};
use crate::pacer::Pacer;
use crate::records::steps::{self, StepRecord, StepState};
use crate::{Fault, FaultKind, planner, seek};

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
pub fn digested(pass: &Pass) -> Vec<String> {
    let has_digest = pass.picks.as_ref().is_some_and(|picks| picks.filter_once.is_some());
    pass.route
        .table
        .visible_columns()
        .filter(|column| has_digest && column.generated_from.is_none())
        .map(|column| column.name.clone())
        .collect()
}

fn definitions(pass: &Pass) -> String {
    let digest = if pass.route.key.dialect.is_postgres() { "TEXT" } else { "INTEGER" };
    format!(
        "{}, {}, digest {digest}",
        pass.order().numbered('k', None).definitions(),
        pass.route.row_key.numbered('r', None).definitions()
    )
}

/// The values of a saved row.
fn results(pass: &Pass) -> String {
    let dialect = pass.route.key.dialect;
    let columns: Vec<_> = digested(pass).iter().map(|column| dialect.ident(column)).collect();
    format!(
        "{}, {}, {}",
        pass.order().columns(""),
        pass.route.row_key.columns(""),
        if columns.is_empty() { "NULL".to_owned() } else { dialect.digest(&columns) }
    )
}

fn snapshot_query(pass: &Pass, filter: &str) -> String {
    format!("SELECT {} FROM {} WHERE {filter}", results(pass), pass.route.table.sql())
}

impl Labourer<'_> {
    fn create_picks(&mut self) -> Result<(), Fault> {
        let track = super::labour::track(self.pass, self.step);
        let table = &track.table.name;
        self.connection.execute(&format!("DROP TABLE IF EXISTS {table}"), params![])?;
        self.connection.create_step_table(table, &definitions(self.pass))?;
        let index = format!("CREATE INDEX {table}_order ON {table} ({})", track.key.order_by(""));
        self.connection.execute(&index, params![])?;
        steps::set_digested(self.connection, self.step, &digested(self.pass))
    }

    /// Saves all the rows that pass a filter, in one statement.
    fn save_all_picks(&mut self, filter: &str) -> Result<(), Fault> {
        let (source, table) = (&self.pass.route.table, steps::picks_table(self.step));
        if self.connection.has_exact_output()? {
            let sql = format!("INSERT INTO {table} {}", snapshot_query(self.pass, filter));
            return self.connection.execute(&sql, params![]).map(drop);
        }
        // The filter needs the session's output formats, and the digests the exact ones.
        let copy =
            format!("CREATE TEMP TABLE {SNAPSHOT} ON COMMIT DROP AS SELECT * FROM {} WHERE {filter}", source.sql());
        self.connection.execute(&copy, params![])?;
        let sql = format!("INSERT INTO {table} SELECT {} FROM {SNAPSHOT}", results(self.pass));
        self.connection.exactly(|connection| connection.execute(&sql, params![])).map(drop)
    }

    /// Saves the rows of a range of the source that pass a filter.
    fn save_picks(&mut self, range: &KeyRange, filter: Option<&str>) -> Result<(), Fault> {
        let (route, table) = (&self.pass.route, steps::picks_table(self.step));
        let query = route.select(&results(self.pass), filter);
        let segments = seek::segments(self.connection, &route.key, range)?;
        segments.iter().try_for_each(|segment| {
            self.connection
                .execute(&format!("INSERT INTO {table} {}", route.fill(&query, Rows::Range(segment))), range)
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
    pub(super) fn stage(&mut self, pass: &Pass, picks: &Picks, staging: &mut Staging) -> Result<bool, Fault> {
        let (id, is_shared, size) = (self.site.id, self.crew.engine.is_shared(), staging.pacer.size());
        // SQLite's snapshot goes to a temporary table first, since one big insert would hold the write lock.
        if let Some(filter) = picks.filter_once.as_ref().filter(|_| !is_shared && staging.copied.is_none()) {
            take_snapshot(self.connection, pass, filter)?;
        }
        let mut since = Instant::now();
        let saved = self.transact(|shift, standing| {
            since = Instant::now();
            let Some(record) = steps::claim(shift.connection, id)? else { return Ok(Saved::Nothing) };
            if record.state != StepState::Pending || (is_shared && record.is_saved) {
                return Ok(Saved::All);
            }
            let is_first = if picks.filter_once.is_some() { staging.copied.is_none() } else { record.staged.is_none() };
            if is_first {
                shift.labourer(pass).create_picks()?;
            } else {
                shift.verify_keys(pass, standing)?;
            }
            let saved = match &picks.filter_once {
                Some(filter) if is_shared => {
                    shift.labourer(pass).save_all_picks(filter)?;
                    steps::set_staged(shift.connection, id, None, true).map(|()| Saved::All)?
                }
                Some(_) => shift.copy_from_snapshot(&record, staging.copied, size)?,
                None => shift.save_groups(pass, record.staged, size)?,
            };
            shift.bear_witness(pass, record.ticket)?;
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
    fn save_groups(&mut self, pass: &Pass, staged: Option<Bound>, size: u64) -> Result<Saved, Fault> {
        let mut range = KeyRange { lo: staged, hi: None };
        let full = seek::nth(self.connection, &pass.route, None, &range, size)?;
        let is_over = full.is_none();
        range.hi = if is_over { seek::last(self.connection, &pass.route, &range)? } else { full };
        if range.hi.is_some() {
            self.labourer(pass).save_picks(&range, planner::matches(pass).as_deref())?;
        }
        steps::set_staged(self.connection, self.site.id, range.hi.or(range.lo).as_ref(), is_over)?;
        Ok(if is_over { Saved::All } else { Saved::Some })
    }
}

fn take_snapshot(connection: &mut dyn Connection, pass: &Pass, filter: &str) -> Result<(), Fault> {
    connection.scratch(&Scratch::new(connection.dialect(), SNAPSHOT, &definitions(pass), ""))?;
    connection.execute(&format!("INSERT INTO {SNAPSHOT} {}", snapshot_query(pass, filter)), params![]).map(drop)
}
