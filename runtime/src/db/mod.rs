//! A connection to a database, with nothing of either engine.

pub mod json;

pub(crate) use crate::engine::params;
pub use crate::engine::{Access, CommitHook, Connection, Params, Purpose, ReadLoad, ResultColumn, Setup};
