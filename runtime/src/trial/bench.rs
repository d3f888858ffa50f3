//! Runs a `once` step or one batch, and rolls it back.

use std::time::{Duration, Instant};

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::{Bound, KeyRange};
use rowmill_compiler::generate::{Move, MovedTable, Rows};
use rowmill_compiler::program::{Labour, Once, Pass, Step};

use super::{Sample, Trial};
use crate::engine::{Access, Connection, Ticket, params};
use crate::work::{Labourer, Load};
use crate::{Fault, FaultKind, Request, planner, seek};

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
        pass: &Pass,
        range: &KeyRange,
        limit: Option<Duration>,
        watch: Option<(&mut Sample, f64)>,
    ) -> Result<(u64, Duration), Fault> {
        self.range = Some(range.clone());
        let chosen = pass
            .picks
            .as_ref()
            .map(|_| self.rows(pass, range, &pass.route.row_key.bound(""), planner::matches(pass).as_deref(), u64::MAX))
            .transpose()?;
        let chosen: Option<Vec<_>> = chosen.map(|rows| rows.into_iter().map(Bound).collect());
        let since = Instant::now();
        let load = self.labourer(pass, chosen.as_deref()).prepare(range, false, &mut 0)?;
        let prepared = since.elapsed();
        self.rolled_back(limit.filter(|_| pass.pipe().is_none()), |bench| {
            let before = if watch.is_some() { bench.start_watch(pass, range)? } else { Vec::new() };
            let since = Instant::now();
            let changed = apply(bench.labourer(pass, chosen.as_deref()), range, &load)?;
            let took = prepared + since.elapsed();
            watch
                .map_or(Ok(()), |(sample, scale)| bench.end_watch(pass, before, sample, scale))
                .map(|()| (changed, took))
        })
    }

    fn labourer<'a>(&'a mut self, pass: &'a Pass, chosen: Option<&'a [Bound]>) -> Labourer<'a> {
        let (folder, interrupt) = (self.request.folder, &*self.request.interrupt);
        Labourer { connection: self.connection, pass, step: 0, digested: &[], chosen, folder, interrupt }
    }

    pub fn rows(
        &mut self,
        pass: &Pass,
        range: &KeyRange,
        results: &str,
        filter: Option<&str>,
        most: u64,
    ) -> Result<Vec<Vec<Value>>, Fault> {
        let (route, mut rows) = (&pass.route, Vec::new());
        for segment in seek::segments(self.connection, &route.key, range)? {
            rows.extend(self.connection.first_rows(
                &route.fill(&route.in_order(results, filter), Rows::Range(&segment)),
                range,
                most as usize,
            )?);
        }
        Ok(rows)
    }
}

/// As a run would, but for what lies outside this transaction: another file, or a table of partial aggregates.
fn apply(mut labourer: Labourer, range: &KeyRange, load: &Load) -> Result<u64, Fault> {
    match &labourer.pass.labour {
        Labour::Aggregate(_) => return Ok(0),
        Labour::Move(labour) if labour.file.is_some() => {
            labourer.pick(range, None)?;
            return labour
                .tables
                .iter()
                .rev()
                .map(|table| labourer.connection.execute(&table.delete(), params![]))
                .sum();
        }
        Labour::Move(labour) => create_destinations(labourer.connection, labour)?,
        _ => {}
    }
    labourer.apply(range, load, Ticket { step: 0, last: 0, next: 0 }).map(|((rows, _), _)| rows)
}

pub fn create_destinations(connection: &mut dyn Connection, labour: &Move) -> Result<(), Fault> {
    let tables = labour.tables.iter().filter(|_| labour.file.is_none());
    tables
        .map(|table| MovedTable::create(&table.from, &table.destination()).swap_remove(0))
        .try_for_each(|sql| connection.execute(&sql, params![]).map(drop))
}
