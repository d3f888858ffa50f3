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
pub mod engine;
mod forget;
pub mod json;
mod pace;
mod pipe;
pub mod plan;
pub mod postgres;
pub mod presence;
pub mod query;
mod records;
mod run;
mod schedule;
pub mod sqlite;
pub mod status;
pub mod target;
pub mod trial;
mod work;

pub use self::base::{Error, Event, Failure, Fault, FaultKind, Options, Progress, Refusal, Request, cpus};
pub use self::forget::forget;
pub use self::run::{Ending, Outcome, run};
