//! The transactions of an online change that are not batches of its copy. They are paced and throttled in the same way.

use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::KeyedSource;

use crate::base::{Event, Fault, FaultKind, OnlinePhase};
use crate::chunking::seek;
use crate::context::{StepConnection, StepTransaction};
use crate::db::{Access, Connection};
use crate::pace::{BatchSize, Pacer};
use crate::records::steps;
use crate::steps::online::removal::FIRST_ROWS;

/// How long one read may take, where readers keep nobody waiting.
const READ_TIME: Duration = Duration::from_millis(100);

pub struct PacedBatches {
    pacer: Pacer,
}

/// The most rows that a transaction should have.
#[derive(Clone, Copy)]
pub struct Limits {
    /// For its time.
    pub paced: u64,
    /// For that, and for the step's rate.
    pub throttled: u64,
    /// For both, and for the step's `batch`.
    pub batched: u64,
}

/// What a transaction has done.
pub struct Work<T> {
    pub size: BatchSize,
    /// The rows that count against the step's rate.
    pub changed: u64,
    pub outcome: T,
}

impl PacedBatches {
    pub fn new() -> Self {
        Self { pacer: Pacer::new(FIRST_ROWS) }
    }

    pub fn size(&self) -> u64 {
        self.pacer.size()
    }

    /// Absent if the transaction has been given up for its time. The next is then smaller.
    pub fn run<T>(
        &mut self,
        connection: &mut StepConnection,
        work: impl FnOnce(&mut dyn Connection, Limits) -> Result<Work<T>, Fault>,
    ) -> Result<Option<T>, Fault> {
        let step = connection.step;
        let paced = self.pacer.size();
        let throttled = paced.min(connection.run.rate(step.step).map_or(u64::MAX, |rate| rate.div_ceil(10)));
        let limits =
            Limits { paced, throttled, batched: throttled.min(step.step.pacing.batch_rows.unwrap_or(u64::MAX)) };
        let permit = connection.wait_for_permit(limits.batched)?;
        let target = connection.run.hold(step, connection.sql());
        let mut transaction = begin_in_one_snapshot(connection)?;
        let hold = step.lock_share.start_hold();
        let time_limit = self.pacer.time_limit(paced, target);
        let done = match transaction.connection().with_time_limit(time_limit, |connection| work(connection, limits)) {
            Err(fault) if fault.kind == FaultKind::TooLong && paced > 1 => {
                self.pacer.note_overrun(paced);
                return Ok(None);
            }
            done => done?,
        };
        transaction.commit()?;
        self.pacer.observe(done.size, hold.end(), target);
        self.pacer.observe_bytes(done.size, connection.sql().bytes_written());
        permit.spend(done.changed);
        Ok(Some(done.outcome))
    }
}

/// Begins a transaction that no other process has beside it for the step.
pub fn begin<'c>(connection: &'c mut StepConnection) -> Result<StepTransaction<'c>, Fault> {
    let mut transaction = connection.begin_ddl()?;
    match transaction.lock_step()? {
        Some(record) if record.is_done() => Err(FaultKind::Outdated.fault("another process has finished the step")),
        Some(_) => Ok(transaction),
        None => Err(FaultKind::Waiting.fault("another process that is working on the step")),
    }
}

pub fn begin_in_one_snapshot<'c>(connection: &'c mut StepConnection) -> Result<StepTransaction<'c>, Fault> {
    connection.sql().use_one_snapshot();
    begin(connection)
}

pub fn report_phase(connection: &mut StepConnection, phase: OnlinePhase) -> Result<(), Fault> {
    let step = connection.step;
    let mut transaction = begin(connection)?;
    steps::set_phase(transaction.connection(), step.id, phase)?;
    transaction.commit()?;
    connection.run.emit(Event::Phase { step: step.step.name.clone(), phase });
    Ok(())
}

/// How long one read of a step may take.
pub fn read_time(connection: &mut StepConnection) -> Duration {
    if connection.sql().readers_block_writers() {
        connection.run.hold(connection.step, connection.sql())
    } else {
        READ_TIME
    }
}

/// Goes through a table in short reads, each of one range and in a snapshot of its own.
pub fn read_in_ranges(
    connection: &mut StepConnection,
    keyed: &KeyedSource,
    mut read: impl FnMut(&mut dyn Connection, &KeyRange) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut pacer = Pacer::new(FIRST_ROWS * 16);
    let mut rest = KeyRange::default();
    loop {
        connection.wait_for_throttles()?;
        let began = Instant::now();
        let range = connection.sql().in_transaction(Access::Read, |connection| {
            let range = seek::head(connection, keyed, &rest, pacer.size())?;
            read(connection, &range).map(|()| range)
        })?;
        if range.hi.is_none() {
            return Ok(());
        }
        pacer.observe(BatchSize::full(pacer.size()), began.elapsed(), read_time(connection));
        leave_gap_for_writers(connection, began.elapsed())?;
        rest = rest.after(range.hi);
    }
}

/// Where readers block writers, a read that follows another at once would keep them out for good.
pub fn leave_gap_for_writers(connection: &mut StepConnection, read_for: Duration) -> Result<(), Fault> {
    if connection.sql().readers_block_writers() { connection.run.sleep(read_for / 4) } else { Ok(()) }
}

/// Does the same work on so many connections at a time, of which this is one.
pub fn side_by_side<'a>(
    connection: &mut StepConnection<'a>,
    most: usize,
    work: &(dyn Fn(&mut StepConnection<'a>) -> Result<(), Fault> + Sync),
) -> Result<(), Fault> {
    let (run, step, purpose) = (connection.run, connection.step, connection.purpose);
    let workers =
        most.min(run.degree(step.step)).min(run.engine.writers().most_workers(run.request.options.max_workers)?);
    std::thread::scope(|scope| {
        let other = || {
            let result = StepConnection::open(run, step, purpose).and_then(|mut connection| work(&mut connection));
            run.waits.end();
            result
        };
        let others: Vec<_> = (1..workers).map(|_| scope.spawn(other)).collect();
        let own = work(connection);
        others
            .into_iter()
            .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .fold(own, Result::and)
    })
}
