//! A step that goes through its source in batches, with all the SQL that it runs.

use super::{Aggregate, BatchRows, BatchTable, BoundedSql, KeyedSource, Move, PARTIALS, Pipe, SavedKeys};
use crate::catalog::key::Key;

pub struct ChunkedStep {
    /// The source, and the order in which it is read.
    pub keyed: KeyedSource,
    /// In parentheses.
    pub filter: Option<String>,
    pub saved_keys: Option<SavedKeys>,
    /// The query of `chunk by`.
    pub chunk_by: Option<String>,
    /// Present if each batch first copies its rows to a temporary table.
    pub batch: Option<BatchTable>,
    /// Lists the position and the key of each row that the action would act on, if workers may do that ahead of the
    /// writer.
    pub match_query: Option<BoundedSql>,
    pub action: ChunkAction,
    /// Why the result depends on the order of the rows, if it does.
    pub order_reason: Option<String>,
}

/// What each batch does with its rows.
pub enum ChunkAction {
    Statements(Vec<BoundedSql>),
    Move(Move),
    Aggregate(Aggregate),
    Pipe(Pipe),
}

impl ChunkedStep {
    /// The order in which chunks and batches are cut.
    pub fn order(&self) -> &Key {
        self.groups().unwrap_or(&self.keyed.key)
    }

    /// The columns that make a pipe's groups.
    pub fn groups(&self) -> Option<&Key> {
        self.saved_keys.as_ref()?.groups.as_ref()
    }

    /// In parentheses.
    pub fn filter_once(&self) -> Option<&str> {
        self.saved_keys.as_ref()?.filter_once.as_deref()
    }

    /// `filter once` and `filter` together, for a look at the source before anything has changed.
    pub fn both_filters(&self) -> Option<String> {
        match (self.filter_once(), &self.filter) {
            (Some(once), Some(filter)) => Some(format!("{once} AND {filter}")),
            (Some(once), None) => Some(once.to_owned()),
            (None, filter) => filter.clone(),
        }
    }

    /// What a batch starts with if it must keep other writers off its rows, and may not lock them one by one. The mode
    /// also keeps new rows from referring to them.
    pub fn table_lock(&self) -> Option<String> {
        let locks_rows = self.saved_keys.is_some() || self.batch.as_ref().is_some_and(|batch| batch.locks_rows);
        let table = &self.keyed.table;
        if locks_rows && table.is_delete_only {
            Some(format!("LOCK TABLE {} IN EXCLUSIVE MODE", table.sql()))
        } else {
            None
        }
    }

    /// What one batch runs on the database, in order. For a pipe, that is up to the program.
    pub fn statements(&self, rows: BatchRows) -> Vec<String> {
        let fill = |sql: &BoundedSql| self.keyed.fill(sql, rows);
        let mut statements = Vec::new();
        if let Some(batch) = &self.batch {
            statements.push(fill(&batch.fill));
        }
        match &self.action {
            ChunkAction::Statements(own) => statements.extend(own.iter().map(fill)),
            ChunkAction::Move(action) => statements.extend(action.batch_statements()),
            ChunkAction::Aggregate(aggregate) => {
                statements.push(Aggregate::insert_partials(PARTIALS, &fill(&aggregate.partial)));
            }
            ChunkAction::Pipe(pipe) => statements.push(fill(&pipe.read)),
        }
        statements
    }

    pub fn pipe(&self) -> Option<&Pipe> {
        match &self.action {
            ChunkAction::Pipe(pipe) => Some(pipe),
            _ => None,
        }
    }

    pub fn as_move(&self) -> Option<&Move> {
        match &self.action {
            ChunkAction::Move(action) => Some(action),
            _ => None,
        }
    }
}
