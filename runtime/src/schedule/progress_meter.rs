//! A step's rate and the time that it has left, from how it has gone lately.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::scheduler::ChunkCount;
use crate::base::Progress;

const RATE_WINDOW: Duration = Duration::from_secs(5);
/// The time left goes by this many of the last moments at which chunks were seen to have ended.
const CHUNK_SAMPLES: usize = 50;

/// Neither list is ever empty.
pub struct ProgressMeter {
    rows: VecDeque<Reading>,
    ended_chunks: VecDeque<Reading>,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    count: u64,
}

impl ProgressMeter {
    pub fn new(chunks: ChunkCount, rows: u64) -> Self {
        let at = Instant::now();
        Self {
            rows: [Reading { at, count: rows }].into(),
            ended_chunks: [Reading { at, count: chunks.ended as u64 }].into(),
        }
    }

    pub fn read(&mut self, step: &str, chunks: ChunkCount, rows: u64) -> Progress {
        let at = Instant::now();
        Progress {
            step: step.to_owned(),
            chunks_done: chunks.ended,
            chunks: chunks.all,
            rows,
            rows_per_second: self.rate(Reading { at, count: rows }),
            seconds_left: self.seconds_left(Reading { at, count: chunks.ended as u64 }, chunks.all - chunks.ended),
        }
    }

    fn rate(&mut self, now: Reading) -> f64 {
        self.rows.push_back(now);
        while self.rows.len() > 2 && now.at - self.rows[1].at > RATE_WINDOW {
            self.rows.pop_front();
        }
        let first = self.rows[0];
        (now.count - first.count) as f64 / (now.at - first.at).as_secs_f64().max(1e-3)
    }

    /// Absent until a chunk has been seen to end.
    fn seconds_left(&mut self, now: Reading, chunks_left: usize) -> Option<f64> {
        if self.ended_chunks.back()?.count != now.count {
            self.ended_chunks.push_back(now);
            if self.ended_chunks.len() > CHUNK_SAMPLES {
                self.ended_chunks.pop_front();
            }
        }
        let first = *self.ended_chunks.front()?;
        let last = *self.ended_chunks.back()?;
        if last.count <= first.count {
            return None;
        }
        let per_chunk = (last.at - first.at).as_secs_f64() / (last.count - first.count) as f64;
        let into_next_chunk = (now.at - last.at).as_secs_f64().min(per_chunk);
        Some((per_chunk * chunks_left as f64 - into_next_chunk).max(0.0))
    }
}
