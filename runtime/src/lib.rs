//! Runs a compiled job on a database. It emits [`Event`]s, and never prints.
//!
//! ```text
//! run ─ admission     new, resumed or refused; compiles the job
//!     └ coordinator   hands the scheduler's orders to workers, and listens for `pause` and `tune`
//!         ├ scheduler a pure state machine over steps, waves and chunks
//!         └ work      carries out one order; the pacer sizes its batches, and the brakes hold it back
//!             ├ records  the `rowmill_*` tables
//!             └ engine   sqlite or postgres
//! ```

mod admission;
mod base;
mod chunking;
mod commands;
pub mod db;
pub mod engine;
mod pace;
mod pipe;
pub mod postgres;
mod records;
mod schedule;
pub mod sqlite;
pub mod target;
mod tasks;

pub use self::base::{Error, Event, FailedBatch, Failure, Fault, FaultKind, Options, Progress, Refusal, Request, cpus};
pub use self::commands::forget::forget;
pub use self::commands::run::{Ending, Outcome, run};
pub use self::commands::steer::steer;
pub use self::commands::{plan, query, status, trial};
pub use self::db::json;
