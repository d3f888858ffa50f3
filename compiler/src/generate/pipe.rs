//! The SQL on either side of the user's program.

use std::time::Duration;

use super::{BatchRows, BoundedSql, KeyedSource};

#[derive(Clone)]
pub struct Pipe {
    /// The rows of the batch table, as the program gets them.
    pub read: BoundedSql,
    pub command: Vec<String>,
    /// Run for each line that the program prints, with its fields as parameters.
    pub write: Vec<BoundedSql>,
    pub timeout: Option<Duration>,
    /// Whether one process takes many batches, with an empty line after each.
    pub is_reused: bool,
}

impl Pipe {
    /// The statements of [`write`](Self::write). They go by the batch table, so they are the same for any batch.
    pub fn write_statements(&self, keyed: &KeyedSource) -> Vec<String> {
        self.write.iter().map(|statement| keyed.fill(statement, BatchRows::Keys)).collect()
    }
}
