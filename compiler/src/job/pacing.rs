//! How a step is cut up and how fast it goes. None of this can change a finished step's result,
//! so all of it may be edited between a stop and a resume.

use std::fmt;
use std::time::Duration;

use jiff::civil::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pacing {
    pub chunking: Chunking,
    pub hold: Option<Duration>,
    pub batch_rows: Option<u64>,
    pub degree: Degree,
    pub waves: Waves,
    pub retry: Retry,
    pub on_error: OnError,
    pub throttles: Vec<Throttle>,
    pub window: Option<Window>,
    pub catch_up: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Chunking {
    #[default]
    Auto,
    Rows(u64),
    Ways(u64),
    Matches(u64),
    Blocks(u64),
    /// At the values of a query.
    By,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Degree {
    /// Absent means the CPU count.
    pub workers: Option<usize>,
    pub min_percent: Option<u64>,
}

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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retry {
    pub times: u32,
    pub backoff: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { times: 3, backoff: Duration::from_secs(1) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnError {
    #[default]
    Stop,
    SkipChunk,
    SkipRows(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Throttle {
    Load(f64),
    RowsPerSecond(u64),
    WalBytes(u64),
    Lag(Duration),
}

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
        self.zone.iter().try_for_each(|zone| write!(f, " \"{zone}\""))
    }
}

impl Pacing {
    /// The pacing in the job language's own words, with the defaults that it has words for.
    pub fn clauses(&self) -> Vec<String> {
        let mut clauses = vec![match self.chunking {
            Chunking::Auto => "chunk auto".to_owned(),
            Chunking::Rows(rows) => format!("chunk {rows} rows"),
            Chunking::Ways(ways) => format!("chunk {ways} ways"),
            Chunking::Matches(matches) => format!("chunk {matches} matches"),
            Chunking::Blocks(blocks) => format!("chunk {blocks} blocks"),
            Chunking::By => "chunk by a query".to_owned(),
        }];
        clauses.extend(self.hold.map(|hold| format!("hold {}", spell_duration(hold))));
        clauses.extend(self.batch_rows.map(|rows| format!("batch {rows} rows")));
        let workers = self.degree.workers.map_or("auto".to_owned(), |workers| workers.to_string());
        let least = self.degree.min_percent.map(|percent| format!(" min {percent}%"));
        clauses.push(format!("degree {workers}{}", least.unwrap_or_default()));
        if !self.waves.sizes.is_empty() {
            let sizes: Vec<_> = self.waves.sizes.iter().map(usize::to_string).collect();
            clauses.push(format!("waves {} chunks", sizes.join(" then ")));
        }
        if !self.waves.stagger.is_zero() || self.waves.overlap > 1 {
            clauses.push(format!("stagger {} overlap {}", spell_duration(self.waves.stagger), self.waves.overlap));
        }
        clauses.push(format!("retry {} backoff {}", self.retry.times, spell_duration(self.retry.backoff)));
        match self.on_error {
            OnError::Stop => {}
            OnError::SkipChunk => clauses.push("on error skip chunk".to_owned()),
            OnError::SkipRows(most) => clauses.push(format!("on error skip rows up to {most}")),
        }
        clauses.extend(self.throttles.iter().map(|throttle| match throttle {
            Throttle::Load(load) => format!("throttle load {load}"),
            Throttle::RowsPerSecond(rate) => format!("throttle {rate} rows/s"),
            Throttle::WalBytes(bytes) => format!("throttle wal {}KB", bytes >> 10),
            Throttle::Lag(lag) => format!("throttle lag {}", spell_duration(*lag)),
        }));
        clauses.extend(self.window.iter().map(|window| format!("window {window}")));
        clauses.extend(self.catch_up.then(|| "catch up".to_owned()));
        clauses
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
