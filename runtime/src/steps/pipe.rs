//! A pipe: each batch reads its rows, has the user's program answer them with no lock held, and writes the answers if
//! the rows still read the same.

use std::sync::Mutex;
use std::time::Duration;

use rowmill_compiler::base::value::Value;
use rowmill_compiler::generate::{BatchRows, KeyedSource, Pipe};

use super::selection::SelectedRows;
use super::{Applied, BatchExecutor, Preparation, PreparedBatch, ReadPace, ReadStats, RowSelection, StepEnvironment};
use crate::base::mutex::lock;
use crate::base::{Fault, FaultKind};
use crate::db::{Access, BATCH_BYTES, Connection, Notice, NoticeSink, Params};
use crate::pace::FixedCost;
use crate::pipe::{Input, Output, ProcessPool, Program};

/// About the most that one run of the program should print.
const MOST_OUTPUT_BYTES: usize = 16 << 20;
/// About the longest that it should take for its rows, unless it is slow to start.
const LONGEST_RUN: Duration = Duration::from_secs(5);
/// Its rows may take so many times as long as its start.
const RUN_PER_START: u32 = 8;
const NOTABLE_START: Duration = Duration::from_secs(1);

pub struct PipeExecutor<'a> {
    pipe: &'a Pipe,
    writes: Vec<String>,
    processes: ProcessPool<'a>,
    start_time: Mutex<FixedCost>,
    notices: Option<NoticeSink>,
}

/// What the program was given, and what it printed.
struct AnsweredRows<'a, 'step> {
    executor: &'a PipeExecutor<'step>,
    rows: RowSelection<'a>,
    input: Input,
    output: Output,
}

impl<'a> PipeExecutor<'a> {
    pub fn new(pipe: &'a Pipe, keyed: &KeyedSource, environment: &StepEnvironment<'a>) -> Self {
        let request = environment.request;
        let notices = environment.setup.notices.clone();
        let program = Program { pipe, folder: request.folder, interrupt: &request.interrupt, notices: notices.clone() };
        let writes = pipe.write_statements(keyed);
        Self { pipe, writes, processes: ProcessPool::new(program), start_time: Mutex::default(), notices }
    }

    fn read_input(&self, connection: &mut dyn Connection, rows: &RowSelection) -> Result<Input, Fault> {
        let selected = rows.select(connection)?;
        let columns = connection.describe(&rows.chunked.keyed.fill(&self.pipe.read, BatchRows::Keys))?;
        let mut values = Vec::new();
        let most_bytes = if rows.can_shrink { BATCH_BYTES } else { u64::MAX };
        let mut bytes = 0;
        self.read_rows(connection, &selected, |row| {
            bytes += row.iter().map(byte_length).sum::<u64>();
            if bytes <= most_bytes {
                values.extend_from_slice(row);
            }
        })?;
        if bytes > most_bytes {
            return Err(FaultKind::TooLong.fault("the batch was too big"));
        }
        Ok(Input { columns, values })
    }

    /// Notes a batch for which the program was started. Absent while its start cannot be told from its rows' time.
    fn start_time(&self, rows: u64, took: Duration) -> Option<Duration> {
        let mut start_time = lock(&self.start_time);
        start_time.observe(rows, took);
        let start = start_time.estimate()?;
        if start >= NOTABLE_START
            && !self.pipe.is_reused
            && let Some(notices) = &self.notices
        {
            let message =
                "its program is slow to start, and starts for every batch; with `reuse` it starts once for each worker";
            notices(Notice { is_warning: true, message: message.to_owned() });
        }
        Some(start.min(took))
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
        let output = self.processes.run(&self.writes, connection.dialect(), &input)?;
        stats.has_started_program = output.has_started_program;
        stats.bytes_kept = output.bytes;
        connection.allow_idle_transaction(false);
        Ok(Box::new(AnsweredRows { executor: self, rows, input, output }))
    }

    /// A batch may have to start the program, so the smallest sizes are passed over unless it might time out.
    fn first_read_size(&self) -> u64 {
        if self.pipe.timeout.is_some() { 1 } else { 32 }
    }

    fn read_pace(&self, rows: u64, took: Duration, stats: &ReadStats) -> Option<ReadPace> {
        let start = if stats.has_started_program { self.start_time(rows, took) } else { Some(Duration::ZERO) };
        let time_left = self.pipe.timeout.unwrap_or(Duration::MAX).saturating_sub(start.unwrap_or_default());
        let target = LONGEST_RUN.max(start.unwrap_or_default() * RUN_PER_START).min(time_left / 3);
        let time_for_rows = match start {
            Some(start) => took - start,
            // A batch that is twice as big will tell.
            None if took * 2 < time_left => took.min(target / 2),
            None => took,
        };
        // Too much output counts as too much time.
        let time_for_output = target.mul_f64(stats.bytes_kept as f64 / MOST_OUTPUT_BYTES as f64);
        Some(ReadPace { took: time_for_rows.max(time_for_output), target })
    }

    fn close(&self) -> Result<(), Fault> {
        self.processes.close()
    }

    fn rate_counts_changed_rows(&self) -> bool {
        false
    }
}

fn byte_length(value: &Value) -> u64 {
    match value {
        Value::Text(bytes) | Value::Blob(bytes) => bytes.len() as u64,
        Value::Null | Value::Int(_) | Value::Real(_) => 0,
    }
}

impl AnsweredRows<'_, '_> {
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

impl PreparedBatch for AnsweredRows<'_, '_> {
    fn apply(&self, connection: &mut dyn Connection) -> Result<Applied, Fault> {
        let rows = self.rows.select(connection)?;
        self.verify_input(connection, &rows)?;
        let lines: Vec<_> = self.output.lines().collect();
        let changed =
            connection.execute_many(&self.executor.writes, &mut lines.iter().map(|line| line as &dyn Params))?;
        Ok(Applied { changed, left_alone: rows.left_alone })
    }
}
