//! Lays a step's chunks and its throughput out over one axis of time. Its size does not grow with the chunks.

use std::collections::HashSet;

use rowmill_compiler::catalog::key::KeyRange;
use rowmill_runtime::status::{ChunkRecord, ChunkState, Skip};
use serde_json::{Value, json};

use super::axis::{Axis, Interval, WIDTH};
use crate::output::format;

/// With more chunks than this, a bar stands for several.
const MOST_BARS: usize = 100;
/// The height that the bars share, as long as each gets between the least and the most.
const BARS_HEIGHT: f64 = 240.0;
const LEAST_ROW_HEIGHT: f64 = 2.4;
const MOST_ROW_HEIGHT: f64 = 20.0;
const LEAST_BAR_WIDTH: f64 = 2.0;
/// A wave's label takes up a line of this height, and its baseline is this far below the top of its row.
const LABEL_HEIGHT: f64 = 13.0;
const LABEL_BASELINE: f64 = 10.0;
/// The chart of throughput has a column for each slice of the axis.
const SLICES: usize = 80;
const THROUGHPUT_HEIGHT: f64 = 70.0;

/// Absent if no chunk has started.
pub fn layout(chunks: &[ChunkRecord], skips: &[Skip]) -> Option<Value> {
    let axis = Axis::new(chunks.iter().filter_map(running_time).collect())?;
    let chunks_per_bar = chunks.len().div_ceil(MOST_BARS);
    let rows: Vec<_> = chunks.chunks(chunks_per_bar).collect();
    let timeline = Timeline {
        axis,
        chunks_per_bar,
        row_height: (BARS_HEIGHT / rows.len() as f64).clamp(LEAST_ROW_HEIGHT, MOST_ROW_HEIGHT),
        chunks_with_skips: skips.iter().map(|skip| skip.chunk).collect(),
    };
    let rates = timeline.rows_per_second(chunks);
    let peak = rates.into_iter().fold(0.0, f64::max);
    Some(json!({
        "height": round(rows.len() as f64 * timeline.row_height),
        "thickness": round(timeline.bar_thickness()),
        "each": chunks_per_bar,
        "bars": rows.iter().enumerate().filter_map(|(row, chunks)| timeline.bar(row, chunks)).collect::<Vec<_>>(),
        "labels": timeline.wave_labels(&rows),
        "pauses": timeline.pauses(),
        "rates": throughput_columns(&rates, peak),
        "peak": format::roughly(peak),
        "took": format::duration(timeline.axis.whole.seconds()),
    }))
}

struct Timeline {
    axis: Axis,
    chunks_per_bar: usize,
    row_height: f64,
    chunks_with_skips: HashSet<usize>,
}

impl Timeline {
    /// Thin bars have no room for a gap between them.
    fn bar_thickness(&self) -> f64 {
        if self.row_height > 4.0 { self.row_height * 0.8 } else { self.row_height }
    }

    /// The bar for the chunks of one row, if any of them has started.
    fn bar(&self, row: usize, chunks: &[ChunkRecord]) -> Option<Value> {
        let time = chunks.iter().filter_map(running_time).reduce(Interval::union)?;
        let state = most_notable_state(chunks);
        let had_errors = |chunk: &ChunkRecord| chunk.faults > 0 || self.chunks_with_skips.contains(&chunk.number);
        let x = self.axis.x(time.start);
        Some(json!({
            "x": round(x),
            "y": round(row as f64 * self.row_height),
            "width": round((self.axis.x(time.end) - x).max(LEAST_BAR_WIDTH)),
            "state": state,
            "is_retried": state == ChunkState::Done && chunks.iter().any(had_errors),
            "is_even": self.chunks_per_bar == 1 && chunks[0].wave.is_multiple_of(2),
            "title": bar_title(chunks, time),
        }))
    }

    /// A label goes where its wave starts, or a little lower if there is no room. Failing that, it is left out.
    fn wave_labels(&self, rows: &[&[ChunkRecord]]) -> Vec<Value> {
        let mut labels = Vec::new();
        let mut first_free_y = 0.0_f64;
        for (row, chunks) in rows.iter().enumerate() {
            let wave = chunks[0].wave;
            let starts_wave = row == 0 || rows[row - 1][0].wave != wave;
            let y = row as f64 * self.row_height;
            let text_y = first_free_y.max(y + LABEL_BASELINE);
            if starts_wave && text_y <= y + LABEL_BASELINE + self.row_height / 2.0 {
                labels.push(json!({"y": round(y), "text_y": round(text_y), "wave": wave}));
                first_free_y = text_y + LABEL_HEIGHT;
            }
        }
        labels
    }

    fn pauses(&self) -> Vec<Value> {
        let mut pauses = Vec::new();
        for pause in self.axis.long_pauses.iter().take(MOST_BARS) {
            pauses.push(json!({
                "x": round(self.axis.x(pause.start)),
                "width": round(self.axis.pause_width()),
                "took": format::duration(pause.seconds()),
            }));
        }
        pauses
    }

    /// The throughput in each slice of the axis, with the rows of each chunk that has ended spread over its time.
    fn rows_per_second(&self, chunks: &[ChunkRecord]) -> [f64; SLICES] {
        let slice_width = WIDTH / SLICES as f64;
        let slice_seconds = self.axis.drawn_seconds / SLICES as f64;
        let mut rates = [0.0; SLICES];
        for chunk in chunks.iter().filter(|chunk| chunk.ended_at.is_some()) {
            let Some(time) = running_time(chunk) else { continue };
            let from = self.axis.x(time.start) / slice_width;
            let to = self.axis.x(time.end) / slice_width;
            for (slice, rate) in rates.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                let overlap = to.min(slice as f64 + 1.0) - from.max(slice as f64);
                let share = overlap / (to - from).max(1e-9);
                *rate += chunk.rows as f64 * share / slice_seconds;
            }
        }
        rates
    }
}

fn throughput_columns(rates: &[f64], peak: f64) -> Vec<Value> {
    let slice_width = WIDTH / SLICES as f64;
    let mut columns = Vec::new();
    for (slice, &rate) in rates.iter().enumerate() {
        if rate > 0.0 {
            let height = rate / peak * THROUGHPUT_HEIGHT;
            columns.push(json!({
                "x": round(slice as f64 * slice_width),
                "y": round(THROUGHPUT_HEIGHT - height),
                "width": slice_width - 1.0,
                "height": round(height),
                "rate": format::roughly(rate),
            }));
        }
    }
    columns
}

/// Among the chunks that have started.
fn most_notable_state(chunks: &[ChunkRecord]) -> ChunkState {
    for state in [ChunkState::Failed, ChunkState::Skipped, ChunkState::Running, ChunkState::Pending] {
        if chunks.iter().any(|chunk| chunk.state == state && chunk.started_at.is_some()) {
            return state;
        }
    }
    ChunkState::Done
}

fn bar_title(chunks: &[ChunkRecord], time: Interval) -> String {
    let first = &chunks[0];
    let name = if chunks.len() == 1 {
        format!("chunk {}, {}", first.number, key_range_text(first))
    } else {
        format!("chunks {} to {}", first.number, first.number + chunks.len() - 1)
    };
    let rows: u64 = chunks.iter().map(|chunk| chunk.rows).sum();
    format!("{name}: {} in {}", format::counted(rows, "row"), format::duration(time.seconds()))
}

/// A finished step keeps no keys other than integers, and a `once` step has none.
pub fn key_range_text(chunk: &ChunkRecord) -> String {
    if chunk.range == KeyRange::default() { "no keys recorded".to_owned() } else { chunk.range.to_string() }
}

/// Absent if the chunk has not started. Times are stored in milliseconds, so each chunk is given at least half of one.
fn running_time(chunk: &ChunkRecord) -> Option<Interval> {
    let start = seconds(chunk.started_at.as_deref()?)?;
    let end = chunk.ended_at.as_deref().and_then(seconds).unwrap_or(start);
    Some(Interval { start, end: end.max(start + 5e-4) })
}

/// A stored time in seconds since 1970.
pub fn seconds(time: &str) -> Option<f64> {
    Some(time.parse::<jiff::Timestamp>().ok()?.as_millisecond() as f64 / 1e3)
}

/// Rounds to a tenth of a pixel, which keeps the page small.
fn round(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}
