//! The other file of a move, and how it is kept consistent with its source.
//!
//! A commit over two files is not atomic. So the archive has a connection of its own and commits first, with the
//! batch's id and a list of its copies in the [`ledger`]. The source's commit then stores the same id. If it never
//! does, the copies are taken back.

pub mod checks;
mod copies;
mod ledger;
mod refusals;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rowmill_compiler::catalog::key::Bound;
use rowmill_compiler::generate::Move;
use rusqlite::{Transaction, TransactionBehavior};

pub use self::copies::Copies;
use self::ledger::Entry;
pub use self::refusals::{as_fault, shared as shared_archive};
use super::files::{self, FileId};
use super::{handle, settings};
use crate::base::{Fault, FaultKind};
use crate::db::{CommitHook, Purpose, Setup};
use crate::engine::KeptCopies;
use crate::engine::MovingStep;
use crate::records::steps::StepRecord;
use crate::records::undo::SavedBatch;
use crate::records::{MoveBatchId, StepId};

/// How long an archive's lock is waited for while the source's is held. It is enough for a short read to end.
const WAIT_UNDER_SOURCE_LOCK: Duration = Duration::from_millis(5);

pub struct Archive {
    /// As the job attaches it.
    pub name: String,
    pub path: PathBuf,
    /// The database that its rows come from.
    pub source: PathBuf,
    pragmas: Vec<String>,
    busy_timeout: Duration,
    hook: Option<CommitHook>,
    opened: Option<OpenedFile>,
}

struct OpenedFile {
    db: rusqlite::Connection,
    /// The file that had the path when it was opened.
    id: FileId,
}

/// Whether rowmill has moved rows into a file.
pub fn is_archive(path: &Path) -> bool {
    let Ok(db) = handle::open(path, "rw", settings::busy_timeout(Purpose::General)) else { return false };
    [ledger::TABLE, ledger::FORMAT_1_TABLE].iter().any(|table| ledger::has_table(&db, table).unwrap_or(false))
}

impl Archive {
    /// The file is not opened yet, and need not exist.
    pub fn new(name: &str, path: &Path, source: &Path, setup: &Setup, hook: Option<CommitHook>) -> Self {
        let mut pragmas = settings::of_job(setup);
        pragmas.push(settings::DURABLE.to_owned());
        Self {
            name: name.to_owned(),
            path: path.to_owned(),
            source: source.to_owned(),
            pragmas,
            busy_timeout: settings::busy_timeout(setup.purpose),
            hook,
            opened: None,
        }
    }

    /// For use while the source's write lock is held. Faults should then go through [`explain`](Self::explain).
    pub fn under_source_lock(self) -> Self {
        Self { busy_timeout: WAIT_UNDER_SOURCE_LOCK, ..self }
    }

    /// Turns a lock on the file into a wait, which the caller sits out with no lock on the source.
    pub fn explain(&self, fault: Fault) -> Fault {
        if fault.kind != FaultKind::Busy {
            return fault;
        }
        FaultKind::Waiting.fault(format!("another connection to let go of {}", self.path.display()))
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// A connection to the file that has the path now.
    pub fn db(&mut self) -> Result<&rusqlite::Connection, Fault> {
        let id = FileId::of(&self.path);
        let kept = self.opened.take().filter(|opened| Some(opened.id) == id);
        let opened = match (kept, id) {
            (Some(opened), _) => opened,
            (None, Some(id)) => OpenedFile { db: self.connect()?, id },
            (None, None) => return Err(as_fault(refusals::gone(&self.path))),
        };
        Ok(&self.opened.insert(opened).db)
    }

    fn connect(&self) -> Result<rusqlite::Connection, Fault> {
        let db = handle::open(&self.path, "rw", self.busy_timeout)?;
        for pragma in &self.pragmas {
            db.execute_batch(pragma)?;
        }
        Ok(db)
    }

    /// The next use opens the file again.
    pub fn disconnect(&mut self) {
        self.opened = None;
    }

    /// Commits what `work` did if it succeeds. It fails too if the file has lost its name meanwhile, since the rows
    /// may then be in a file that nobody can open.
    pub fn write<T>(&mut self, work: impl FnOnce(&rusqlite::Connection) -> Result<T, Fault>) -> Result<T, Fault> {
        let hook = self.hook.clone();
        let run_hook = || hook.as_ref().map_or(Ok(()), |hook| hook());
        // In a rollback journal, readers would otherwise only show at the commit, when the work has been done.
        let transaction = Transaction::new_unchecked(self.db()?, TransactionBehavior::Exclusive)?;
        let value = work(&transaction)?;
        run_hook()?;
        transaction.commit()?;
        run_hook()?;
        if self.opened.as_ref().map(|opened| opened.id) != FileId::of(&self.path) {
            return Err(FaultKind::Transient.fault(format!("{} has been moved or replaced", self.path.display())));
        }
        Ok(value)
    }

    /// Makes the file and the tables that are missing, and gives the step an entry in the ledger.
    /// `encoding` is that of the source, which can only attach a file that has the same.
    pub fn add_step(&mut self, action: &Move, step: &MovingStep, encoding: &str) -> Result<(), Fault> {
        if !self.exists() {
            files::open_like(&self.path, &self.source)
                .map_err(|error| FaultKind::Transient.fault(format!("cannot make {}: {error}", self.path.display())))?;
        }
        // This only acts on a file that is still empty.
        self.db()?.pragma_update(None, "encoding", encoding)?;
        let source = files::relative(&self.source, &self.path);
        self.write(|db| {
            for table in step.missing_destinations(action, |table| Ok(ledger::has_table(db, &table.to.name)?))? {
                for sql in table.create_destination_in_own_file() {
                    db.execute_batch(&sql)?;
                }
            }
            Ok(ledger::add(db, step.record.id, step.job, &source, step.record.last_move_batch)?)
        })
    }

    /// Records a batch in the ledger, inside the [`write`](Self::write) that has made its copies.
    pub fn record_batch(
        db: &rusqlite::Connection,
        step: StepId,
        last: MoveBatchId,
        next: MoveBatchId,
        copies: &str,
    ) -> Result<(), Fault> {
        if !ledger::advance(db, step, last, next, copies)? {
            return Err(FaultKind::Transient.fault("the archive has changed under the batch"));
        }
        Ok(())
    }

    /// Takes back a batch that the source never committed, and fails if the two files differ by more. `committed` is
    /// the source's last batch, and the caller holds the source's write lock.
    pub fn undo_uncommitted_copies(&mut self, step: StepId, committed: MoveBatchId) -> Result<(), Fault> {
        let entry = match ledger::entry(self.db()?, step)? {
            Some(entry) if entry.fits(committed) => entry,
            Some(_) => return Err(as_fault(refusals::from_another_moment(&self.path))),
            None => return Err(as_fault(refusals::another_file(&self.path))),
        };
        if entry.last_batch == committed {
            return Ok(());
        }
        // Taking a copy back must not cascade to one that stays.
        self.db()?.execute_batch("PRAGMA foreign_keys = OFF")?;
        let result = self.write(|db| {
            let batch: Vec<Copies> = copies::read_batch(&ledger::copies(db, step)?)?;
            for copies in batch.iter().rev() {
                copies.take_back(db)?;
            }
            Ok(ledger::make_level(db, step, committed)?)
        });
        // The next connection has the job's own setting again.
        self.disconnect();
        result
    }

    /// As [`undo_uncommitted_copies`](Self::undo_uncommitted_copies) after a step's last batch, whose keys are dropped.
    pub fn end_step(&mut self, step: StepId, committed: MoveBatchId) -> Result<(), Fault> {
        self.undo_uncommitted_copies(step, committed)?;
        self.write(|db| Ok(ledger::make_level(db, step, committed)?))
    }

    /// For an undo: deletes the copies that a batch has `listed`, and gives those that stay. `needed` is asked about the
    /// columns of each table. The ledger keeps that answer, so that a repeat after a crash deletes nothing twice.
    pub fn remove_copies(
        &mut self,
        batch: &SavedBatch,
        listed: &str,
        mut needed: impl FnMut(&[String]) -> Result<HashSet<i64>, Fault>,
    ) -> Result<KeptCopies, Fault> {
        let name = self.path.display().to_string();
        if !self.exists() || ledger::entry(self.db()?, batch.step)?.is_none() {
            let reason =
                format!("{name}: the file to which this batch moved its rows is not there, so their copies stay");
            return Ok(KeptCopies {
                copies: Some(listed.to_owned()),
                reasons: vec![(Bound(vec![batch.position.into()]), reason)],
            });
        }
        self.db()?.execute_batch("PRAGMA foreign_keys = OFF")?;
        self.write(|db| {
            let kept_before = ledger::kept_by_undo(db, batch.step, batch.position)?;
            let mut all: Vec<Copies> = copies::read_batch(kept_before.as_deref().unwrap_or(listed))?;
            let mut reasons = Vec::new();
            for copies in all.iter_mut().rev() {
                let needed = needed(copies.columns())?;
                reasons.extend(copies.take_back_unless(db, &needed, &name)?);
            }
            let kept = Copies::to_json(&all)?;
            ledger::set_kept_by_undo(db, batch.step, batch.position, &kept)?;
            Ok(KeptCopies { copies: if reasons.is_empty() { None } else { Some(kept) }, reasons })
        })
    }

    /// Notes that one of the `recorded` steps of a job is leaving the source's records. The caller holds the source's
    /// write lock.
    pub fn release(&mut self, job: &str, step: &StepRecord, recorded: &[StepRecord]) -> Result<(), Fault> {
        let mut entries = ledger::entries(self.db()?)?;
        entries.retain(|entry| entry.job == job && !entry.is_forgotten && !self.is_of_other_database(entry));
        if entries.iter().any(|entry| entry.step == step.id && entry.fits(step.last_move_batch)) {
            self.undo_uncommitted_copies(step.id, step.last_move_batch)?;
        }
        // Those of a run that a restore has taken from the records go too.
        let is_recorded = |entry: &Entry| recorded.iter().any(|other| other.id == entry.step);
        entries.retain(|entry| entry.step == step.id || (!is_recorded(entry) && self.source_of(entry) == self.source));
        if entries.is_empty() {
            return Ok(());
        }
        self.write(|db| {
            for entry in &entries {
                ledger::mark_forgotten(db, entry.step)?;
            }
            Ok(())
        })
    }

    /// The path of the database that an entry's rows came from.
    fn source_of(&self, entry: &Entry) -> PathBuf {
        files::resolve(&entry.source, &self.path)
    }

    /// A source that is no longer there has been moved or renamed, and may be this one.
    fn is_of_other_database(&self, entry: &Entry) -> bool {
        let source = self.source_of(entry);
        source != self.source && source.exists()
    }
}
