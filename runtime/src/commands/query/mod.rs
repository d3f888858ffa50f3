//! The `query` command: a read-only query on SQLite, with its chunks read side by side from one snapshot.

mod parallel_scan;
mod strategy;

use std::ops::ControlFlow;

use rowmill_compiler::base::span::Span;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{PARTIALS, TempTable};
use rowmill_compiler::query::Merge;

use self::parallel_scan::ParallelScan;
pub use self::strategy::Strategy;
use crate::base::{Error, Fault, FaultKind, cpus};
use crate::db::{Access, Connection, Purpose, ResultColumn, Setup, params};
use crate::engine::Engine;
use crate::records;

/// A merge's answer is held back up to this many rows, since an error after the first row could not be taken back.
const HELD_BACK_ROWS: usize = 20_000;

/// Takes each row of the answer, until it breaks.
pub type RowSink<'a> = &'a mut dyn FnMut(&[Value]) -> ControlFlow<()>;

pub struct Query<'a> {
    engine: &'a dyn Engine,
    connection: Box<dyn Connection>,
    setup: Setup,
    sql: &'a str,
    pub columns: Vec<ResultColumn>,
    pub degree: usize,
    pub strategy: Strategy,
}

fn not_a_query() -> Error {
    Error::refused("`query` takes one SELECT", "changes belong in a job file")
}

/// The one statement in some text, if it looks like a query.
fn only_query(text: &str) -> Result<&str, Error> {
    let is_query = |span: &Span| Dialect::Sqlite.significant(text, *span)[0].is_any(&["SELECT", "WITH", "VALUES"]);
    match Dialect::Sqlite.statements(text).as_slice() {
        [only] if is_query(only) => Ok(only.of(text)),
        _ => Err(not_a_query()),
    }
}

impl<'a> Query<'a> {
    pub fn new(
        engine: &'a dyn Engine,
        text: &'a str,
        degree: Option<usize>,
        chunks: Option<u64>,
    ) -> Result<Self, Error> {
        if engine.dialect().runs_queries_in_parallel() {
            return Err(Error::refused(
                "`query` has no meaning on PostgreSQL, which reads in parallel by itself",
                "use psql",
            ));
        }
        let sql = only_query(text)?;
        let mut catalog = engine.catalog(&Setup::default())?;
        catalog
            .validate(sql)
            .map_err(|error| Error::refused(error.message, "text goes in single quotes, and names in double quotes"))?;
        let degree = degree.unwrap_or_else(cpus);
        let setup = Setup { now: records::now(), ..Setup::of(Purpose::Query) };
        let mut connection = engine.connect(&setup)?;
        let bytecode = strategy::bytecode(&mut *connection, sql)
            .map_err(|fault| Error::refused(fault.message, "write the value into the query"))?;
        if bytecode.writes {
            return Err(not_a_query());
        }
        let strategy = if bytecode.counts_whole_table && chunks.is_none() {
            Strategy::Single { reason: "SQLite counts a whole table faster than any scan".to_owned() }
        } else {
            strategy::choose(engine, &mut *connection, &mut *catalog, sql, degree, chunks)?
        };
        Ok(Self { engine, columns: connection.describe(sql)?, connection, setup, sql, degree, strategy })
    }

    pub fn run(mut self, sink: RowSink) -> Result<(), Fault> {
        let connection = &mut *self.connection;
        let Strategy::Parallel { query, ranges } = &self.strategy else {
            return run_statement(connection, self.sql, sink);
        };
        let scan = ParallelScan { engine: self.engine, setup: &self.setup, query, ranges, degree: self.degree };
        let Some(Merge { partials, query: merge }) = &query.merge else {
            return scan.run(&mut |rows| Ok(rows.iter().try_for_each(|row| sink(row))));
        };
        match first_merged_rows(connection, &scan, partials, merge) {
            // Such as a sum that overflows in one part, but perhaps not in the whole.
            Err(fault) if fault.kind == FaultKind::Data => run_statement(connection, self.sql, sink),
            Err(fault) => Err(fault),
            Ok(rows) if rows.len() >= HELD_BACK_ROWS => run_statement(connection, merge, sink),
            Ok(rows) => {
                let _ = rows.iter().try_for_each(|row| sink(row));
                Ok(())
            }
        }
    }
}

/// Fills the table of partial rows, and gives the first rows of their merge.
fn first_merged_rows(
    connection: &mut dyn Connection,
    scan: &ParallelScan,
    partials: &TempTable,
    merge: &str,
) -> Result<Vec<Vec<Value>>, Fault> {
    connection.in_transaction(Access::Read, |connection| {
        connection.reset_temp_table(partials)?;
        scan.run(&mut |rows| {
            connection.insert(PARTIALS, &rows)?;
            Ok(ControlFlow::Continue(()))
        })?;
        connection.first_rows(merge, params![], HELD_BACK_ROWS)
    })
}

/// Without `PRAGMA threads`, under which a big sort no longer keeps equal rows in their order.
fn run_statement(connection: &mut dyn Connection, sql: &str, sink: RowSink) -> Result<(), Fault> {
    connection.run(sql, params![], &mut |row| sink(row.values))?;
    Ok(())
}
