//! A pipe: each batch reads its rows, has the user's program answer them with no lock held, and writes the answers if
//! the rows still read the same.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::generate::{BatchRows, KeyedSource, Pipe};

use super::selection::SelectedRows;
use super::{Applied, BatchExecutor, Preparation, PreparedBatch, ReadPace, ReadStats, RowSelection, StepEnvironment};
use crate::base::{Fault, FaultKind};
use crate::db::{Access, Connection, Params};
use crate::pipe::{self, Input, Output};

/// About the most that one run of the program should print.
const MOST_OUTPUT_BYTES: usize = 16 << 20;
/// About the longest that it should take.
const LONGEST_RUN: Duration = Duration::from_secs(5);

pub struct PipeExecutor<'a> {
    pipe: &'a Pipe,
    writes: Vec<String>,
    folder: &'a Path,
    interrupt: &'a AtomicBool,
}

/// What the program was given, and what it printed.
struct AnsweredRows<'a> {
    executor: &'a PipeExecutor<'a>,
    rows: RowSelection<'a>,
    input: Input,
    output: Output,
}

impl<'a> PipeExecutor<'a> {
    pub fn new(pipe: &'a Pipe, keyed: &KeyedSource, environment: &StepEnvironment<'a>) -> Self {
        let request = environment.request;
        Self { pipe, writes: pipe.write_statements(keyed), folder: request.folder, interrupt: &request.interrupt }
    }

    fn read_input(&self, connection: &mut dyn Connection, rows: &RowSelection) -> Result<Input, Fault> {
        let selected = rows.select(connection)?;
        let columns = connection.describe(&rows.chunked.keyed.fill(&self.pipe.read, BatchRows::Keys))?;
        let mut values = Vec::new();
        self.read_rows(connection, &selected, |row| values.extend_from_slice(row))?;
        Ok(Input { columns, values })
    }

    fn read_rows(
        &self,
        connection: &mut dyn Connection,
        rows: &SelectedRows,
        on_row: impl FnMut(&[Value]),
    ) -> Result<(), Fault> {
        connection.with_exact_output(|connection| rows.for_each_row(connection, &self.pipe.read, on_row))
    }
}

impl BatchExecutor for PipeExecutor<'_> {
    fn preparation(&self) -> Preparation {
        Preparation::Pipe
    }

    fn prepare<'b>(
        &'b self,
        connection: &mut dyn Connection,
        rows: RowSelection<'b>,
        stats: &mut ReadStats,
    ) -> Result<Box<dyn PreparedBatch + 'b>, Fault> {
        // With many writers the chunk is claimed already, and its transaction has nothing to say while the program runs.
        connection.allow_idle_transaction(true);
        let input = connection.in_transaction(Access::Read, |connection| self.read_input(connection, &rows))?;
        stats.rows_read = Some(input.rows().len() as u64);
        let output = pipe::run(self.pipe, &self.writes, connection.dialect(), self.folder, &input, self.interrupt)?;
        stats.bytes_kept = output.bytes;
        connection.allow_idle_transaction(false);
        Ok(Box::new(AnsweredRows { executor: self, rows, input, output }))
    }

    /// Each batch starts the program, so the smallest sizes are passed over unless it might time out.
    fn first_read_size(&self) -> u64 {
        if self.pipe.timeout.is_some() { 1 } else { 32 }
    }

    fn read_pace(&self, _rows: u64, took: Duration, stats: &ReadStats) -> Option<ReadPace> {
        let target = self.pipe.timeout.map_or(LONGEST_RUN, |timeout| LONGEST_RUN.min(timeout / 3));
        // Too much output counts as too much time.
        let time_for_output = target.mul_f64(stats.bytes_kept as f64 / MOST_OUTPUT_BYTES as f64);
        Some(ReadPace { took: took.max(time_for_output), target })
    }

    fn rate_counts_changed_rows(&self) -> bool {
        false
    }
}

impl AnsweredRows<'_> {
    /// Fails unless the rows are still those that the program was given.
    fn verify_input(&self, connection: &mut dyn Connection, rows: &SelectedRows) -> Result<(), Fault> {
        let mut given = self.input.rows();
        let mut is_same = true;
        self.executor.read_rows(connection, rows, |row| is_same &= given.next() == Some(row))?;
        if !is_same || given.next().is_some() {
            return Err(FaultKind::CutAgain.fault("rows changed while the program had them"));
        }
        Ok(())
    }
}

impl PreparedBatch for AnsweredRows<'_> {
    fn apply(&self, connection: &mut dyn Connection) -> Result<Applied, Fault> {
        let rows = self.rows.select(connection)?;
        self.verify_input(connection, &rows)?;
        let lines: Vec<_> = self.output.lines().collect();
        let changed =
            connection.execute_many(&self.executor.writes, &mut lines.iter().map(|line| line as &dyn Params))?;
        Ok(Applied { changed, unchanged_saved_rows: rows.unchanged_saved_rows })
    }
}
