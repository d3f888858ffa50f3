//! Finds a step's rows, and cuts them into chunks.

pub mod approach;
pub mod matches;
pub mod planner;
pub mod seek;
pub mod shard_query;
pub mod shards;
mod splitter;
pub mod storage;

pub use self::splitter::{Shares, Splitter, ranges};
