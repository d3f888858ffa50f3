//! Turns the text of a job file into checked, key-bounded SQL, and that into a DAG of chunks. This crate is internal
//! to rowmill, and its interface may change in any release.
//!
//! ```text
//! text --parse--> Job --render--> Rendered --compile--> Program --with chunks--> Dag
//!        nom            minijinja              ^ Catalog            ^ from the runtime
//! ```
//!
//! [`compile()`] takes each step through four stages, and a [`Program`] can only come from it:
//!
//! ```text
//! SQL --analyse--> effects --rewrite--> work with fewer hazards --judge--> allowed work --generate--> Step
//! ```
//!
//! `steps` has the stages of each kind of step, and [`plain_sql`] makes the text of a job from a script. There is no database driver here, no clock and no thread.

mod analyse;
pub mod base;
pub mod catalog;
mod compile;
pub mod dialect;
mod effects;
pub mod generate;
pub mod job;
mod judge;
pub mod plain_sql;
pub mod program;
pub mod query;
mod rewrite;
mod rules;
pub mod sql;
mod steps;
#[cfg(test)]
mod test_job;

pub use self::compile::{compile, foresee, has_ddl_to_try};
pub use self::job::parse::parse;
pub use self::job::render::{Definition, Rendered, render};
pub use self::program::Program;
