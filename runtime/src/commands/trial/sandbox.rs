//! Runs a `once` step or one batch, and rolls it back.

use std::time::{Duration, Instant};

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{BatchRows, ChunkAction, ChunkedStep, Move};
use rowmill_compiler::program::{Once, Step};

use super::{Sample, Trial};
use crate::base::{Fault, FaultKind, Request};
use crate::chunking::{planner, seek};
use crate::db::{Access, Connection, params};
use crate::engine::Ticket;
use crate::tasks::{Labourer, Load};

pub struct Bench<'a> {
    pub connection: &'a mut dyn Connection,
    pub request: &'a Request<'a>,
    pub step: &'a Step,
    pub prelude: Vec<&'a Once>,
    pub hold: Duration,
    /// The one being tried.
    pub range: Option<KeyRange>,
}

impl Bench<'_> {
    /// Runs the quick `once` steps and then `work`, for no longer than a batch may take, and undoes it all.
    fn rolled_back<T>(
        &mut self,
        limit: Option<Duration>,
        work: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let patience = Instant::now() + Duration::from_secs(5);
        while let Err(fault) = self.connection.begin(Access::Write) {
            (fault.kind == FaultKind::Busy && Instant::now() < patience).then_some(()).ok_or(fault)?;
        }
        let mut prelude = self.prelude.iter().flat_map(|once| &once.statements);
        let ready = self
            .connection
            .limit(limit)
            .and_then(|()| prelude.try_for_each(|sql| self.connection.execute(sql, params![]).map(drop)));
        let result = ready.and_then(|()| work(self));
        self.connection.rollback();
        result
    }

    pub fn once(&mut self, once: &Once) -> Result<Trial, Fault> {
        match self.rolled_back(Some(self.hold / 2), |bench| {
            once.statements.iter().try_for_each(|sql| bench.connection.execute(sql, params![]).map(drop))
        }) {
            Err(fault) if fault.kind == FaultKind::TooLong => {
                Ok(Trial::Untried("it would hold its locks for longer than a batch".to_owned()))
            }
            other => other.map(|()| Trial::Quick),
        }
    }

    /// The rows that one batch changes, and its time. `watch` has the rows that each of these stands for.
    pub fn batch(
        &mut self,
        chunked: &ChunkedStep,
        range: &KeyRange,
        limit: Option<Duration>,
        watch: Option<(&mut Sample, f64)>,
    ) -> Result<(u64, Duration), Fault> {
        self.range = Some(range.clone());
        let chosen = chunked
            .saved_keys
            .as_ref()
            .map(|_| {
                self.rows(
                    chunked,
                    range,
                    &chunked.keyed.row_key.bound(""),
                    planner::matches(chunked).as_deref(),
                    u64::MAX,
                )
            })
            .transpose()?;
        let chosen: Option<Vec<_>> = chosen.map(|rows| rows.into_iter().map(Bound).collect());
        let since = Instant::now();
        let load = self.labourer(chunked, chosen.as_deref()).prepare(range, false, &mut 0)?;
        let prepared = since.elapsed();
        self.rolled_back(limit.filter(|_| chunked.pipe().is_none()), |bench| {
            let before = if watch.is_some() { bench.start_watch(chunked, range)? } else { Vec::new() };
            let since = Instant::now();
            let changed = apply(bench.labourer(chunked, chosen.as_deref()), range, &load)?;
            let took = prepared + since.elapsed();
            watch
                .map_or(Ok(()), |(sample, scale)| bench.end_watch(chunked, before, sample, scale))
                .map(|()| (changed, took))
        })
    }

    fn labourer<'a>(&'a mut self, chunked: &'a ChunkedStep, chosen: Option<&'a [Bound]>) -> Labourer<'a> {
        let (folder, interrupt) = (self.request.folder, &*self.request.interrupt);
        Labourer { connection: self.connection, chunked, step: 0, digested: &[], chosen, folder, interrupt }
    }

    pub fn rows(
        &mut self,
        chunked: &ChunkedStep,
        range: &KeyRange,
        results: &str,
        filter: Option<&str>,
        most: u64,
    ) -> Result<Vec<Vec<Value>>, Fault> {
        let (keyed, mut rows) = (&chunked.keyed, Vec::new());
        for segment in seek::segments(self.connection, &keyed.key, range)? {
            rows.extend(self.connection.first_rows(
                &keyed.fill(&keyed.in_order(results, filter), BatchRows::Range(&segment)),
                range,
                most as usize,
            )?);
        }
        Ok(rows)
    }
}

/// As a run would, but for what lies outside this transaction: another file, or a table of partial aggregates.
fn apply(mut labourer: Labourer, range: &KeyRange, load: &Load) -> Result<u64, Fault> {
    match &labourer.chunked.action {
        ChunkAction::Aggregate(_) => return Ok(0),
        ChunkAction::Move(action) if action.file.is_some() => {
            labourer.pick(range, None)?;
            return action
                .tables
                .iter()
                .rev()
                .map(|table| labourer.connection.execute(&table.delete(), params![]))
                .sum();
        }
        ChunkAction::Move(action) => create_destinations(labourer.connection, action)?,
        _ => {}
    }
    labourer.apply(range, load, Ticket { step: 0, last: 0, next: 0 }).map(|((rows, _), _)| rows)
}

pub fn create_destinations(connection: &mut dyn Connection, action: &Move) -> Result<(), Fault> {
    let tables = action.tables.iter().filter(|_| action.file.is_none());
    tables
        .map(|table| table.create_destination_table())
        .try_for_each(|sql| connection.execute(&sql, params![]).map(drop))
}
