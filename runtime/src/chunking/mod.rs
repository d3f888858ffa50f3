//! Finds where a step's chunks and batches begin and end. It only reads.

pub mod planner;
pub mod seek;
