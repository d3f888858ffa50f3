//! What each kind of step does to the database, with one file for each kind. Nothing here knows of checkpoints, locks
//! or pace: the callers bring the transaction.
//!
//! A chunked kind implements [`BatchExecutor`], and this file is the only one that picks between them. A table that a
//! step makes for itself goes through [`StepTable`](crate::records::objects::StepTable), which drops it at the end.

mod aggregate;
pub mod check;
mod executor;
pub mod family;
mod moving;
pub mod once;
pub mod online;
mod pipe;
mod route;
mod saved_keys;
mod selection;
mod statements;
mod stored_types;
pub mod undo;
mod with_children;

use std::collections::BTreeMap;

use rowmill_compiler::generate::{ChunkAction, ChunkedStep};
use rowmill_compiler::job::Job;
use rowmill_compiler::job::pacing::Throttle;
use rowmill_compiler::program::{Step, StepBody};

use self::aggregate::AggregateExecutor;
pub use self::executor::{Applied, BatchExecutor, Preparation, PreparedBatch, ReadPace, ReadStats, StepEnvironment};
use self::moving::MoveExecutor;
use self::pipe::PipeExecutor;
pub use self::saved_keys::{ChangedRow, LeftAlone, SavedRows};
pub use self::selection::{RowSelection, RowSource};
use self::statements::StatementsExecutor;
pub use self::stored_types::SAVED_BY_REWRITE;
use self::undo::UndoExecutor;
use self::with_children::DeleteExecutor;
use crate::db::Setup;
use crate::records::steps::StepKind;

/// Absent for a step that has not been compiled.
pub fn kind(step: &Step) -> Option<StepKind> {
    match &step.body {
        StepBody::Finished | StepBody::Deferred { .. } | StepBody::CleaningUp => None,
        StepBody::Online(change) => Some(if change.copy.is_some() { StepKind::Rebuild } else { StepKind::Alter }),
        StepBody::Once(_) => Some(StepKind::Once),
        StepBody::Check(_) => Some(StepKind::Check),
        StepBody::Chunked(chunked) => Some(match &chunked.action {
            ChunkAction::Statements(_) => StepKind::Each,
            ChunkAction::Move(_) => StepKind::Move,
            ChunkAction::DeleteWithChildren(_) => StepKind::Delete,
            ChunkAction::Aggregate(aggregate) if aggregate.deletes.is_empty() => StepKind::Aggregate,
            ChunkAction::Aggregate(_) => StepKind::RollUp,
            ChunkAction::Pipe(_) => StepKind::Pipe,
            ChunkAction::Copy(_) => StepKind::Rebuild,
            ChunkAction::Undo(_) => StepKind::Undo,
        }),
    }
}

pub fn executor<'a>(chunked: &'a ChunkedStep, environment: &StepEnvironment<'a>) -> Box<dyn BatchExecutor + 'a> {
    match &chunked.action {
        ChunkAction::Statements(statements) => Box::new(StatementsExecutor { uncounted: &[], statements }),
        ChunkAction::Copy(all) => {
            let (uncounted, statements) = all.split_at(all.len() - 1);
            Box::new(StatementsExecutor { uncounted, statements })
        }
        ChunkAction::Undo(undo) => Box::new(UndoExecutor::new(undo, environment)),
        ChunkAction::Move(action) => Box::new(MoveExecutor::new(action, environment)),
        ChunkAction::DeleteWithChildren(tree) => Box::new(DeleteExecutor { tree }),
        ChunkAction::Aggregate(aggregate) => Box::new(AggregateExecutor::new(aggregate, environment)),
        ChunkAction::Pipe(pipe) => Box::new(PipeExecutor::new(pipe, &chunked.keyed, environment)),
    }
}

/// The setup of a step's connections, from that of its run.
pub fn connection_setup(job: &Job, step: &Step, run: &Setup) -> Setup {
    let mut setup = run.clone();
    setup.foreign_keys = step.foreign_keys;
    setup.settings.extend(step.settings.iter().cloned());
    // On Citus, a second connection to a node would be opened anew for every batch, and have a snapshot of its own. It would
    // also keep Citus from dropping the functions that have saved changes.
    setup.is_sequential = step.chunked().is_some() || step.capture.is_some();
    setup.written_tables = step.footprint.writes.keys().cloned().collect();
    setup.has_wal_limit = step.pacing.throttles.iter().any(|throttle| matches!(throttle, Throttle::WalBytes(_)));
    match &step.body {
        StepBody::Once(once) if once.checked_keys.is_some() => setup.foreign_keys = false,
        StepBody::Chunked(chunked) if chunked.as_undo().is_some() => {
            setup.foreign_keys = false;
            setup.has_triggers_off = true;
            setup.is_durable = job.undoes().is_some_and(|saved| saved.has_copies);
        }
        StepBody::Chunked(chunked) => {
            setup.destination = chunked.as_move().and_then(|action| action.file.clone());
            // The archive may be only one batch ahead of its source.
            setup.is_durable = setup.destination.is_some();
        }
        _ => {}
    }
    setup
}

/// The type of each thing that a step stores values of, by a description of that thing. The values mean something else,
/// or nothing, once one of these has changed.
pub fn stored_types(chunked: &ChunkedStep) -> BTreeMap<String, String> {
    let mut types = stored_types::of_columns(chunked);
    types.extend(stored_types::of_rewrite(chunked));
    match &chunked.action {
        ChunkAction::Aggregate(aggregate) => types.extend([aggregate::stored_type(aggregate)]),
        ChunkAction::Move(action) => types.extend(moving::stored_types(action)),
        ChunkAction::Statements(_)
        | ChunkAction::DeleteWithChildren(_)
        | ChunkAction::Pipe(_)
        | ChunkAction::Copy(_)
        | ChunkAction::Undo(_) => {}
    }
    types
}
