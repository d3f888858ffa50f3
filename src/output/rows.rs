//! The rows of `rowmill query` as a table, as CSV or as JSON. Each writer streams, in bounded memory.

use std::borrow::Cow;
use std::io::{self, Write};

use rowmill_compiler::base::value::Value;
use rowmill_runtime::db::ResultColumn;
use rowmill_runtime::json;

use super::table::Columns;
use super::{escape, format};

/// A table is printed this many rows or bytes at a time, and its columns are as wide as the first of them need.
const PAGE_ROWS: usize = 1_000;
const PAGE_BYTES: usize = PAGE_ROWS << 10;

pub trait RowWriter {
    /// Writes what comes before the first row.
    fn start(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn write_row(&mut self, row: &[Value]) -> io::Result<()>;

    /// Writes what comes after the last row. It is not called if the query fails.
    fn finish(&mut self) -> io::Result<()>;
}

pub struct TableWriter<W> {
    out: W,
    /// The rows that are not printed yet. The first page starts with the heading.
    page: Vec<Vec<String>>,
    page_bytes: usize,
    /// Absent until the first page is printed.
    columns: Option<Columns>,
}

impl<W: Write> TableWriter<W> {
    pub fn new(out: W, columns: &[ResultColumn]) -> Self {
        let heading = columns.iter().map(|column| column.name.clone()).collect();
        Self { out, page: vec![heading], page_bytes: 0, columns: None }
    }

    fn print_page(&mut self) -> io::Result<()> {
        let columns = self.columns.get_or_insert_with(|| Columns::fitted_to(&self.page));
        self.page_bytes = 0;
        for row in self.page.drain(..) {
            self.out.write_all(escape::for_terminal(&columns.line(&row)).as_bytes())?;
        }
        self.out.flush()
    }
}

impl<W: Write> RowWriter for TableWriter<W> {
    fn write_row(&mut self, row: &[Value]) -> io::Result<()> {
        let cells: Vec<_> = row.iter().map(|value| format::value(value).replace('\n', "\\n")).collect();
        self.page_bytes += cells.iter().map(String::len).sum::<usize>();
        self.page.push(cells);
        if self.page.len() >= PAGE_ROWS || self.page_bytes >= PAGE_BYTES {
            self.print_page()?;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.print_page()
    }
}

/// Writes NULL as an empty field, and a blob as its bytes in hex.
pub struct CsvWriter<W: Write> {
    out: csv::Writer<W>,
    columns: Vec<ResultColumn>,
    is_terminal: bool,
}

impl<W: Write> CsvWriter<W> {
    pub fn new(out: W, columns: &[ResultColumn], is_terminal: bool) -> Self {
        Self { out: csv::Writer::from_writer(out), columns: columns.to_vec(), is_terminal }
    }
}

impl<W: Write> RowWriter for CsvWriter<W> {
    fn start(&mut self) -> io::Result<()> {
        let names = self.columns.iter().map(|column| csv_text(column.name.as_bytes(), self.is_terminal));
        self.out.write_record(names).map_err(io_error)
    }

    fn write_row(&mut self, row: &[Value]) -> io::Result<()> {
        for value in row {
            let written = match value {
                Value::Null => self.out.write_field(""),
                Value::Text(bytes) => self.out.write_field(csv_text(bytes, self.is_terminal)),
                Value::Blob(bytes) => self.out.write_field(Value::hex(bytes)),
                number => self.out.write_field(number.to_string()),
            };
            written.map_err(io_error)?;
        }
        // A record with no fields ends the line.
        self.out.write_record(None::<&[u8]>).map_err(io_error)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The `csv` crate's own conversion would hide that the pipe was closed.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// The cell for some text. A spreadsheet takes a cell that starts with `'` as text, whatever follows.
fn csv_text(bytes: &[u8], is_terminal: bool) -> Cow<'_, [u8]> {
    let text = String::from_utf8_lossy(bytes);
    let cell = if is_terminal { Cow::Owned(escape::for_terminal(&text).into_bytes()) } else { Cow::Borrowed(bytes) };
    if is_formula(&text) { Cow::Owned([b"'", &*cell].concat()) } else { cell }
}

/// Whether a spreadsheet might evaluate the text. Some skip blanks first, and some take the full-width signs too.
fn is_formula(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    let has_sign = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = || text.parse::<f64>().is_ok_and(f64::is_finite);
    text.starts_with(['\t', '\r']) || (has_sign && !is_number())
}

/// Writes an array of objects, one to a line.
pub struct JsonWriter<W> {
    out: W,
    columns: Vec<ResultColumn>,
    has_rows: bool,
    /// Kept between rows, to save allocations.
    line: Vec<u8>,
}

impl<W: Write> JsonWriter<W> {
    pub fn new(out: W, columns: &[ResultColumn]) -> Self {
        Self { out, columns: columns.to_vec(), has_rows: false, line: Vec::new() }
    }
}

impl<W: Write> RowWriter for JsonWriter<W> {
    fn write_row(&mut self, row: &[Value]) -> io::Result<()> {
        self.line.clear();
        self.line.extend(if self.has_rows { b",\n" } else { b"[\n" });
        self.has_rows = true;
        json::write_object(&mut self.line, &self.columns, row).map_err(io::Error::other)?;
        self.out.write_all(escape::json_for_terminal(&String::from_utf8_lossy(&self.line)).as_bytes())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.write_all(if self.has_rows { b"\n]\n" } else { b"[]\n" })?;
        self.out.flush()
    }
}
