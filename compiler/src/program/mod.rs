//! A job that has passed every check, with the SQL that will run. Only [`check`](crate::check) makes one.

pub mod dag;
pub mod listing;
pub mod script;

use crate::base::diagnostic::Diagnostic;
use crate::catalog::key::Key;
use crate::dialect::Dialect;
pub use crate::effects::Footprint;
use crate::generate::{Aggregate, BatchRows, BatchTable, BoundedSql, KeyedSource, Move, PARTIALS, Pipe};
use crate::job::Allow;
use crate::job::order::StepOrder;
use crate::job::pacing::Pacing;
use crate::job::params::Values;
use crate::job::setting::Setting;

#[non_exhaustive]
pub struct Program {
    pub name: String,
    pub dialect: Dialect,
    pub foreign_keys: bool,
    pub settings: Vec<Setting>,
    pub values: Values,
    /// The name of each attached file, and its path as the job writes it.
    pub attachments: Vec<(String, String)>,
    pub steps: Vec<Step>,
    pub order: StepOrder,
    pub warnings: Vec<Diagnostic>,
}

#[non_exhaustive]
pub struct Step {
    pub name: String,
    pub task: Task,
    pub pacing: Pacing,
    pub gate: Option<String>,
    pub throttle_while: Vec<String>,
    pub allows: Vec<Allow>,
    pub footprint: Footprint,
}

pub enum Task {
    /// Done by an earlier `run`, and not checked again: the schema that it was written for may be gone.
    Finished,
    /// On PostgreSQL, it depends on DDL that has not run yet, and is checked when that has. With its definition.
    Deferred(String),
    Once(Once),
    Check(String),
    Chunked(Box<ChunkedStep>),
}

#[derive(Default)]
pub struct Once {
    pub statements: Vec<String>,
    /// A lone statement that no transaction can hold.
    pub outside_transaction: bool,
    /// The index that a `CREATE INDEX CONCURRENTLY` builds, and its table.
    pub builds_index: Option<(String, String)>,
    /// It drops a table that others refer to, so foreign keys are off while it runs. Those of these tables are
    /// checked before it commits.
    pub checked_keys: Option<Vec<String>>,
}

/// One pass over a source, in chunks.
pub struct ChunkedStep {
    pub keyed: KeyedSource,
    /// In parentheses.
    pub filter: Option<String>,
    pub saved_keys: Option<SavedKeys>,
    pub chunk_by: Option<String>,
    pub batch: Option<BatchTable>,
    /// Lists the place and the key of each row that the work would act on, if workers may do that ahead of the writer.
    pub match_query: Option<BoundedSql>,
    pub action: ChunkAction,
    /// Why the result depends on the order of the rows, if it does.
    pub order_reason: Option<String>,
}

/// The keys that a step saves before its first change, for `filter once` or to bring a pipe's groups together.
pub struct SavedKeys {
    /// In parentheses.
    pub filter_once: Option<String>,
    /// The columns that make a pipe's groups.
    pub groups: Option<Key>,
}

pub enum ChunkAction {
    Statements(Vec<BoundedSql>),
    Move(Move),
    Aggregate(Aggregate),
    Pipe(Pipe),
}

impl Step {
    pub fn chunked(&self) -> Option<&ChunkedStep> {
        match &self.task {
            Task::Chunked(chunked) => Some(chunked),
            _ => None,
        }
    }
}

impl ChunkedStep {
    /// The order in which chunks and batches are cut.
    pub fn order(&self) -> &Key {
        self.saved_keys.as_ref().and_then(|saved_keys| saved_keys.groups.as_ref()).unwrap_or(&self.keyed.key)
    }

    /// What one batch runs on the database, in order. For a pipe, that is up to the program.
    pub fn statements(&self, rows: BatchRows) -> Vec<String> {
        let fill = |sql: &BoundedSql| self.keyed.fill(sql, rows);
        let work = match &self.action {
            ChunkAction::Statements(statements) => statements.iter().map(fill).collect(),
            ChunkAction::Move(action) if self.keyed.key.dialect.is_postgres() => action.postgres_statements(),
            ChunkAction::Move(action) => action.statements(),
            ChunkAction::Aggregate(aggregate) => vec![format!("INSERT INTO {PARTIALS}\n{}", fill(&aggregate.partial))],
            ChunkAction::Pipe(pipe) => vec![fill(&pipe.read)],
        };
        self.batch.iter().map(|batch| fill(&batch.fill)).chain(work).collect()
    }

    pub fn pipe(&self) -> Option<&Pipe> {
        match &self.action {
            ChunkAction::Pipe(pipe) => Some(pipe),
            _ => None,
        }
    }
}
