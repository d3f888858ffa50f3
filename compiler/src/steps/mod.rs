//! One module for each kind of step. Its `compile` calls the stages in order, and each stage is a function of its own:
//!
//! | Stage | It takes | It gives | It shares |
//! |---|---|---|---|
//! | `analyse` | The SQL as it is written | Valid statements with their effects | [`crate::analyse`] |
//! | `rewrite` | Those | Work that can run in batches | [`crate::rewrite`] |
//! | `judge` | That work | Refusals and warnings | [`crate::judge`] |
//! | `generate` | Work that was not refused | The SQL that runs | [`batch`], [`walk`], [`family`], [`crate::generate`] |
//!
//! Of these, only `judge` is given the [`Judge`](crate::judge::Judge). A few judgements are about the generated SQL,
//! such as its locks and its plan, and `compile` asks for those last.

mod aggregate;
mod batch;
pub(crate) mod between_waves;
pub(crate) mod capture;
pub(crate) mod check;
pub(crate) mod chunked;
pub(crate) mod deferred;
mod family;
mod generated;
mod job_indexes;
mod moving;
pub(crate) mod once;
pub(crate) mod online;
mod pipe;
mod shards;
mod statements;
pub(crate) mod tried_ddl;
pub(crate) mod undo;
mod walk;
mod with_children;
