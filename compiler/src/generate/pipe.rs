//! The SQL on either side of the user's program.

use std::time::Duration;

use super::BoundedSql;

pub struct Pipe {
    /// The rows of the batch table, as the program gets them.
    pub read: BoundedSql,
    pub command: Vec<String>,
    /// Run for each line that the program prints, with its fields as parameters.
    pub write: Vec<BoundedSql>,
    pub timeout: Option<Duration>,
}
