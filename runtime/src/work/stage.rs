//! Saves the keys that a step picks before its first change, in batches as short as any other.

use std::time::Instant;

use rowmill_compiler::generate::{Rows, Scratch};
use rowmill_compiler::key::KeyRange;
use rowmill_compiler::program::{Pass, Picks};

use super::{Labourer, Shift};
use crate::engine::{Connection, params};
use crate::pacer::Pacer;
use crate::records::steps::{self, StepState};
use crate::{Fault, planner, seek};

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
        let statements = [
            format!("DROP TABLE IF EXISTS {table}"),
            format!("CREATE TABLE {table} ({})", definitions(self.pass)),
            format!("CREATE INDEX {table}_order ON {table} ({})", track.key.order_by("")),
        ];
        statements.iter().try_for_each(|sql| self.connection.execute(sql, params![]).map(drop))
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

impl Shift<'_> {
    /// Saves some more. False if another host is at it.
    pub(super) fn stage(&mut self, pass: &Pass, picks: &Picks, staging: &mut Staging) -> Result<bool, Fault> {
        let (id, is_shared, size) = (self.site.id, self.crew.engine.is_shared(), staging.pacer.size());
        let table = steps::picks_table(id);
        // SQLite's snapshot goes to a temporary table first, since one big insert would hold the write lock.
        if let Some(filter) = picks.filter_once.as_ref().filter(|_| !is_shared && staging.copied.is_none()) {
            take_snapshot(self.connection, pass, filter)?;
        }
        let mut since = Instant::now();
        let step = self.transact(|shift| {
            since = Instant::now();
            let Some(record) = steps::claim(shift.connection, id)? else { return Ok(None) };
            let is_first = if picks.filter_once.is_some() { staging.copied.is_none() } else { record.staged.is_none() };
            if record.state != StepState::Pending || (is_shared && !record.digested.is_empty()) {
                return Ok(Some(true));
            }
            if is_first {
                shift.labourer(pass).create_picks()?;
            } else {
                shift.guard(pass)?;
            }
            let (staged, is_over) = match &picks.filter_once {
                Some(filter) if is_shared => (
                    None,
                    shift
                        .connection
                        .execute(&format!("INSERT INTO {table} {}", snapshot_query(pass, filter)), params![])
                        .map(|_| true)?,
                ),
                Some(_) => {
                    let sql = format!(
                        "INSERT INTO {table} SELECT * FROM {SNAPSHOT} WHERE rowid > :1 ORDER BY rowid LIMIT :2"
                    );
                    (None, shift.connection.execute(&sql, params![staging.copied.unwrap_or_default(), size])? < size)
                }
                None => {
                    let mut range = KeyRange { lo: record.staged, hi: None };
                    let full = seek::nth(shift.connection, &pass.route, None, &range, size)?;
                    range.hi =
                        if full.is_some() { full.clone() } else { seek::last(shift.connection, &pass.route, &range)? };
                    if range.hi.is_some() {
                        shift.labourer(pass).save_picks(&range, planner::matches(pass).as_deref())?;
                    }
                    (range.hi.or(range.lo), full.is_none())
                }
            };
            steps::set_staged(shift.connection, id, staged.as_ref(), &digested(pass))?;
            shift.bear_witness(pass, record.ticket)?;
            if is_over {
                shift.connection.filled(&table)?;
            }
            Ok(Some(is_over))
        })?;
        let Some(is_over) = step else { return Ok(false) };
        staging.pacer.observe(size, !is_over, since.elapsed(), self.hold());
        (staging.copied, staging.is_over) = (Some(staging.copied.unwrap_or_default() + size), is_over);
        Ok(true)
    }
}

fn take_snapshot(connection: &mut dyn Connection, pass: &Pass, filter: &str) -> Result<(), Fault> {
    connection.scratch(&Scratch::new(connection.dialect(), SNAPSHOT, &definitions(pass), ""))?;
    connection.execute(&format!("INSERT INTO {SNAPSHOT} {}", snapshot_query(pass, filter)), params![]).map(drop)
}
