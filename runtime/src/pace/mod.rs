//! How fast a step goes: the size of its batches, the waits between them, and its throttles.

pub mod pacer;
pub mod throttle;
mod window;
