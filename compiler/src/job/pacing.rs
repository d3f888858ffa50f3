//! How a step is cut up and how fast it goes. None of this can change a finished step's result,
//! so all of it may be edited between a stop and a resume.

use std::fmt;
use std::time::Duration;

use jiff::civil::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pacing {
    pub chunking: Chunking,
    /// How long one batch should hold its locks.
    pub hold: Option<Duration>,
    /// The most rows that one batch may take.
    pub batch_rows: Option<u64>,
    pub degree: Degree,
    pub waves: Waves,
    pub retry: Retry,
    pub on_error: OnError,
    pub throttles: Vec<Throttle>,
    pub window: Option<Window>,
    /// Whether the step goes on to rows that arrive after it has started.
    pub catch_up: bool,
}

impl Pacing {
    /// The pacing in the job language's own words, with the defaults that it has words for.
    pub fn clauses(&self) -> Vec<String> {
        let mut clauses = vec![self.chunking.clause()];
        if let Some(hold) = self.hold {
            clauses.push(format!("hold {}", spell_duration(hold)));
        }
        if let Some(rows) = self.batch_rows {
            clauses.push(format!("batch {rows} rows"));
        }
        clauses.push(self.degree.clause());
        clauses.extend(self.waves.clauses());
        clauses.push(format!("retry {} backoff {}", self.retry.times, spell_duration(self.retry.backoff)));
        match self.on_error {
            OnError::Stop => {}
            OnError::SkipChunk => clauses.push("on error skip chunk".to_owned()),
            OnError::SkipRows(most) => clauses.push(format!("on error skip rows up to {most}")),
        }
        clauses.extend(self.throttles.iter().map(Throttle::clause));
        if let Some(window) = &self.window {
            clauses.push(format!("window {window}"));
        }
        if self.catch_up {
            clauses.push("catch up".to_owned());
        }
        clauses
    }
}

/// How the source is cut into chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Chunking {
    #[default]
    Auto,
    Rows(u64),
    Ways(u64),
    Matches(u64),
    Blocks(u64),
    /// Chunks end at the values that a query gives.
    By,
}

impl Chunking {
    fn clause(self) -> String {
        match self {
            Self::Auto => "chunk auto".to_owned(),
            Self::Rows(rows) => format!("chunk {rows} rows"),
            Self::Ways(ways) => format!("chunk {ways} ways"),
            Self::Matches(matches) => format!("chunk {matches} matches"),
            Self::Blocks(blocks) => format!("chunk {blocks} blocks"),
            Self::By => "chunk by a query".to_owned(),
        }
    }
}

/// How many chunks run at the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Degree {
    /// Absent means the CPU count.
    pub workers: Option<usize>,
    pub min_percent: Option<u64>,
}

impl Degree {
    fn clause(self) -> String {
        let workers = self.workers.map_or("auto".to_owned(), |workers| workers.to_string());
        match self.min_percent {
            Some(percent) => format!("degree {workers} min {percent}%"),
            None => format!("degree {workers}"),
        }
    }
}

/// How chunks are grouped into waves, which run one after another.
#[derive(Clone, Debug, PartialEq)]
pub struct Waves {
    /// Chunks in each wave; the last size repeats. Empty means one wave.
    pub sizes: Vec<usize>,
    pub stagger: Duration,
    pub overlap: usize,
}

impl Default for Waves {
    fn default() -> Self {
        Self { sizes: Vec::new(), stagger: Duration::ZERO, overlap: 1 }
    }
}

impl Waves {
    /// The wave of each chunk in turn, counted from 1, without end.
    pub fn numbers(&self) -> impl Iterator<Item = usize> + '_ {
        let last = self.sizes.last().copied().unwrap_or(usize::MAX);
        let sizes = self.sizes.iter().copied().chain(std::iter::repeat(last));
        sizes.zip(1..).flat_map(|(size, wave)| std::iter::repeat_n(wave, size))
    }

    /// The last wave that must have ended before `wave` starts; 0 for none.
    pub fn barrier_before(&self, wave: usize) -> usize {
        (wave - 1) / self.overlap * self.overlap
    }

    fn clauses(&self) -> Vec<String> {
        let mut clauses = Vec::new();
        if !self.sizes.is_empty() {
            let sizes: Vec<_> = self.sizes.iter().map(usize::to_string).collect();
            clauses.push(format!("waves {} chunks", sizes.join(" then ")));
        }
        if !self.stagger.is_zero() || self.overlap > 1 {
            clauses.push(format!("stagger {} overlap {}", spell_duration(self.stagger), self.overlap));
        }
        clauses
    }
}

/// How often a batch is tried again after a transient fault, and the first wait before that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    pub times: u32,
    pub backoff: Duration,
    /// Whether the step has a `retry` clause.
    pub is_written: bool,
}

impl Default for Retry {
    fn default() -> Self {
        Self { times: 3, backoff: Duration::from_secs(1), is_written: false }
    }
}

/// What a step does when a batch fails for good.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnError {
    #[default]
    Stop,
    SkipChunk,
    /// Skips the rows that fail, up to this many.
    SkipRows(u64),
}

/// A limit that makes a step wait before its next batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Throttle {
    Load(f64),
    RowsPerSecond(u64),
    /// The share of the time for which it may hold its locks.
    Percent(u32),
    WalBytes(u64),
    Lag(Duration),
}

impl Throttle {
    fn clause(&self) -> String {
        match self {
            Self::Load(load) => format!("throttle load {load}"),
            Self::RowsPerSecond(rate) => format!("throttle {rate} rows/s"),
            Self::Percent(percent) => format!("throttle {percent}%"),
            Self::WalBytes(bytes) => format!("throttle wal {}KB", bytes / 1024),
            Self::Lag(lag) => format!("throttle lag {}", spell_duration(*lag)),
        }
    }
}

/// The hours of the day in which a step may run.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub opens: Time,
    pub closes: Time,
    /// Absent means the machine's zone.
    pub zone: Option<String>,
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}..{}", self.opens.strftime("%H:%M"), self.closes.strftime("%H:%M"))?;
        if let Some(zone) = &self.zone {
            write!(f, " \"{zone}\"")?;
        }
        Ok(())
    }
}

/// A duration as a job file would write it.
pub fn spell_duration(duration: Duration) -> String {
    let ms = duration.as_millis();
    let units = [(3_600_000, "h"), (60_000, "m"), (1_000, "s")];
    let (size, unit) = units.into_iter().find(|(size, _)| ms >= *size && ms.is_multiple_of(*size)).unwrap_or((1, "ms"));
    format!("{}{unit}", ms / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_wave_size_repeats() {
        let waves = Waves { sizes: vec![1, 3], ..Waves::default() };
        assert_eq!(waves.numbers().take(8).collect::<Vec<_>>(), [1, 2, 2, 2, 3, 3, 3, 4]);
        assert_eq!(Waves::default().numbers().nth(5_000), Some(1));
    }
}
