//! The `query` command: a read-only query on SQLite, with its chunks read side by side from one snapshot.

use std::sync::mpsc;

use rowmill_compiler::base::span::Span;
use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::dialect::Dialect;
use rowmill_compiler::generate::{BatchRows, PARTIALS};
use rowmill_compiler::query::{ParallelQuery, parallel_query};

use crate::base::{Error, Fault, FaultKind};
use crate::chunking::planner::{self, Planner, Shares};
use crate::chunking::seek;
use crate::db::{Access, Connection, Purpose, ResultColumn, Setup, params};
use crate::engine::Engine;
use crate::records;

/// The rows in the sample that shows how many groups there are.
const SAMPLE: u64 = 20_000;
/// Rows go from a worker in blocks of about so many bytes, and so many blocks may wait.
const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS: usize = 32;

pub struct Query<'a> {
    engine: &'a dyn Engine,
    connection: Box<dyn Connection>,
    setup: Setup,
    sql: &'a str,
    pub headings: Vec<ResultColumn>,
    pub degree: usize,
    /// The error says why it runs as one statement.
    pub plan: Result<(ParallelQuery, Vec<KeyRange>), String>,
}

type Sink<'a> = &'a mut dyn FnMut(&[Value]) -> bool;

impl<'a> Query<'a> {
    pub fn new(
        engine: &'a dyn Engine,
        sql: &'a str,
        degree: Option<usize>,
        chunks: Option<u64>,
    ) -> Result<Self, Error> {
        if engine.dialect().is_postgres() {
            return Err(Error::refused(
                "`query` has no meaning on PostgreSQL, which reads in parallel by itself",
                "use psql",
            ));
        }
        let is_query = |span: &Span| Dialect::Sqlite.significant(sql, *span)[0].is_any(&["SELECT", "WITH", "VALUES"]);
        let not_a_query = || Error::refused("`query` takes one SELECT", "changes belong in a job file");
        let sql = match Dialect::Sqlite.statements(sql).as_slice() {
            [only] if is_query(only) => only.of(sql),
            _ => return Err(not_a_query()),
        };
        let mut catalog = engine.catalog(&Setup::default())?;
        catalog
            .validate(sql)
            .map_err(|error| Error::refused(error.message, "text goes in single quotes, and names in double quotes"))?;
        let degree = degree.unwrap_or_else(crate::base::cpus);
        let setup = Setup { now: records::now(), ..Setup::of(Purpose::Query) };
        let mut connection = engine.connect(&setup)?;
        let program = connection
            .rows(&format!("EXPLAIN {sql}"), params![])
            .map_err(|fault| Error::refused(fault.message, "write the value into the query"))?;
        if program.iter().any(|step| step[1] == "Transaction".into() && step[3] != Value::Int(0)) {
            return Err(not_a_query());
        }
        let is_counted = program.iter().any(|step| step[1] == "Count".into());
        let plan = match scanned(&mut *connection, sql, chunks.is_some())? {
            _ if is_counted && chunks.is_none() => Err("SQLite counts a whole table faster than any scan".to_owned()),
            scanned => scanned.and_then(|label| parallel_query(&mut *catalog, sql, &label)),
        };
        let plan = match plan {
            Ok(plan) => cut_up(&mut *connection, &plan, degree as u64, chunks)?.map(|ranges| (plan, ranges)),
            Err(reason) => Err(reason),
        };
        Ok(Self { engine, headings: connection.headings(sql)?, connection, setup, sql, degree, plan })
    }

    /// Hands over the rows for as long as `sink` says so.
    pub fn run(mut self, sink: Sink) -> Result<(), Fault> {
        let Ok((plan, ranges)) = &self.plan else { return self.in_one_go(sink) };
        let readers = readers(self.engine, &self.setup, &mut *self.connection, self.degree.min(ranges.len()))?;
        let Some((partials, merge)) = &plan.merge else {
            return scan(readers, plan, ranges, &mut |rows| Ok(rows.iter().all(|row| sink(row))));
        };
        let mut answer = Vec::new();
        let merged = self.connection.within(Access::Read, |connection| {
            connection.scratch(partials)?;
            scan(readers, plan, ranges, &mut |rows| connection.insert(PARTIALS, &rows).map(|()| true))?;
            // Held back, since an error after the first row could not be taken back.
            connection.each(merge, params![], &mut |row| {
                answer.push(row.to_vec());
                answer.len() < SAMPLE as usize
            })
        });
        match merged {
            // Such as a sum that overflows in one part, but perhaps not in the whole.
            Err(fault) if fault.kind == FaultKind::Data => self.in_one_go(sink),
            Ok(_) if answer.len() >= SAMPLE as usize => self.connection.each(merge, params![], sink).map(drop),
            merged => merged.map(|_| answer.iter().take_while(|row| sink(row)).for_each(drop)),
        }
    }

    /// Without `PRAGMA threads`, under which a big sort no longer keeps equal rows in their order.
    fn in_one_go(&mut self, sink: Sink) -> Result<(), Fault> {
        self.connection.each(self.sql, params![], sink).map(drop)
    }
}

/// The table with which SQLite's own plan starts, or why it is better to leave that plan alone.
fn scanned(connection: &mut dyn Connection, sql: &str, is_forced: bool) -> Result<Result<String, String>, Fault> {
    let plan = connection.rows(&format!("EXPLAIN QUERY PLAN {sql}"), params![])?;
    let mut lines = plan.iter().filter(|line| line[1] == Value::Int(0)).filter_map(|line| line[3].text());
    let Some(line) = lines.find(|line| line.starts_with("SCAN ") || line.starts_with("SEARCH ")) else {
        return Ok(Err("it is not a plain scan of a table".to_owned()));
    };
    let rest = line.split_once(' ').map_or("", |(_, rest)| rest);
    Ok(match rest.split_once(" USING ") {
        Some(_) if !is_forced => Err(format!("SQLite answers it from an index ({line})")),
        used => Ok(used.map_or(rest, |(label, _)| label).trim_start_matches("main.").to_owned()),
    })
}

fn cut_up(
    connection: &mut dyn Connection,
    plan: &ParallelQuery,
    degree: u64,
    chunks: Option<u64>,
) -> Result<Result<Vec<KeyRange>, String>, Fault> {
    let Some(top) = seek::last(connection, &plan.keyed, &KeyRange::default())? else {
        return Ok(Ok(vec![KeyRange::default()]));
    };
    let mut groups = 0;
    let is_grouped = plan.merge.is_some() && plan.keyed.fill(&plan.scan, BatchRows::Review).contains("\nGROUP BY");
    if let Some(hi) = seek::nth(connection, &plan.keyed, None, &KeyRange::default(), SAMPLE)?
        .filter(|_| is_grouped && chunks.is_none())
    {
        // An error here is met again by the run, which knows what to do about it.
        let _ = read(connection, plan, &KeyRange { lo: None, hi: Some(hi) }, &mut |_| {
            groups += 1;
            true
        });
        if groups > SAMPLE / 2 {
            return Ok(Err(format!(
                "its first {SAMPLE} rows make {groups} groups, so partial aggregates would save nothing"
            )));
        }
    }
    let mut planner = Planner { connection, keyed: &plan.keyed };
    let cuts = match chunks {
        Some(chunks) => match planner.if_big(&top, &|pages| pages.div_ceil(chunks))? {
            Some(cuts) => cuts,
            None => planner.divide(&top, None, chunks, Shares::Even { least_rows: 1 })?,
        },
        // One reader with nothing to sort would only pay for the bounds.
        None if degree == 1 && !is_grouped => Vec::new(),
        // Many small sorts beat one large one, as long as each has far more rows than groups.
        None => {
            let each = if is_grouped && groups < SAMPLE / 50 { 64 } else { 4 };
            planner.auto(&top, None, degree * each, Shares::Even { least_rows: 1_000 })?
        }
    };
    // The last chunk is open, so that the cuts do for any snapshot.
    Ok(Ok(planner::ranges(cuts, None)?))
}

/// Connections that all see the same commit; only one if writers never leave a moment for that.
fn readers(
    engine: &dyn Engine,
    setup: &Setup,
    onlooker: &mut dyn Connection,
    count: usize,
) -> Result<Vec<Box<dyn Connection>>, Fault> {
    const TRIES: usize = 50;
    let mut readers = (0..count).map(|_| engine.connect(setup)).collect::<Result<Vec<_>, _>>()?;
    for _ in 0..TRIES {
        // In a rollback journal the first reader keeps writers out anyway.
        let looks = !onlooker.readers_block();
        let mut version = || if looks { onlooker.count("PRAGMA data_version", params![]) } else { Ok(0) };
        let before = version()?;
        for reader in &mut readers {
            reader.rollback();
            reader.begin(Access::Read)?;
            reader.count("PRAGMA schema_version", params![])?;
        }
        if version()? == before {
            return Ok(readers);
        }
    }
    readers.truncate(1);
    Ok(readers)
}

fn read(connection: &mut dyn Connection, plan: &ParallelQuery, range: &KeyRange, sink: Sink) -> Result<(), Fault> {
    let segments = seek::segments(connection, &plan.keyed.key, range)?;
    segments.iter().try_for_each(|segment| {
        connection.each(&plan.keyed.fill(&plan.scan, BatchRows::Range(segment)), range, sink).map(drop)
    })
}

/// Deals the chunks out to the readers, and hands their rows over in the order of the chunks.
fn scan(
    readers: Vec<Box<dyn Connection>>,
    plan: &ParallelQuery,
    ranges: &[KeyRange],
    sink: &mut dyn FnMut(Vec<Vec<Value>>) -> Result<bool, Fault>,
) -> Result<(), Fault> {
    let count = readers.len();
    std::thread::scope(|scope| {
        let start = |(first, mut reader): (usize, Box<dyn Connection>)| {
            let (sender, blocks) = mpsc::sync_channel(BLOCKS);
            scope.spawn(move || {
                ranges.iter().skip(first).step_by(count).all(|range| {
                    let (mut rows, mut bytes) = (Vec::new(), 0);
                    let read = read(&mut *reader, plan, range, &mut |row| {
                        bytes += row
                            .iter()
                            .map(|value| {
                                size_of::<Value>()
                                    + if let Value::Text(bytes) | Value::Blob(bytes) = value { bytes.len() } else { 0 }
                            })
                            .sum::<usize>();
                        rows.push(row.to_vec());
                        bytes < BLOCK_BYTES
                            || sender.send(Ok((std::mem::take(&mut rows), std::mem::take(&mut bytes) == 0))).is_ok()
                    });
                    sender.send(read.map(|()| (rows, true))).is_ok()
                })
            });
            blocks
        };
        let readers: Vec<_> = readers.into_iter().enumerate().map(start).collect();
        for blocks in readers.iter().cycle().take(ranges.len()) {
            loop {
                let (rows, ends_chunk) =
                    blocks.recv().map_err(|_| FaultKind::Fatal.fault("a reader has stopped"))??;
                if !sink(rows)? {
                    return Ok(());
                }
                if ends_chunk {
                    break;
                }
            }
        }
        Ok(())
    })
}
