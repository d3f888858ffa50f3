//! Builds an index of SQLite's in batches. [`IndexTree`] says how.

use rowmill_compiler::catalog::key::KeyRange;
use rowmill_compiler::generate::online::sqlite::IndexTree;
use rowmill_compiler::generate::online::{ChangeLog, ObjectKind, OwnObject};

use super::batches::{PacedBatches, Work, begin, read_in_ranges};
use super::catch_up::CatchUp;
use crate::base::{Fault, FaultKind};
use crate::chunking::seek;
use crate::context::StepConnection;
use crate::db::{Connection, params};
use crate::pace::BatchSize;
use crate::records::objects::{self, Coverage};
use crate::steps::online::removal::{coverage_condition, empty_table};
use crate::steps::online::{RowsParams, change_log};

/// A b-tree that differs from its table is built anew, up to so many times.
const MOST_FAILED_CHECKSUMS: u32 = 3;

pub struct TreeBuilder<'a> {
    tree: &'a IndexTree,
    /// Absent if only rowmill writes to the table.
    log: Option<&'a ChangeLog>,
    stage: Stage,
    batches: PacedBatches,
    catch_up: CatchUp,
    failed_checksums: u32,
}

#[derive(Clone)]
enum Stage {
    /// Whether what the b-tree has so far must go.
    Begin {
        starts_over: bool,
    },
    Empty,
    Sort,
    Fill {
        done: u64,
        all: u64,
    },
    CatchUp,
    Verify,
    Declare,
    /// What it covers so far.
    Cover(Option<Coverage>),
    Done,
}

/// The number of some entries, and a sum of their digests.
#[derive(Default, PartialEq)]
struct Checksum([i64; 2]);

impl Checksum {
    fn add(&mut self, connection: &mut dyn Connection, query: &str, range: &KeyRange) -> Result<(), Fault> {
        for (sum, value) in self.0.iter_mut().zip(connection.row(query, range)?.unwrap_or_default()) {
            *sum = sum.wrapping_add(value.int().unwrap_or_default());
        }
        Ok(())
    }
}

impl<'a> TreeBuilder<'a> {
    pub fn new(tree: &'a IndexTree, log: Option<&'a ChangeLog>, starts_over: bool) -> Self {
        Self {
            tree,
            log,
            stage: Stage::Begin { starts_over },
            batches: PacedBatches::new(),
            catch_up: CatchUp::new(),
            failed_checksums: 0,
        }
    }

    /// Does some of the work, and says whether the index is whole.
    pub fn advance(&mut self, connection: &mut StepConnection) -> Result<bool, Fault> {
        let next = match self.stage.clone() {
            Stage::Begin { starts_over } => self.begin(connection, starts_over),
            Stage::Empty => self.empty(connection),
            Stage::Sort => self.sort(connection),
            Stage::Fill { done, all } => self.fill(connection, done, all),
            Stage::CatchUp => self.catch_up(connection, Stage::Verify),
            Stage::Verify => self.verify(connection),
            Stage::Declare => self.declare(connection),
            Stage::Cover(coverage) => self.cover(connection, coverage),
            Stage::Done => return Ok(true),
        };
        let next = next.map_err(|fault| if fault.message.starts_with("UNIQUE") { self.duplicate() } else { fault })?;
        if std::mem::discriminant(&next) != std::mem::discriminant(&self.stage) {
            self.batches = PacedBatches::new();
        }
        self.stage = next;
        Ok(false)
    }

    fn duplicate(&self) -> Fault {
        FaultKind::Data.fault(format!("UNIQUE constraint failed: two rows have the same {}", self.tree.terms()))
    }

    fn object(&self) -> OwnObject {
        OwnObject { kind: ObjectKind::Index, schema: String::new(), table: String::new(), name: self.tree.name.clone() }
    }

    fn begin(&self, connection: &mut StepConnection, starts_over: bool) -> Result<Stage, Fault> {
        let id = connection.step.id;
        let declared =
            objects::of_step(connection.sql(), id)?.into_iter().find(|registered| registered.object == self.object());
        Ok(match declared {
            Some(declared) => Stage::Cover(declared.coverage),
            None if starts_over => Stage::Empty,
            None => Stage::Sort,
        })
    }

    fn empty(&mut self, connection: &mut StepConnection) -> Result<Stage, Fault> {
        let table = self.tree.as_keyed_table();
        let is_empty = self.batches.run(connection, |connection, limits| {
            let is_empty = empty_table(connection, &table, limits.paced)?;
            Ok(Work { size: BatchSize { rows: limits.paced, is_full: !is_empty }, changed: 0, outcome: is_empty })
        })?;
        Ok(if is_empty == Some(true) { Stage::Sort } else { Stage::Empty })
    }

    fn sort(&self, connection: &mut StepConnection) -> Result<Stage, Fault> {
        let tree = self.tree;
        connection.wait_for_throttles()?;
        connection.sql().execute_all(tree.reset_temp_tables())?;
        let sort = if connection.sql().readers_block_writers() {
            read_in_ranges(connection, &tree.keyed, |connection, range| {
                for segment in seek::segments(connection, &tree.keyed.key, range)? {
                    connection.execute(&tree.gather(&segment), range)?;
                }
                Ok(())
            })?;
            tree.sort_gathered()
        } else {
            tree.sort()
        };
        let all = connection.sql().execute(&sort, params![])?;
        let done: Option<u64> = match connection.sql().row(&tree.last_entry_query(), params![])? {
            Some(last) => connection.sql().value(&tree.position_query(), &last)?,
            None => None,
        };
        Ok(Stage::Fill { done: done.unwrap_or(0), all })
    }

    fn fill(&mut self, connection: &mut StepConnection, done: u64, all: u64) -> Result<Stage, Fault> {
        if done >= all {
            return Ok(Stage::CatchUp);
        }
        let (tree, log, duplicate) = (self.tree, self.log, self.duplicate());
        let added = self.batches.run(connection, |connection, limits| {
            let rows = limits.batched.min(all - done);
            let params = RowsParams::after(done, rows);
            let changed = connection.execute(&tree.fill(), &params)?;
            match log {
                _ if changed == rows => {}
                // The entry that it clashes with may be out of date.
                Some(log) => drop(
                    connection
                        .execute(&format!("INSERT OR IGNORE INTO {} {}", log.due, tree.left_out_query()), &params)?,
                ),
                None if connection.exists(&tree.left_out_query(), &params)? => return Err(duplicate),
                None => {}
            }
            Ok(Work { size: BatchSize { rows, is_full: rows == limits.batched }, changed, outcome: rows })
        })?;
        Ok(Stage::Fill { done: done + added.unwrap_or(0), all })
    }

    fn catch_up(&mut self, connection: &mut StepConnection, next: Stage) -> Result<Stage, Fault> {
        let is_level = self.log.map_or(Ok(true), |log| self.catch_up.advance(connection, log))?;
        Ok(if is_level { next } else { self.stage.clone() })
    }

    /// The b-tree stands still meanwhile. A row that has changed by the time that it is read counts on neither side.
    fn verify(&mut self, connection: &mut StepConnection) -> Result<Stage, Fault> {
        let (tree, log) = (self.tree, self.log);
        connection.sql().execute_all(tree.reset_temp_tables())?;
        let mut excluded = 0;
        let mut of_rows = Checksum::default();
        read_in_ranges(connection, &tree.keyed, |connection, range| {
            for segment in seek::segments(connection, &tree.keyed.key, range)? {
                let changed = log.map_or(Ok(0), |log| connection.execute(&tree.exclude(log, &segment), range))?;
                of_rows.add(connection, &tree.checksum_of_rows(&segment, changed > 0), range)?;
                excluded += changed;
            }
            Ok(())
        })?;
        let table = tree.as_keyed_table();
        let mut of_entries = Checksum::default();
        read_in_ranges(connection, &table, |connection, range| {
            for segment in seek::segments(connection, &table.key, range)? {
                of_entries.add(connection, &tree.checksum_of_entries(&table, &segment, excluded > 0), range)?;
            }
            Ok(())
        })?;
        if of_rows == of_entries {
            return Ok(Stage::Declare);
        }
        self.failed_checksums += 1;
        if self.failed_checksums == MOST_FAILED_CHECKSUMS {
            return Err(FaultKind::Data.fault(format!(
                "the index on {} has differed from its table {MOST_FAILED_CHECKSUMS} times; something writes to that without firing triggers",
                tree.terms()
            )));
        }
        Ok(Stage::Empty)
    }

    fn declare(&mut self, connection: &mut StepConnection) -> Result<Stage, Fault> {
        if !matches!(self.catch_up(connection, Stage::Done)?, Stage::Done) {
            return Ok(Stage::Declare);
        }
        let id = connection.step.id;
        let rows = self.catch_up.size();
        let coverage = if self.tree.can_hold_nulls() { None } else { Some(Coverage::default()) };
        let mut transaction = begin(connection)?;
        let connection = transaction.connection();
        if !self
            .log
            .map_or(Ok(true), |log| change_log::catch_up(connection, log, rows, rows).map(|taken| taken.is_all))?
        {
            return transaction.commit().map(|()| Stage::Declare);
        }
        connection.execute_all(self.tree.declare_as_index(coverage.as_ref().map(|_| "1")))?;
        objects::register(connection, id, &self.object(), coverage.as_ref())?;
        transaction.commit()?;
        Ok(Stage::Cover(coverage))
    }

    fn cover(&mut self, connection: &mut StepConnection, coverage: Option<Coverage>) -> Result<Stage, Fault> {
        if coverage.as_ref().is_some_and(|coverage| coverage.hi.is_none()) {
            return Ok(Stage::Done);
        }
        let (tree, object, id) = (self.tree, self.object(), connection.step.id);
        let rest = KeyRange::new(coverage.clone().and_then(|coverage| coverage.hi), None);
        let wider = self.batches.run(connection, |connection, limits| {
            let batch = seek::head(connection, &tree.keyed, &rest, limits.paced)?;
            let wider = Coverage { lo: None, hi: batch.hi.clone() };
            let condition = coverage_condition(connection, tree, &wider)?;
            for sql in tree.cover(&seek::segments(connection, &tree.keyed.key, &batch)?, &condition) {
                connection.execute(&sql, &batch)?;
            }
            objects::register(connection, id, &object, Some(&wider))?;
            Ok(Work { size: BatchSize { rows: limits.paced, is_full: batch.hi.is_some() }, changed: 0, outcome: wider })
        })?;
        Ok(Stage::Cover(wider.or(coverage)))
    }
}
