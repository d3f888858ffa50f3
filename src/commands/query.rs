//! `rowmill query`

use std::io::{self, BufWriter, IsTerminal};
use std::ops::ControlFlow;

use rowmill_compiler::generate::BatchRows;
use rowmill_compiler::query::Merge;
use rowmill_runtime::db::ResultColumn;
use rowmill_runtime::query::{Query, Strategy};
use rowmill_runtime::target;

use crate::args::{self, RowFormat};
use crate::exit::Exit;
use crate::output::error::CommandError;
use crate::output::rows::{CsvWriter, JsonWriter, RowWriter, TableWriter};
use crate::output::{format, terminal};

const BUFFER_BYTES: usize = 1 << 16;

pub fn query(args: &args::Query) -> Result<Exit, CommandError> {
    let engine = target::open(&args.database.db, false)?;
    let query = Query::new(&*engine, &args.sql, args.degree, args.chunks)?;
    if args.explain {
        terminal::print_text(&explain(&query, &args.sql))?;
    } else {
        print_rows(query, args.format)?;
    }
    Ok(Exit::Finished)
}

/// The query stops at the first row that cannot be written.
fn print_rows(query: Query, format: RowFormat) -> Result<(), CommandError> {
    let mut writer = row_writer(format, &query.columns);
    if let Err(error) = writer.start() {
        return terminal::flush_after(Err(error));
    }
    let mut written = Ok(());
    let read = query.run(&mut |row| {
        written = writer.write_row(row);
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    read.map_err(CommandError::failed)?;
    let finished = writer.finish();
    terminal::flush_after(written.and(finished))
}

fn row_writer(format: RowFormat, columns: &[ResultColumn]) -> Box<dyn RowWriter> {
    let out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    match format {
        RowFormat::Table => Box::new(TableWriter::new(out, columns)),
        RowFormat::Csv => {
            let is_terminal = io::stdout().is_terminal();
            Box::new(CsvWriter::new(out, columns, is_terminal))
        }
        RowFormat::Json => Box::new(JsonWriter::new(out, columns)),
    }
}

fn explain(query: &Query, sql: &str) -> String {
    let (plan, ranges) = match &query.strategy {
        Strategy::Parallel { query, ranges } => (query, ranges),
        Strategy::Single { reason } => {
            return format!("-- This runs as one statement: {reason}.\n{};\n", sql.trim_end_matches([';', ' ', '\n']));
        }
    };
    let scan = format!(
        "each of {} of {}, on {}.\n{};\n",
        format::counted(ranges.len(), "chunk"),
        plan.keyed.table.sql(),
        format::counted(query.degree.min(ranges.len()), "worker"),
        plan.keyed.fill(&plan.scan, BatchRows::Review)
    );
    match &plan.merge {
        Some(Merge { partials, query: merge }) => {
            format!("-- Partial aggregates for {scan}\n-- The merge of their rows.\n{};\n\n{merge};\n", partials.create)
        }
        None => format!("-- The rows, in key order, of {scan}"),
    }
}
