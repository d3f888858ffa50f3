//! Everything that the command line prints.

pub mod error;
pub mod format;
pub mod html;
pub mod passwords;
pub mod progress;
pub mod summary;
pub mod terminal;
