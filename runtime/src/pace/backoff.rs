//! How long to wait before a retry.

use std::time::Duration;

use rowmill_compiler::job::pacing::Retry;

/// The time before the next try at what rowmill is holding back for of its own accord.
pub const WAITING_PAUSE: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(300);

/// `attempt` counts from 1. The wait doubles, with jitter so that workers do not come back together.
pub fn backoff(retry: Retry, attempt: u32) -> Duration {
    let factor = 1 << (attempt - 1).min(20);
    let doubled = retry.backoff.saturating_mul(factor).min(LONGEST.max(retry.backoff));
    doubled.mul_f64(1.0 + fastrand::f64() / 4.0)
}
