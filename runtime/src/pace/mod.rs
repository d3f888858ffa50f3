//! How fast a step goes: the size of its batches, its throttles, and the waits before its retries.

mod backoff;
mod pacer;
mod rate_limiter;
pub mod throttle;
mod window;

pub use self::backoff::backoff;
pub use self::pacer::{BatchSize, Pacer};
pub use self::rate_limiter::{Acquired, RateLimiter, RatePermit};
