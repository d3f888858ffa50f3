//! Everything that rowmill prints or writes for its user: text for the terminal, JSON, CSV and HTML.
//!
//! Results go to standard output, and progress and messages to standard error. No data reaches a terminal as an escape
//! sequence, and no message shows a password.

pub mod diagram;
pub mod error;
pub mod escape;
pub mod file;
pub mod format;
pub mod html;
pub mod job_text;
pub mod passwords;
pub mod plan;
pub mod progress;
pub mod rows;
pub mod status;
pub mod summary;
pub mod table;
pub mod terminal;
pub mod trial;
pub mod undo;
