//! Turns a step as it was written into one that can run in batches.

pub(crate) mod aggregate;
