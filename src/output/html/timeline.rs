//! Lays a step's chunks and its throughput out over one axis of time. Its size does not grow with the chunks.

use rowmill_runtime::status::{ChunkRecord, ChunkState, Skip};
use serde_json::{Value, json};

use super::seconds;
use crate::output::format;

const WIDTH: f64 = 800.0;
const MOST_BARS: usize = 100;
const BINS: usize = 80;
const RATE_HEIGHT: f64 = 70.0;

/// Maps time to width. A pause that would crowd out the work, such as a night before a resume, is drawn narrow.
struct Axis {
    start: f64,
    /// The start and length of each such pause.
    pauses: Vec<(f64, f64)>,
    /// The seconds that one is drawn as, and those of the whole axis.
    narrow: f64,
    length: f64,
}

impl Axis {
    fn new(mut spans: Vec<(f64, f64)>) -> Option<Self> {
        spans.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (start, mut end, mut pauses) = (spans.first()?.0, spans[0].1, Vec::new());
        for (from, to) in spans {
            pauses.extend((from > end).then_some((end, from - end)));
            end = end.max(to);
        }
        let busy = (end - start - pauses.iter().map(|(_, length)| length).sum::<f64>()).max(1e-3);
        pauses.retain(|(_, length)| *length > busy.max(1.0));
        let narrow = busy / 20.0;
        Some(Self {
            start,
            narrow,
            length: (end - start - pauses.iter().map(|(_, length)| length - narrow).sum::<f64>()).max(1e-3),
            pauses,
        })
    }

    fn x(&self, time: f64) -> f64 {
        let saved: f64 =
            self.pauses.iter().filter(|(from, _)| *from < time).map(|(_, length)| length - self.narrow).sum();
        (time - self.start - saved) / self.length * WIDTH
    }
}

fn span(chunk: &ChunkRecord) -> Option<(f64, f64)> {
    let start = seconds(chunk.started_at.as_ref())?;
    Some((start, seconds(chunk.ended_at.as_ref()).unwrap_or(start).max(start + 5e-4)))
}

fn round(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}

/// Absent if no chunk has started.
pub fn layout(chunks: &[ChunkRecord], skips: &[Skip]) -> Option<Value> {
    let axis = Axis::new(chunks.iter().filter_map(span).collect())?;
    let with_skips: std::collections::HashSet<_> = skips.iter().map(|skip| skip.chunk).collect();
    let each = chunks.len().div_ceil(MOST_BARS);
    let rows: Vec<_> = chunks.chunks(each).collect();
    let pitch = (240.0 / rows.len() as f64).clamp(2.4, 20.0);
    let (mut labels, mut bars): (Vec<(f64, f64, usize)>, Vec<Value>) = Default::default();
    for (row, chunks) in rows.iter().enumerate() {
        let (y, first) = (row as f64 * pitch, &chunks[0]);
        // A label goes where its wave starts, or a little lower if there is no room.
        let text_y = labels.last().map_or(0.0, |(_, last, _)| last + 13.0).max(y + 10.0);
        if (row == 0 || rows[row - 1][0].wave != first.wave) && text_y <= y + 10.0 + pitch / 2.0 {
            labels.push((y, text_y, first.wave));
        }
        let Some((from, to)) =
            chunks.iter().filter_map(span).reduce(|(from, to), (start, end)| (from.min(start), to.max(end)))
        else {
            continue;
        };
        let notable = [ChunkState::Failed, ChunkState::Skipped, ChunkState::Running, ChunkState::Pending];
        let state = notable
            .into_iter()
            .find(|state| chunks.iter().any(|chunk| chunk.state == *state && chunk.started_at.is_some()))
            .unwrap_or(ChunkState::Done);
        let name = if chunks.len() == 1 {
            format!("chunk {}, {}", first.number, super::keys(first))
        } else {
            format!("chunks {} to {}", first.number, first.number + chunks.len() - 1)
        };
        let title = format!(
            "{name}: {} in {}",
            format::many(chunks.iter().map(|chunk| chunk.rows).sum::<u64>(), "row"),
            format::duration(to - from)
        );
        let is_retried = state == ChunkState::Done
            && chunks.iter().any(|chunk| chunk.faults > 0 || with_skips.contains(&chunk.number));
        let (x, width) = (axis.x(from), (axis.x(to) - axis.x(from)).max(2.0));
        bars.push(json!({
            "x": round(x), "y": round(y), "width": round(width), "state": state, "is_retried": is_retried,
            "is_even": each == 1 && first.wave % 2 == 0, "title": title,
        }));
    }
    let (rates, peak) = rates(chunks, &axis);
    let end = chunks.iter().filter_map(span).map(|(_, end)| end).fold(axis.start, f64::max);
    Some(json!({
        "height": round(rows.len() as f64 * pitch),
        "thickness": round(pitch * if pitch > 4.0 { 0.8 } else { 1.0 }),
        "each": each,
        "bars": bars,
        "labels": labels.iter().map(|(y, text_y, wave)| json!({"y": round(*y), "text_y": round(*text_y), "wave": wave})).collect::<Vec<_>>(),
        "pauses": axis.pauses.iter().take(MOST_BARS).map(|(from, length)| json!({"x": round(axis.x(*from)), "width": round(axis.narrow / axis.length * WIDTH), "took": format::duration(*length)})).collect::<Vec<_>>(),
        "rates": rates,
        "peak": format::roughly(peak),
        "took": format::duration(end - axis.start),
    }))
}

/// The rows a second in each slice of the axis, with each chunk's rows spread over its time; and the highest.
fn rates(chunks: &[ChunkRecord], axis: &Axis) -> (Vec<Value>, f64) {
    let bin = WIDTH / BINS as f64;
    let mut rates = [0.0; BINS];
    for (chunk, (start, end)) in
        chunks.iter().filter(|chunk| chunk.ended_at.is_some()).filter_map(|chunk| Some((chunk, span(chunk)?)))
    {
        let (from, to) = (axis.x(start) / bin, axis.x(end) / bin);
        for (index, rate) in rates.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
            let share = (to.min(index as f64 + 1.0) - from.max(index as f64)) / (to - from).max(1e-9);
            *rate += chunk.rows as f64 * share / (axis.length / BINS as f64);
        }
    }
    let peak = rates.into_iter().fold(0.0, f64::max);
    let column = |(index, rate): (usize, &f64)| {
        let height = rate / peak * RATE_HEIGHT;
        json!({"x": round(index as f64 * bin), "y": round(RATE_HEIGHT - height), "width": bin - 1.0, "height": round(height), "rate": format::roughly(*rate)})
    };
    (rates.iter().enumerate().filter(|(_, rate)| **rate > 0.0).map(column).collect(), peak)
}
