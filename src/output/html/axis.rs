//! The time axis of a step's timeline.

/// The width of the axis in the picture.
pub const WIDTH: f64 = 800.0;
/// The shortest axis, in seconds, so that nothing is divided by zero.
const SHORTEST: f64 = 1e-3;

/// A stretch of time, in seconds since 1970.
#[derive(Clone, Copy)]
pub struct Interval {
    pub start: f64,
    pub end: f64,
}

impl Interval {
    pub fn seconds(self) -> f64 {
        self.end - self.start
    }

    /// The shortest interval that holds both.
    pub fn union(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// Maps time to width. A pause that would crowd out the work, such as a night before a resume, is drawn narrow.
pub struct Axis {
    pub whole: Interval,
    pub long_pauses: Vec<Interval>,
    /// The seconds that each long pause is drawn as.
    drawn_pause_seconds: f64,
    /// The seconds that the whole axis is drawn as.
    pub drawn_seconds: f64,
}

impl Axis {
    /// The axis for the intervals in which work was done, if there are any.
    pub fn new(mut work: Vec<Interval>) -> Option<Self> {
        work.sort_by(|one, other| one.start.total_cmp(&other.start));
        let mut whole = *work.first()?;
        let mut pauses = Vec::new();
        for interval in work {
            if interval.start > whole.end {
                pauses.push(Interval { start: whole.end, end: interval.start });
            }
            whole = whole.union(interval);
        }
        let idle: f64 = pauses.iter().map(|pause| pause.seconds()).sum();
        let busy = (whole.seconds() - idle).max(SHORTEST);
        pauses.retain(|pause| pause.seconds() > busy.max(1.0));
        let drawn_pause_seconds = busy / 20.0;
        let left_out: f64 = pauses.iter().map(|pause| pause.seconds() - drawn_pause_seconds).sum();
        let drawn_seconds = (whole.seconds() - left_out).max(SHORTEST);
        Some(Self { whole, long_pauses: pauses, drawn_pause_seconds, drawn_seconds })
    }

    pub fn x(&self, time: f64) -> f64 {
        let earlier_pauses = self.long_pauses.iter().filter(|pause| pause.start < time);
        let left_out: f64 = earlier_pauses.map(|pause| pause.seconds() - self.drawn_pause_seconds).sum();
        (time - self.whole.start - left_out) / self.drawn_seconds * WIDTH
    }

    pub fn pause_width(&self) -> f64 {
        self.drawn_pause_seconds / self.drawn_seconds * WIDTH
    }
}
