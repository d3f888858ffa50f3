//! Runs a compiled job on a database. It emits [`Event`]s, and never prints. This crate is internal to rowmill, and its
//! interface may change in any release.
//!
//! Each folder imports only from those below it:
//!
//! ```text
//! commands    run, plan, try, status, pause and tune, forget, undo, query
//! schedule    the scheduler over the DAG, and the coordinator that hands its tasks to worker threads
//! tasks       a worker's tasks: start a step, run a chunk, ask a gate, finish; and what to do about a fault
//! batch       a chunk's batches, by one protocol for a single writer and one for many
//! context     what the workers share, and the verified transaction
//! admission   a new run, a resume or a refusal
//! steps       what each kind of step does
//! chunking, pace, pipe
//! engine      what a run needs from a database beyond SQL; `sqlite` and `postgres` implement it
//! records     the `rowmill_*` tables
//! db          connections and transactions
//! base        errors, events and the request
//! ```
//!
//! To follow a batch from the command to its commit, read `commands/run.rs`, `schedule/coordinator.rs`,
//! `tasks/worker.rs`, `tasks/chunk.rs`, `batch/single_writer.rs` or `batch/many_writers.rs`, `batch/prepared.rs`,
//! `records/checkpoint.rs` and `context/transaction.rs`.

mod admission;
mod base;
mod batch;
mod chunking;
mod commands;
mod context;
pub mod db;
pub mod engine;
mod pace;
mod pipe;
pub mod postgres;
mod records;
mod schedule;
pub mod sqlite;
mod steps;
pub mod target;
mod tasks;

pub use self::base::suspension::suspend;
pub use self::base::{
    Error, Event, FailedBatch, Failure, Fault, FaultKind, OnlinePhase, Only, Options, Progress, Refusal, Request,
    ResultSet, cpus,
};
pub use self::commands::forget::forget;
pub use self::commands::run::{Ending, Outcome, run};
pub use self::commands::steer::steer;
pub use self::commands::{plain_sql, plan, query, status, trial, undo};
pub use self::db::json;
