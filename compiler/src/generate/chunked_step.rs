//! A step that goes through its source in batches, with all the SQL that it runs.

use super::{Aggregate, BatchRows, BatchTable, BoundedSql, KeyedSource, Move, PARTIALS, Pipe};
use crate::catalog::key::Key;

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
