//! Decides what runs when, and hands it to worker threads.

mod coordinator;
mod progress_meter;
mod scheduler;
mod wait_reporter;
mod worker_pool;

pub use self::coordinator::{Round, RoundResult};
pub use self::scheduler::Phase;
