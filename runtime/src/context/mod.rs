//! What the workers of a run share, and the connection and the verified transaction that each of them works through.
//!
//! A run works in *rounds*, each from one reading of the records and one compilation of the job. A failover or a
//! restore can take the database back to an earlier commit, and the application may change its schema at any time. So
//! every transaction that writes is a [`StepTransaction`], which compares both with what this process knows before
//! it commits. A difference is [`FaultKind::Outdated`](crate::base::FaultKind::Outdated), and ends the round.

mod commit_queue;
mod connection;
mod notices;
mod progress;
mod run;
mod schemas;
mod step;
mod task;
mod transaction;
mod waits;

pub use self::connection::StepConnection;
pub use self::progress::SeenProgress;
pub use self::run::{CommandState, Message, RunContext, RunningStep};
pub use self::step::{SearchMethod, StartedStep, StepContext};
pub use self::task::{AttemptOutcome, ChunkLayout, StepLayout, Task, TaskKind, TaskOutcome};
pub use self::transaction::StepTransaction;
pub use self::waits::Wait;
