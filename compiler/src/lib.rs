//! Turns the text of a job file into checked, key-bounded SQL, and that into a DAG of chunks. This crate is internal
//! to rowmill, and its interface may change in any release.
//!
//! ```text
//! text --parse--> Job --render--> Rendered --check--> Program --plan--> Dag
//!        nom            minijinja               ^ Catalog         ^ boundaries, from the runtime
//! ```
//!
//! [`check`] takes each step through four stages, and a [`Program`] can only come from it:
//!
//! ```text
//! SQL --analyse--> outlines and effects --rewrite--> the same, with fewer hazards --judge--> --generate--> Step
//!       ^ sql, effects                    ^ rules                                   ^ rules
//! ```
//!
//! `compile` is the driver, and `steps` has the stages of each kind of step. There is no database driver here, no
//! clock and no thread.

mod analyse;
pub mod base;
pub mod catalog;
mod compile;
pub mod dialect;
mod effects;
pub mod generate;
pub mod job;
mod judge;
pub mod program;
pub mod query;
mod rewrite;
mod rules;
pub mod sql;
mod steps;
#[cfg(test)]
mod test_job;

pub use self::compile::check;
pub use self::job::parse::parse;
pub use self::job::render::{Definition, Rendered, render};
pub use self::program::Program;
