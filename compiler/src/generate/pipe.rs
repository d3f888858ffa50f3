//! The SQL on either side of the user's program.

use std::time::Duration;

use super::Bounded;

pub struct Pipe {
    /// The rows of the batch table, as the program gets them.
    pub read: Bounded,
    pub command: Vec<String>,
    /// Run for each line that the program prints, with its fields as parameters.
    pub write: Vec<Bounded>,
    pub timeout: Option<Duration>,
}
