//! `rowmill query`

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Write};

use rowmill_compiler::base::value::Value;
use rowmill_compiler::generate::BatchRows;
use rowmill_runtime::db::ResultColumn;
use rowmill_runtime::query::Query;
use rowmill_runtime::{Fault, json, target};

use crate::Exit;
use crate::args::{self, RowFormat};
use crate::output::error::Problem;
use crate::output::format::{self, Layout};
use crate::output::terminal;

/// A table's columns are as wide as its first so many rows need. The others stream after them.
const MEASURED: usize = 1_000;

pub fn query(args: &args::Query) -> Result<Exit, Problem> {
    let engine = target::open(&args.database.db, false)?;
    let query = Query::new(&*engine, &args.sql, args.degree, args.chunks)?;
    if args.explain {
        return terminal::show(&explain(&query, &args.sql)).map(|()| Exit::Finished);
    }
    let headings = query.headings.clone();
    let out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut written = Ok(());
    let read = |row: &mut dyn FnMut(&[Value]) -> io::Result<()>| {
        query.run(&mut |values| {
            written = row(values);
            written.is_ok()
        })
    };
    let (read, closed) = match args.format {
        RowFormat::Table => table(out, &headings, read),
        RowFormat::Csv => csv(out, &headings, read, io::stdout().is_terminal()),
        RowFormat::Json => json(out, &headings, read),
    };
    read.map_err(|fault| Problem { exit: Exit::Failed, ..fault.into() })?;
    terminal::written(written.and(closed)).map(|()| Exit::Finished)
}

fn explain(query: &Query, sql: &str) -> String {
    let (plan, ranges) = match &query.plan {
        Ok(plan) => plan,
        Err(reason) => {
            return format!("-- This runs as one statement: {reason}.\n{};\n", sql.trim_end_matches([';', ' ', '\n']));
        }
    };
    let (chunks, workers) =
        (format::many(ranges.len(), "chunk"), format::many(query.degree.min(ranges.len()), "worker"));
    let scan = format!(
        "each of {chunks} of {}, on {workers}.\n{};\n",
        plan.keyed.table.sql(),
        plan.keyed.fill(&plan.scan, BatchRows::Review)
    );
    match &plan.merge {
        Some((partials, merge)) => {
            format!("-- Partial aggregates for {scan}\n-- The merge of their rows.\n{};\n\n{merge};\n", partials.create)
        }
        None => format!("-- The rows, in key order, of {scan}"),
    }
}

/// How the reading went, and how the last of the writing did.
type Written = (Result<(), Fault>, io::Result<()>);

trait Read: FnOnce(&mut dyn FnMut(&[Value]) -> io::Result<()>) -> Result<(), Fault> {}
impl<F: FnOnce(&mut dyn FnMut(&[Value]) -> io::Result<()>) -> Result<(), Fault>> Read for F {}

fn table(mut out: impl Write, headings: &[ResultColumn], read: impl Read) -> Written {
    let mut held = vec![headings.iter().map(|heading| heading.name.clone()).collect::<Vec<_>>()];
    let mut layout = None;
    let mut release = |held: &mut Vec<Vec<String>>| {
        let layout = layout.get_or_insert_with(|| Layout::of(held));
        held.drain(..)
            .try_for_each(|row| out.write_all(terminal::harmless(&layout.line(&row)).as_bytes()))
            .and_then(|()| out.flush())
    };
    let mut bytes = 0;
    let read = read(&mut |row| {
        held.push(
            row.iter()
                .map(|value| format::plain(value).replace('\n', "\\n"))
                .inspect(|cell| bytes += cell.len())
                .collect(),
        );
        if held.len() < MEASURED && bytes < MEASURED << 10 {
            return Ok(());
        }
        bytes = 0;
        release(&mut held)
    });
    let closed = if read.is_ok() { release(&mut held) } else { Ok(()) };
    (read, closed)
}

/// NULL is an empty field, and a blob is its bytes in hex.
fn csv(out: impl Write, headings: &[ResultColumn], read: impl Read, is_terminal: bool) -> Written {
    let unwrap = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut out = csv::Writer::from_writer(out);
    let names = headings.iter().map(|heading| csv_text(heading.name.as_bytes(), is_terminal));
    let header = out.write_record(names).map_err(unwrap);
    let read = read(&mut |row| {
        for value in row {
            let field = match value {
                Value::Null => out.write_field(""),
                Value::Text(bytes) => out.write_field(csv_text(bytes, is_terminal)),
                Value::Blob(bytes) => out.write_field(Value::hex(bytes)),
                number => out.write_field(number.to_string()),
            };
            field.map_err(unwrap)?;
        }
        out.write_record(None::<&[u8]>).map_err(unwrap)
    });
    (read, header.and_then(|()| out.flush()))
}

/// The cell for some text. A spreadsheet takes a cell that starts with `'` as text, whatever follows.
fn csv_text(bytes: &[u8], is_terminal: bool) -> Cow<'_, [u8]> {
    let text = String::from_utf8_lossy(bytes);
    let cell = if is_terminal { Cow::Owned(terminal::harmless(&text).into_bytes()) } else { Cow::Borrowed(bytes) };
    if is_formula(&text) { Cow::Owned([b"'", &*cell].concat()) } else { cell }
}

/// Whether a spreadsheet might evaluate the text. Some skip blanks first, and some take the full-width signs too.
fn is_formula(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    let has_sign = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
    text.starts_with(['\t', '\r']) || (has_sign && !is_number())
}

/// An array of objects, one to a line.
fn json(mut out: impl Write, headings: &[ResultColumn], read: impl Read) -> Written {
    let (mut line, mut is_first) = (Vec::new(), true);
    let read = read(&mut |row| {
        line.clear();
        line.extend(if std::mem::take(&mut is_first) { b"[\n" } else { b",\n" });
        json::write_object(&mut line, headings, row).map_err(io::Error::other)?;
        out.write_all(terminal::harmless_json(&String::from_utf8_lossy(&line)).as_bytes())
    });
    let end: &[u8] = if read.is_err() {
        b""
    } else if is_first {
        b"[]\n"
    } else {
        b"\n]\n"
    };
    (read, out.write_all(end).and_then(|()| out.flush()))
}
