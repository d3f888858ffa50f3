//! Numbers, times and tables as people read them.

use rowmill_compiler::base::value::Value;
use rowmill_runtime::Progress;

pub fn count(number: impl ToString) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Such as "1 row" or "2,000 rows".
pub fn many(number: impl ToString, noun: &str) -> String {
    let number = count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// To two figures, for an estimate.
pub fn roughly(number: f64) -> String {
    let unit = 10_f64.powi((number.max(1.0).log10() as i32 - 1).max(0));
    count(((number / unit).round() * unit) as u64)
}

pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        _ if seconds < 0.9995 => format!("{:.0}ms", seconds * 1e3),
        0..10 => format!("{seconds:.1}s"),
        10..60 => format!("{whole}s"),
        60..3_600 => format!("{}m {:02}s", whole / 60, whole % 60),
        _ => format!("{}h {:02}m", whole / 3_600, whole / 60 % 60),
    }
}

pub fn pace(rows: u64, rate: Option<f64>, seconds_left: Option<f64>) -> String {
    let rate = rate.map(|rate| format!(", {} rows/s", roughly(rate)));
    let left = seconds_left.map(|left| format!(", {} left", duration(left.max(1.0).round())));
    format!("{}{}{}", many(rows, "row"), rate.unwrap_or_default(), left.unwrap_or_default())
}

pub fn progress(progress: &Progress) -> String {
    let pace = pace(progress.rows, Some(progress.rows_per_second), progress.seconds_left);
    format!("{}/{} chunks, {pace}", count(progress.chunks_done), count(progress.chunks))
}

/// Text without its quotes, and anything else as SQL writes it.
pub fn plain(value: &Value) -> String {
    value.text().unwrap_or_else(|| value.to_string())
}

pub fn shortened(text: &str, most: usize) -> String {
    let line = text.replace(['\n', '\t'], " ");
    if line.chars().count() <= most { line } else { line.chars().take(most - 1).chain(['…']).collect() }
}

/// The widths of a table's columns, and which of them hold only numbers.
pub struct Layout(Vec<(usize, bool)>);

impl Layout {
    /// The first row is the heading.
    pub fn of(rows: &[Vec<String>]) -> Self {
        let is_number =
            |cell: &String| cell == "NULL" || cell.chars().all(|c| c.is_ascii_digit() || ",./-".contains(c));
        let column = |column: usize| {
            let cells = || rows.iter().filter_map(move |row| row.get(column));
            (
                cells().map(|cell| cell.chars().count()).max().unwrap_or_default(),
                rows.len() > 1 && cells().skip(1).all(is_number),
            )
        };
        Self((0..rows.first().map_or(0, Vec::len)).map(column).collect())
    }

    pub fn line(&self, row: &[String]) -> String {
        let cells = row.iter().zip(&self.0).map(|(cell, (width, is_number))| {
            let padding = " ".repeat(width.saturating_sub(cell.chars().count()));
            if *is_number { padding + cell } else { format!("{cell}{padding}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    }
}

pub fn table(indent: &str, heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = std::iter::once(heading.iter().map(|name| (*name).to_owned()).collect()).chain(rows).collect();
    let layout = Layout::of(&rows);
    rows.iter().map(|row| format!("{indent}{}", layout.line(row))).collect()
}
