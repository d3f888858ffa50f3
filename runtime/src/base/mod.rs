//! What every part of the runtime uses. Nothing here imports from the rest of the crate.

mod error;
mod event;
mod fault;
pub mod mutex;
mod request;
mod result_set;
pub mod suspension;

pub use self::error::{Error, Refusal};
pub use self::event::{Event, OnlinePhase, Progress};
pub use self::fault::{FailedBatch, Failure, Fault, FaultKind};
pub use self::request::{Only, Options, Request, cpus, destination_file};
pub use self::result_set::ResultSet;
