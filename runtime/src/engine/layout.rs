//! How a source is stored, and how the engine would find a step's rows in it. None of that takes a read of its rows.

use rowmill_compiler::catalog::key::Partition;

/// Up to this many pages, a table is quick to read whole, and its chunks are cut by counting its rows.
pub const FEW_PAGES: u64 = 1_000;

#[derive(Default)]
pub struct SourceLayout {
    /// About how many it has, less those of the partitions that the step's condition rules out.
    pub pages: u64,
    /// Those that may have rows for the step, in the order in which they were made. Absent if it is not partitioned by
    /// ranges or lists.
    pub partitions: Option<Vec<SizedPartition>>,
    /// The number of the others, which are ruled out or empty.
    pub other_partitions: usize,
    /// How the engine would find the step's rows, if not by reading the table. It follows the word "by".
    pub index: Option<String>,
    /// Whether rows with neighbouring keys lie far apart, and the engine can read a range of pages instead.
    pub has_scattered_key: bool,
}

pub struct SizedPartition {
    pub partition: Partition,
    pub pages: u64,
}

/// In bytes.
#[derive(Default)]
pub struct DiskSpace {
    /// About what an online change takes until it has cleaned up, if every row stays. It is 0 if that is not known.
    pub needed: u64,
    pub free: Option<u64>,
}
