//! Numbers, times and values as people read them.

use rowmill_compiler::base::value::Value;

/// A whole number with commas between its thousands.
pub fn number(whole: impl ToString) -> String {
    let digits = whole.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A number with its noun, such as "1 row" or "2,000 rows".
pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = number(count);
    let plural = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// An estimate, rounded to two figures.
pub fn roughly(estimate: f64) -> String {
    number(rounded(estimate))
}

pub fn roughly_counted(estimate: f64, noun: &str) -> String {
    counted(rounded(estimate), noun)
}

fn rounded(estimate: f64) -> u64 {
    let dropped_digits = (estimate.max(1.0).log10() as i32 - 1).max(0);
    let unit = 10_f64.powi(dropped_digits);
    ((estimate / unit).round() * unit) as u64
}

pub fn duration(seconds: f64) -> String {
    if seconds < 0.9995 {
        return format!("{:.0}ms", seconds * 1e3);
    }
    let whole = seconds.round() as u64;
    match whole {
        0..10 => format!("{seconds:.1}s"),
        10..60 => format!("{whole}s"),
        60..3_600 => format!("{}m {:02}s", whole / 60, whole % 60),
        _ => format!("{}h {:02}m", whole / 3_600, whole / 60 % 60),
    }
}

/// Such as "5,000 rows, 1,200 rows/s, 12s left".
pub fn pace(rows: u64, rows_per_second: Option<f64>, seconds_left: Option<f64>) -> String {
    let mut text = counted(rows, "row");
    if let Some(rate) = rows_per_second {
        text += &format!(", {} rows/s", roughly(rate));
    }
    if let Some(seconds) = seconds_left {
        text += &format!(", {} left", duration(seconds.max(1.0).round()));
    }
    text
}

/// Text without its quotes, and any other value as SQL writes it.
pub fn value(value: &Value) -> String {
    value.text().unwrap_or_else(|| value.to_string())
}

/// The text on one line of at most `width` characters.
pub fn shortened(text: &str, width: usize) -> String {
    let line = text.replace(['\n', '\t'], " ");
    if line.chars().count() <= width { line } else { line.chars().take(width - 1).chain(['…']).collect() }
}
