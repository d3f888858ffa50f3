//! How a command ends, and the exit code that says so.

/// When a command runs on several databases, the first of these that any of them reached is its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Failed,
    Refused,
    Stopped,
    Skipped,
    Finished,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Finished => 0,
            Self::Failed => 1,
            Self::Refused => 2,
            Self::Stopped => 3,
            Self::Skipped => 4,
        }
    }

    /// The word for it in a summary and in the JSON log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Stopped => "stopped",
            Self::Skipped => "skipped",
        }
    }
}
