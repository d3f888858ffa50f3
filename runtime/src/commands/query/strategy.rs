//! Decides whether a query is worth reading in chunks, and cuts those.

use std::ops::ControlFlow;

use rowmill_compiler::catalog::Catalog;
use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::BatchRows;
use rowmill_compiler::query::{ParallelQuery, parallel_query};

use super::parallel_scan::read_range;
use crate::base::Fault;
use crate::chunking::{self, Shares, Splitter, seek};
use crate::db::{Connection, Row, params};
use crate::engine::Engine;

/// The rows in the sample that shows how many groups there are.
const SAMPLED_ROWS: u64 = 20_000;

pub enum Strategy {
    Parallel {
        query: Box<ParallelQuery>,
        ranges: Vec<KeyRange>,
    },
    /// It runs as one statement.
    Single {
        reason: String,
    },
}

/// What SQLite's compiled form of a statement shows.
#[derive(Default)]
pub struct Bytecode {
    pub writes: bool,
    pub counts_whole_table: bool,
}

pub fn bytecode(connection: &mut dyn Connection, sql: &str) -> Result<Bytecode, Fault> {
    let mut bytecode = Bytecode::default();
    connection.map_rows(&format!("EXPLAIN {sql}"), params![], |instruction| {
        match instruction.get::<String>("opcode")?.as_str() {
            "Transaction" => bytecode.writes |= instruction.get::<i64>("p2")? != 0,
            "Count" => bytecode.counts_whole_table = true,
            _ => {}
        }
        Ok(())
    })?;
    Ok(bytecode)
}

/// `chunks` is the number that the user has asked for. With it, the query is cut up wherever that can be done.
pub fn choose(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    catalog: &mut dyn Catalog,
    sql: &str,
    degree: usize,
    chunks: Option<u64>,
) -> Result<Strategy, Fault> {
    let single = |reason: String| Ok(Strategy::Single { reason });
    let Some(line) = first_table_access(connection, sql)? else {
        return single("it is not a plain scan of a table".to_owned());
    };
    let access = line.split_once(' ').map_or("", |(_, rest)| rest);
    let table = match access.split_once(" USING ") {
        Some(_) if chunks.is_none() => return single(format!("SQLite answers it from an index ({line})")),
        Some((table, _)) => table,
        None => access,
    };
    match parallel_query(catalog, sql, table.trim_start_matches("main.")) {
        Ok(query) => cut_into_chunks(engine, connection, query, degree as u64, chunks),
        Err(reason) => single(reason),
    }
}

/// The line of SQLite's own plan with which it starts, such as `SCAN orders`.
fn first_table_access(connection: &mut dyn Connection, sql: &str) -> Result<Option<String>, Fault> {
    let outermost_line = |row: Row| if row.get::<i64>("parent")? == 0 { row.get("detail") } else { Ok(None) };
    let lines: Vec<Option<String>> =
        connection.map_rows(&format!("EXPLAIN QUERY PLAN {sql}"), params![], outermost_line)?;
    Ok(lines.into_iter().flatten().find(|line| line.starts_with("SCAN ") || line.starts_with("SEARCH ")))
}

fn cut_into_chunks(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    query: ParallelQuery,
    degree: u64,
    chunks: Option<u64>,
) -> Result<Strategy, Fault> {
    let is_grouped = query.merge.is_some() && query.keyed.fill(&query.scan, BatchRows::Review).contains("\nGROUP BY");
    let groups = if is_grouped && chunks.is_none() { groups_in_sample(connection, &query)? } else { 0 };
    if groups > SAMPLED_ROWS / 2 {
        let reason =
            format!("its first {SAMPLED_ROWS} rows make {groups} groups, so partial aggregates would save nothing");
        return Ok(Strategy::Single { reason });
    }
    let Some(mut splitter) = Splitter::of_table(engine, connection, &query.keyed)? else {
        return Ok(Strategy::Parallel { query: Box::new(query), ranges: vec![KeyRange::default()] });
    };
    let cuts = match chunks {
        Some(chunks) => match splitter.cut_if_big(&|pages| pages.div_ceil(chunks))? {
            Some(cuts) => cuts,
            None => splitter.divide(None, chunks, Shares::Even { least_rows: 1 })?,
        },
        // One reader with nothing to sort would only pay for the bounds.
        None if degree == 1 && !is_grouped => Vec::new(),
        // Many small sorts beat one large one, as long as each has far more rows than groups.
        None => {
            let chunks_per_reader = if is_grouped && groups < SAMPLED_ROWS / 50 { 64 } else { 4 };
            splitter.auto(None, degree * chunks_per_reader, Shares::Even { least_rows: 1_000 })?
        }
    };
    // The last chunk is open, so that the cuts do for any snapshot.
    Ok(Strategy::Parallel { ranges: chunking::ranges(cuts, &KeyRange::default()), query: Box::new(query) })
}

/// It is 0 for a table that is smaller than the sample.
fn groups_in_sample(connection: &mut dyn Connection, query: &ParallelQuery) -> Result<u64, Fault> {
    let Some(hi) = seek::nth(connection, &query.keyed, None, &KeyRange::default(), SAMPLED_ROWS)? else { return Ok(0) };
    let mut groups = 0;
    // An error here is met again by the run, which knows what to do about it.
    let _ = read_range(connection, query, &KeyRange::new(None, Some(hi)), &mut |_| {
        groups += 1;
        ControlFlow::Continue(())
    });
    Ok(groups)
}
