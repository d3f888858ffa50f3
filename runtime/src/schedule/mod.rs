//! Decides what runs when, and hands it to worker threads.

pub mod coordinator;
mod meter;
pub mod scheduler;
