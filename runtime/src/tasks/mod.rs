//! Carries out the scheduler's tasks, with one file for each kind of task.
//!
//! A [`Worker`] makes attempts at a task until one of them ends it, and [`recovery`] decides what to do about each
//! fault. Whatever must outlive an attempt or a connection is in the task's [`TaskRunner`](runner::TaskRunner).

mod chunk;
mod finish;
mod gate;
mod online;
mod page_freer;
mod recovery;
mod runner;
mod save_keys;
mod start;
mod unchunked;
mod worker;

pub use self::worker::Worker;
