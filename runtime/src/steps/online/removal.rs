//! Removes the objects that an online change has left, or that it has made and is giving up. SQLite would hold its lock
//! while it frees all the pages of a b-tree, so there they are emptied first.

use std::time::{Duration, Instant};

use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::catalog::stored::StoredTable;
use rowmill_compiler::generate::KeyedSource;
use rowmill_compiler::generate::online::sqlite::IndexTree;
use rowmill_compiler::generate::online::{ObjectKind, OwnObject};
use rowmill_compiler::job::undo::UNDO_PREFIX;

use crate::base::{Fault, FaultKind};
use crate::chunking::seek;
use crate::db::{Connection, Purpose, ReadLoad, Setup, Transaction};
use crate::engine::Engine;
use crate::pace::{BatchSize, Pacer, WAITING_PAUSE};
use crate::records::objects::{self, Coverage, Registered, StepTable};
use crate::records::{StepId, steps};

/// The size of the first batch of each kind of work.
pub const FIRST_ROWS: u64 = 256;
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(30);

/// What one transaction has come to.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    /// It has gone through as many rows as it was to.
    Rows,
    /// The next has another kind of work.
    Object,
    NothingLeft,
}

/// A step's objects, but for its saved keys and partial rows. Those only go in the transaction that records why.
pub fn removable(connection: &mut dyn Connection, step: StepId) -> Result<Vec<Registered>, Fault> {
    let mut all = objects::of_step(connection, step)?;
    all.retain(|Registered { object, .. }| !StepTable::is_name(&object.name) || object.name.starts_with(UNDO_PREFIX));
    Ok(all)
}

/// Does the next piece of work, in the caller's transaction.
pub fn remove_some(
    engine: &dyn Engine,
    connection: &mut dyn Connection,
    step: StepId,
    rows: u64,
) -> Result<Removal, Fault> {
    steps::set_prepared_for(connection, step, None)?;
    let all = removable(connection, step)?;
    if !engine.writers().is_single() {
        for registered in all {
            objects::drop_object(connection, step, &registered.object)?;
        }
        return Ok(Removal::NothingLeft);
    }
    let Some(first) = all.first() else { return Ok(Removal::NothingLeft) };
    if first.object.kind == ObjectKind::Trigger {
        for trigger in all.iter().filter(|registered| registered.object.kind == ObjectKind::Trigger) {
            objects::drop_object(connection, step, &trigger.object)?;
        }
        return Ok(Removal::Object);
    }
    let table = engine.stored_table(connection, &first.object.name)?;
    match table.and_then(|table| Some((table.keyed()?, table))) {
        Some((keyed, table)) if first.object.kind == ObjectKind::Index => {
            detach_index(connection, step, first, &table, &keyed, rows)
        }
        Some((keyed, _)) if !empty_table(connection, &keyed, rows)? => Ok(Removal::Rows),
        _ => objects::drop_object(connection, step, &first.object).map(|()| Removal::Object),
    }
}

/// Deletes the first rows of a table, and says whether those were all.
pub fn empty_table(connection: &mut dyn Connection, keyed: &KeyedSource, rows: u64) -> Result<bool, Fault> {
    let range = seek::head(connection, keyed, &KeyRange::default(), rows)?;
    for sql in seek::statements(connection, keyed, &keyed.delete_rows(), &range)? {
        connection.execute(&sql, &range)?;
    }
    Ok(range.hi.is_none())
}

/// Removes some entries with NULLs from an index. Once it has none, it is declared as a table of its own.
fn detach_index(
    connection: &mut dyn Connection,
    step: StepId,
    registered: &Registered,
    table: &StoredTable,
    keyed: &KeyedSource,
    rows: u64,
) -> Result<Removal, Fault> {
    let object = &registered.object;
    let Some(index) = table.indexes.iter().find(|index| index.name == object.name) else {
        return objects::drop_object(connection, step, object).map(|()| Removal::Object);
    };
    let tree = IndexTree::new(table, keyed, index, &object.name).without_uniqueness();
    if let Some(coverage) = registered.coverage.as_ref().filter(|_| tree.can_hold_nulls()) {
        let batch = seek::head(connection, keyed, &coverage.range(), rows)?;
        let segments = seek::segments(connection, &keyed.key, &batch)?;
        let rest = Coverage { lo: batch.hi.clone(), hi: coverage.hi.clone() };
        let is_last = batch.hi == coverage.hi;
        let condition = if is_last { None } else { Some(coverage_condition(connection, &tree, &rest)?) };
        for sql in tree.uncover(&segments, condition.as_deref()) {
            connection.execute(&sql, &batch)?;
        }
        if !is_last {
            return objects::register(connection, step, object, Some(&rest)).map(|()| Removal::Rows);
        }
    }
    connection.execute_all(tree.declare_as_table())?;
    objects::register(connection, step, &OwnObject { kind: ObjectKind::Table, ..object.clone() }, None)?;
    Ok(Removal::Object)
}

pub fn coverage_condition(
    connection: &mut dyn Connection,
    tree: &IndexTree,
    coverage: &Coverage,
) -> Result<String, Fault> {
    let range = coverage.range();
    Ok(tree.coverage(&range, &seek::segments(connection, &tree.keyed.key, &range)?))
}

/// Removes all that a step has, in short transactions of its own. It is for a step that no worker has.
pub fn discard(engine: &dyn Engine, step: StepId) -> Result<(), Fault> {
    let mut connection = engine.connect(&Setup::of(Purpose::Batches { workers: 1, reads: ReadLoad::Little }))?;
    let mut pacer = Pacer::new(FIRST_ROWS);
    let mut last_commit = Instant::now();
    loop {
        let rows = pacer.size();
        let hold = connection.default_hold(false);
        let attempt = Transaction::begin(&mut *connection).and_then(|mut transaction| {
            let began = Instant::now();
            let removal = remove_some(engine, transaction.connection(), step, rows)?;
            transaction.commit().map(|()| (removal, began.elapsed()))
        });
        match attempt {
            Ok((Removal::NothingLeft, _)) => return Ok(()),
            Ok((Removal::Object, _)) => pacer = Pacer::new(FIRST_ROWS),
            Ok((Removal::Rows, took)) => pacer.observe(BatchSize::full(rows), took, hold),
            Err(fault)
                if matches!(fault.kind, FaultKind::Busy | FaultKind::Waiting)
                    && last_commit.elapsed() < LONGEST_LOCK_WAIT =>
            {
                std::thread::sleep(WAITING_PAUSE * 10);
                continue;
            }
            Err(fault) => return Err(fault),
        }
        last_commit = Instant::now();
    }
}
