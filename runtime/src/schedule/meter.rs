//! A step's rate and the time that it has left, from how it has gone lately.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::base::Progress;

const RATE_WINDOW: Duration = Duration::from_secs(5);
/// The time left goes by this many of the last moments at which chunks were seen to have ended.
const MARKS: usize = 50;

pub struct Meter {
    rows: VecDeque<(Instant, u64)>,
    chunks: VecDeque<(Instant, usize)>,
}

impl Meter {
    pub fn new(chunks_done: usize, rows: u64) -> Self {
        Self { rows: [(Instant::now(), rows)].into(), chunks: [(Instant::now(), chunks_done)].into() }
    }

    pub fn read(&mut self, step: &str, (chunks_done, chunks): (usize, usize), rows: u64) -> Progress {
        let now = Instant::now();
        self.rows.push_back((now, rows));
        while self.rows.len() > 2 && now - self.rows[1].0 > RATE_WINDOW {
            self.rows.pop_front();
        }
        if self.chunks.back().is_some_and(|(_, done)| *done != chunks_done) {
            self.chunks.push_back((now, chunks_done));
            self.chunks.drain(..self.chunks.len().saturating_sub(MARKS));
        }
        let ((rows_since, rows_then), (chunks_since, chunks_then)) = (self.rows[0], self.chunks[0]);
        let last_end = self.chunks[self.chunks.len() - 1].0;
        let each = (chunks_done > chunks_then)
            .then(|| (last_end - chunks_since).as_secs_f64() / (chunks_done - chunks_then) as f64);
        Progress {
            step: step.to_owned(),
            chunks_done,
            chunks,
            rows,
            rows_per_second: (rows - rows_then) as f64 / (now - rows_since).as_secs_f64().max(1e-3),
            seconds_left: each
                .map(|each| (each * (chunks - chunks_done) as f64 - (now - last_end).as_secs_f64().min(each)).max(0.0)),
        }
    }
}
