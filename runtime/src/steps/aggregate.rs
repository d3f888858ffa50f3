//! A step that aggregates: each batch adds its partial rows to a table of the step's own, and one statement merges them
//! at the end.

use std::time::Duration;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::generate::Aggregate;

use super::selection::SelectedRows;
use super::{
    Applied, BatchExecutor, LeftAlone, Preparation, PreparedBatch, ReadPace, ReadStats, RowSelection, StepEnvironment,
};
use crate::base::{Fault, FaultKind};
use crate::db::{Access, Connection, params};
use crate::engine::Engine;
use crate::records::StepId;
use crate::records::objects::StepTable;

/// Many small sorts beat one large one, as long as each has this many rows to a group.
const SMALL_SORT_ROWS_PER_GROUP: u64 = 20;
const SMALL_SORT_TIME: Duration = Duration::from_millis(8);

pub struct AggregateExecutor<'a> {
    aggregate: &'a Aggregate,
    engine: &'a dyn Engine,
    step: StepId,
    /// The table of partial rows.
    table: String,
}

/// Partial rows that were read with no write lock, where that lock would keep the other workers out.
struct PartialRows<'a> {
    table: &'a str,
    rows: Vec<Vec<Value>>,
    left_alone: LeftAlone,
}

/// A batch that computes its partial rows where it stores them.
struct PartialQuery<'a> {
    executor: &'a AggregateExecutor<'a>,
    rows: RowSelection<'a>,
}

pub fn stored_type(aggregate: &Aggregate) -> (String, String) {
    ("a row of partial aggregates".to_owned(), aggregate.definitions.clone())
}

impl<'a> AggregateExecutor<'a> {
    pub fn new(aggregate: &'a Aggregate, environment: &StepEnvironment<'a>) -> Self {
        let step = environment.id;
        Self { aggregate, engine: environment.engine, step, table: StepTable::PartialAggregates.name(step) }
    }

    fn read_partial_rows(
        &self,
        connection: &mut dyn Connection,
        rows: &RowSelection,
    ) -> Result<PartialRows<'_>, Fault> {
        let rows = rows.select(connection)?;
        let mut partial_rows = Vec::new();
        match rows.for_each_row(connection, &self.aggregate.partial, |row| partial_rows.push(row.to_vec())) {
            Ok(()) => Ok(PartialRows { table: &self.table, rows: partial_rows, left_alone: rows.left_alone }),
            // The sum of a part may overflow where that of the whole does not. That of one row never does.
            Err(fault) if fault.message == "integer overflow" => Err(FaultKind::TooLong.fault(fault.message)),
            Err(fault) => Err(fault),
        }
    }
}

impl BatchExecutor for AggregateExecutor<'_> {
    fn preparation(&self) -> Preparation {
        // Rows that are to be deleted are read in the transaction that does that.
        if self.engine.writers().is_single() && self.aggregate.deletes.is_empty() {
            Preparation::Reads
        } else {
            Preparation::Nothing
        }
    }

    fn prepare<'b>(
        &'b self,
        connection: &mut dyn Connection,
        rows: RowSelection<'b>,
        stats: &mut ReadStats,
    ) -> Result<Box<dyn PreparedBatch + 'b>, Fault> {
        if self.preparation() == Preparation::Nothing {
            return Ok(Box::new(PartialQuery { executor: self, rows }));
        }
        let partial_rows =
            connection.in_transaction(Access::Read, |connection| self.read_partial_rows(connection, &rows))?;
        stats.rows_kept = partial_rows.rows.len() as u64;
        Ok(Box::new(partial_rows))
    }

    fn read_pace(&self, rows: u64, took: Duration, stats: &ReadStats) -> Option<ReadPace> {
        let has_few_groups = stats.rows_kept * SMALL_SORT_ROWS_PER_GROUP < rows;
        if has_few_groups { Some(ReadPace { took, target: SMALL_SORT_TIME }) } else { None }
    }

    fn rate_counts_changed_rows(&self) -> bool {
        !self.aggregate.deletes.is_empty()
    }

    fn create_tables(&self, connection: &mut dyn Connection) -> Result<(), Fault> {
        StepTable::PartialAggregates.create(self.engine, connection, self.step, &self.aggregate.definitions)
    }

    fn finish(&self, connection: &mut dyn Connection) -> Result<u64, Fault> {
        let merge = self.aggregate.merge_from(&self.table, connection.dialect());
        connection.execute(&merge, params![])
    }
}

impl PreparedBatch for PartialRows<'_> {
    fn apply(&self, connection: &mut dyn Connection) -> Result<Applied, Fault> {
        connection.insert(self.table, &self.rows)?;
        Ok(Applied { changed: 0, left_alone: self.left_alone.clone() })
    }

    /// A trial has no table of partial rows.
    fn apply_for_trial(&self, _connection: &mut dyn Connection) -> Result<u64, Fault> {
        Ok(0)
    }
}

impl PreparedBatch for PartialQuery<'_> {
    fn apply(&self, connection: &mut dyn Connection) -> Result<Applied, Fault> {
        let rows = self.rows.select(connection)?;
        for query in rows.statements(&self.executor.aggregate.partial) {
            connection.execute(&Aggregate::insert_partials(&self.executor.table, &query), rows.params())?;
        }
        Ok(Applied { changed: self.delete(connection, &rows)?, left_alone: rows.left_alone })
    }

    /// A trial has no table of partial rows, so they are only read.
    fn apply_for_trial(&self, connection: &mut dyn Connection) -> Result<u64, Fault> {
        self.executor.read_partial_rows(connection, &self.rows)?;
        if self.executor.aggregate.deletes.is_empty() {
            return Ok(0);
        }
        let rows = self.rows.select(connection)?;
        self.delete(connection, &rows)
    }
}

impl PartialQuery<'_> {
    fn delete(&self, connection: &mut dyn Connection, rows: &SelectedRows) -> Result<u64, Fault> {
        self.executor.aggregate.deletes.iter().map(|delete| rows.execute(connection, delete)).sum()
    }
}
