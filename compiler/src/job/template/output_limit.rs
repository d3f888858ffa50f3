//! Stops a template whose output grows past the limit for a block.

use std::io;

use crate::base::limits;

/// Counts the bytes that are written to it, and keeps none.
#[derive(Default)]
pub struct OutputLimit {
    written: usize,
}

impl OutputLimit {
    pub fn count(&mut self, bytes: usize) -> io::Result<usize> {
        self.written += bytes;
        if self.written > limits::BLOCK_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
    }
}

impl io::Write for OutputLimit {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.count(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
