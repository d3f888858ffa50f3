//! Reads a query's chunks on several connections that all see the same commit, and hands their rows over in order.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, SyncSender};

use rowmill_compiler::base::value::Value;
use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::query::ParallelQuery;

use crate::base::{Fault, FaultKind};
use crate::chunking::seek;
use crate::db::{Connection, RowHandler, Setup, Snapshot, params};
use crate::engine::Engine;

/// Rows go from a reader in blocks of about so many bytes, and so many blocks may wait.
const BLOCK_BYTES: usize = 64 << 10;
const WAITING_BLOCKS: usize = 32;
/// How often to try for a moment in which nobody commits.
const SNAPSHOT_TRIES: usize = 50;

/// Takes each block of rows, until it breaks or fails.
pub type BlockSink<'a> = &'a mut dyn FnMut(Vec<Vec<Value>>) -> Result<ControlFlow<()>, Fault>;

pub struct ParallelScan<'a> {
    pub engine: &'a dyn Engine,
    pub setup: &'a Setup,
    pub query: &'a ParallelQuery,
    pub ranges: &'a [KeyRange],
    pub degree: usize,
}

#[derive(Default)]
struct Block {
    rows: Vec<Vec<Value>>,
    bytes: usize,
    ends_chunk: bool,
}

pub fn read_range(
    connection: &mut dyn Connection,
    query: &ParallelQuery,
    range: &KeyRange,
    on_row: RowHandler,
) -> Result<(), Fault> {
    for sql in seek::statements(connection, &query.keyed, &query.scan, range)? {
        connection.run(&sql, range, on_row)?;
    }
    Ok(())
}

impl ParallelScan<'_> {
    pub fn run(&self, sink: BlockSink) -> Result<(), Fault> {
        let mut readers = Vec::new();
        for _ in 0..self.degree.min(self.ranges.len()) {
            readers.push(self.engine.connect(self.setup)?);
        }
        if readers.len() > 1 {
            let mut observer = self.engine.connect(self.setup)?;
            for _ in 0..SNAPSHOT_TRIES {
                let version_before = data_version(&mut *observer)?;
                let snapshots = begin_snapshots(&mut readers)?;
                if data_version(&mut *observer)? == version_before {
                    return self.scan(snapshots, sink);
                }
            }
        }
        // Where writers never leave a moment for that, one reader does it all.
        self.scan(begin_snapshots(&mut readers[..1])?, sink)
    }

    /// Deals the chunks out to the readers in turn.
    fn scan(&self, snapshots: Vec<Snapshot>, sink: BlockSink) -> Result<(), Fault> {
        let readers = snapshots.len();
        std::thread::scope(|scope| {
            let mut receivers = Vec::new();
            for (first, mut snapshot) in snapshots.into_iter().enumerate() {
                let (sender, receiver) = mpsc::sync_channel(WAITING_BLOCKS);
                let ranges = self.ranges.iter().skip(first).step_by(readers);
                scope.spawn(move || send_chunks(snapshot.connection(), self.query, ranges, &sender));
                receivers.push(receiver);
            }
            for receiver in receivers.iter().cycle().take(self.ranges.len()) {
                if receive_chunk(receiver, sink)?.is_break() {
                    break;
                }
            }
            Ok(())
        })
    }
}

/// It changes with every commit of another connection. In a rollback journal the first reader keeps writers out anyway.
fn data_version(observer: &mut dyn Connection) -> Result<i64, Fault> {
    if observer.readers_block_writers() { Ok(0) } else { observer.value("PRAGMA data_version", params![]) }
}

fn begin_snapshots(readers: &mut [Box<dyn Connection>]) -> Result<Vec<Snapshot<'_>>, Fault> {
    let mut snapshots = Vec::new();
    for reader in readers {
        let mut snapshot = Snapshot::begin(&mut **reader)?;
        // A transaction takes its snapshot at its first read.
        snapshot.connection().execute("PRAGMA schema_version", params![])?;
        snapshots.push(snapshot);
    }
    Ok(snapshots)
}

/// Stops once nobody receives the blocks.
fn send_chunks<'a>(
    connection: &mut dyn Connection,
    query: &ParallelQuery,
    ranges: impl Iterator<Item = &'a KeyRange>,
    blocks: &SyncSender<Result<Block, Fault>>,
) {
    for range in ranges {
        let mut block = Block::default();
        let result = read_range(connection, query, range, &mut |row| {
            block.push(row.values);
            if block.bytes >= BLOCK_BYTES && blocks.send(Ok(std::mem::take(&mut block))).is_err() {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        block.ends_chunk = true;
        if blocks.send(result.map(|()| block)).is_err() {
            return;
        }
    }
}

fn receive_chunk(blocks: &Receiver<Result<Block, Fault>>, sink: BlockSink) -> Result<ControlFlow<()>, Fault> {
    loop {
        let Ok(block) = blocks.recv() else { return Err(FaultKind::Fatal.fault("a reader has stopped")) };
        let block = block?;
        let flow = sink(block.rows)?;
        if flow.is_break() || block.ends_chunk {
            return Ok(flow);
        }
    }
}

impl Block {
    fn push(&mut self, row: &[Value]) {
        for value in row {
            self.bytes += size_of::<Value>();
            if let Value::Text(bytes) | Value::Blob(bytes) = value {
                self.bytes += bytes.len();
            }
        }
        self.rows.push(row.to_vec());
    }
}
