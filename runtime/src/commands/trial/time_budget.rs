//! Keeps the trial of a step short, whatever its statements or its program do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

/// What is under way when the time is up has this long to end by itself.
const GRACE: Duration = Duration::from_secs(4);

pub struct TimeBudget {
    /// No new batch starts after this.
    pub ends_at: Instant,
    /// For the step's connection and its program. It is set after the grace, or when the user interrupts.
    pub interrupt: Arc<AtomicBool>,
    /// Dropping it ends the thread that sets that.
    _stop: Sender<()>,
}

impl TimeBudget {
    pub fn start(time: Duration, user_interrupt: Arc<AtomicBool>) -> Self {
        let ends_at = Instant::now() + time;
        let interrupt = Arc::<AtomicBool>::default();
        let flag = interrupt.clone();
        let (stop, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
                if user_interrupt.load(Relaxed) || Instant::now() > ends_at + GRACE {
                    flag.store(true, Relaxed);
                }
            }
        });
        Self { ends_at, interrupt, _stop: stop }
    }

    pub fn time_left(&self) -> Duration {
        self.ends_at.saturating_duration_since(Instant::now())
    }
}
