//! Turns the text of a job file into checked, key-bounded SQL, and that into a DAG of chunks.
//!
//! ```text
//! text --parse--> Job --render--> Rendered --check--> Program --plan--> Dag
//!        nom            minijinja               ^ Catalog         ^ boundaries, from the runtime
//! ```
//!
//! [`check`] outlines each statement ([`sql`]), lists what it reads and writes (`effects`), has the [`rules`] judge
//! that, and splices in the bounds ([`generate`]). A [`Program`] can only come from it.
//!
//! There is no database driver here, no clock and no thread.

pub mod base;
pub mod catalog;
mod check;
pub mod dialect;
mod effects;
pub mod generate;
pub mod job;
pub mod program;
pub mod query;
mod rewrite;
pub mod rules;
pub mod sql;

pub use self::check::check;
pub use self::job::parse::parse;
pub use self::job::render::{Definition, Rendered, render};
pub use self::program::Program;
