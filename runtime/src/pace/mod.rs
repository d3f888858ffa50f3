//! How fast a step goes: the size of its batches, its throttles, and the waits before its retries.

mod backoff;
mod fixed_cost;
mod lock_share;
mod pacer;
mod rate_limiter;
pub mod throttle;
mod window;

pub use self::backoff::{WAITING_PAUSE, backoff};
pub use self::fixed_cost::FixedCost;
pub use self::lock_share::LockShare;
pub use self::pacer::{BatchSize, Pacer};
pub use self::rate_limiter::{Acquired, RateLimiter, RatePermit};
